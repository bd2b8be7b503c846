"""Initial weights: where they come from, and how they get into a network whole or not at all."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from raygest import storage
from raygest.config import Recipe
from raygest.errors import InputError
from raygest.models.resnet3d import ResNet3D
from raygest.models.scnn import SpatialCnn

IMAGENET = "timm/resnet18.tv_in1k"  # torchvision's ResNet-18 weights.
CLASSIFIERS = ("fc.", "head.")

Weights = Mapping[str, Tensor]


def read_backbone(init: str) -> Weights:
    """The tensors of `imagenet` or of a weights file, without their classifier."""
    with storage.reading(
        _imagenet_file() if init == "imagenet" else storage.absolute(init)
    ) as path:
        return backbone_of(_read_tensors(path, init))


def backbone_of(state: Weights) -> Weights:
    names = {name.removeprefix("module."): name for name in state}
    return {
        name: state[key].float().contiguous()
        for name, key in names.items()
        if not name.startswith(CLASSIFIERS) and not name.endswith("num_batches_tracked")
    }


def new_network(recipe: Recipe, classes: int, backbone: Weights | None = None) -> nn.Module:
    """A network with a new classifier. Every other tensor comes from the backbone, if there is one."""
    network: nn.Module
    if recipe.network == "3d":
        network = ResNet3D(classes, recipe.width, shortcut_type(recipe, backbone))
    elif recipe.network == "scnn":
        network = SpatialCnn(classes, recipe.size)
    else:
        from raygest.models.resnet2d import ResNet2D  # Importing torchvision takes seconds.

        network = ResNet2D(classes)
    if backbone is not None:
        _load_backbone(network, backbone, recipe)
    return network


def shortcut_type(recipe: Recipe, weights: Weights | None) -> str:
    if recipe.shortcut != "auto":
        return recipe.shortcut
    return "B" if weights is None or any("downsample" in name for name in weights) else "A"


def inflate(kernel: Tensor, inflation: str) -> Tensor:
    """An NxN kernel as an NxNxN one that gives the same response to a still picture."""
    length = kernel.shape[-1]
    if inflation == "centre":
        return F.pad(kernel[:, :, None], (0, 0, 0, 0, length // 2, length // 2))
    return kernel[:, :, None].repeat(1, 1, length, 1, 1) / length


def _load_backbone(network: nn.Module, backbone: Weights, recipe: Recipe) -> None:
    state = network.state_dict()
    wanted = {name: tensor for name, tensor in state.items() if not name.startswith(CLASSIFIERS)}
    given = {
        name: inflate(tensor, recipe.inflation)
        if tensor.ndim == 4 < wanted.get(name, tensor).ndim
        else tensor
        for name, tensor in backbone.items()
    }
    faults = {
        "missing": [name for name in wanted if name not in given],
        "unexpected": [name for name in given if name not in wanted],
        "misshapen": [
            f"{name} is {list(given[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ],
    }
    if found := [
        f"{len(names)} {fault} ({', '.join(names[:4])})" for fault, names in faults.items() if names
    ]:
        raise InputError(
            f"{recipe.init}: the weights do not fit the recipe's network: {'; '.join(found)}"
        )
    network.load_state_dict(state | given)


def _read_tensors(path: Path, name: str) -> Weights:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (
        SafetensorError,
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
    ):
        raise InputError(
            f"{name}: neither safetensors nor a PyTorch checkpoint of plain tensors"
        ) from None
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(
        isinstance(value, Tensor) for value in state.values()
    ):
        raise InputError(f"{name}: the checkpoint holds no state_dict of tensors")
    return state


def _imagenet_file() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(IMAGENET, "model.safetensors"), str):
        return cached
    try:
        return hf_hub_download(IMAGENET, "model.safetensors")
    except Exception as error:
        raise InputError(
            f"init=imagenet: cannot download {IMAGENET} from Hugging Face ({type(error).__name__}). "
            "Fetch its model.safetensors elsewhere and pass --set init=PATH_OR_S3_URI"
        ) from None

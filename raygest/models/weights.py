"""Initial weights: where they come from, and how they get into a network whole or not at all."""

import pickle
import re
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from raygest import storage
from raygest.config import MEMBER_NETWORKS, TIMM, Recipe
from raygest.errors import InputError
from raygest.models import timm_backbone
from raygest.models.ensemble import weights_of_member
from raygest.models.network import FrameNetwork, Weights
from raygest.models.networks import network_type

IMAGENET_REPOSITORY = "timm/resnet18.tv_in1k"  # torchvision's ResNet-18 weights.
CLASSIFIER = re.compile(r"(members\.\d+\.)?head\.")
UNREADABLE = (
    SafetensorError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    RuntimeError,
    EOFError,
    KeyError,
    IndexError,
)


def initial_backbone(recipe: Recipe) -> Weights | None:
    """The weights that `init` names, unless it is a MODEL. With none, a network starts as built."""
    is_published = recipe.init == "imagenet"
    has_none_published = recipe.network in recipe.own_classes or not recipe.reads_video
    if recipe.init == "random" or (is_published and has_none_published):
        return None
    if not recipe.network.startswith(TIMM):
        return read_backbone(recipe.init)
    if is_published:
        return backbone_of(timm_backbone.published_weights(recipe))
    with storage.reading(storage.absolute(recipe.init)) as path:
        _read_tensors(path, recipe.init)  # Raises unless it holds plain tensors.
        return backbone_of(timm_backbone.weights_in(path, recipe))


def read_backbone(init: str) -> Weights:
    """The tensors of `imagenet` or of a weights file, without their classifier."""
    location = _imagenet_file() if init == "imagenet" else storage.absolute(init)
    with storage.reading(location) as path:
        backbone = backbone_of(_read_tensors(path, init))
    # Other projects call their classifier `fc`.
    return {name: tensor for name, tensor in backbone.items() if not name.startswith("fc.")}


def backbone_of(state: Weights) -> Weights:
    """The tensors that can start another network: all but the classifier and the step counts."""
    backbone = {}
    for key, tensor in state.items():
        name = key.removeprefix("module.")
        if not CLASSIFIER.match(name) and not name.endswith("num_batches_tracked"):
            backbone[name] = tensor.float().contiguous()
    return backbone


def stage_backbone(stage: Recipe, number: int, backbone: Weights | None) -> Weights | None:
    """What one of a recipe's stages starts from: an ensemble's weights have a part for each."""
    if backbone is None:
        return None
    if stage.network in MEMBER_NETWORKS and (own := weights_of_member(backbone, number)):
        return own
    return None if stage.init == "random" else backbone


def new_network(recipe: Recipe, gestures: int, backbone: Weights | None = None) -> FrameNetwork:
    """A network with a new classifier. All else comes from the backbone, if there is one."""
    if backbone is None:
        return network_type(recipe)(recipe, gestures)
    network = network_type(recipe).shaped_for(backbone, recipe, gestures)
    _load_backbone(network, backbone, recipe)
    return network


def inflate(kernel: Tensor, inflation: str) -> Tensor:
    """An NxN kernel as an NxNxN one that gives the same response to a still picture."""
    length = kernel.shape[-1]
    if inflation == "centre":
        return F.pad(kernel[:, :, None], (0, 0, 0, 0, length // 2, length // 2))
    return kernel[:, :, None].repeat(1, 1, length, 1, 1) / length


def _load_backbone(network: FrameNetwork, backbone: Weights, recipe: Recipe) -> None:
    state = network.state_dict()
    wanted = backbone_of(state)
    given = dict(network.adapted(backbone))
    for name in wanted.keys() & given.keys():
        is_2d_kernel = given[name].ndim == 4
        needs_3d_kernel = wanted[name].ndim == 5
        if is_2d_kernel and needs_3d_kernel:
            given[name] = inflate(given[name], recipe.inflation)
    misfits = _misfits(wanted, given)
    if misfits:
        raise InputError(
            f"{recipe.init}: the weights do not fit the recipe's network: {'; '.join(misfits)}"
        )
    network.load_state_dict(state | given)


def _misfits(wanted: Weights, given: Weights) -> list[str]:
    """A phrase for each way in which the given tensors are not the wanted ones."""
    faults = {
        "missing": [name for name in wanted if name not in given],
        "unexpected": [name for name in given if name not in wanted],
        "misshapen": [
            f"{name} is {list(given[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ],
    }
    return [
        f"{len(names)} {fault} ({', '.join(names[:4])})" for fault, names in faults.items() if names
    ]


def _read_tensors(path: Path, name: str) -> Weights:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except UNREADABLE:
        raise InputError(
            f"{name}: neither safetensors nor a PyTorch checkpoint of plain tensors"
        ) from None
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if isinstance(state, dict) and all(isinstance(value, Tensor) for value in state.values()):
        return state
    raise InputError(f"{name}: the checkpoint holds no state_dict of tensors")


def _imagenet_file() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(IMAGENET_REPOSITORY, "model.safetensors")
    if isinstance(cached, str):
        return cached
    try:
        return hf_hub_download(IMAGENET_REPOSITORY, "model.safetensors")
    except Exception as error:
        raise InputError(
            f"init=imagenet: cannot download {IMAGENET_REPOSITORY} from Hugging Face "
            f"({type(error).__name__}). "
            "Fetch its model.safetensors elsewhere and pass --set init=PATH_OR_S3_URI"
        ) from None

"""Any of timm's image models as a frame network. Importing timm takes seconds, so it waits."""

import difflib
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from raygest.config import TIMM, Recipe
from raygest.device.hardware import Hardware
from raygest.errors import InputError, one_line
from raygest.models.network import FrameNetwork, Weights, same_under_any_seed
from raygest.models.normalisation import Normalisation
from raygest.models.ops.convolution import channels_last


class TimmBackbone(FrameNetwork):
    """A timm model without its classifier, on single frames, with its own normalisation."""

    cost = 0.2

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        super().__init__(recipe, gestures)
        self.body = _create(recipe)
        published = self.body.pretrained_cfg
        self.normalisation = Normalisation(tuple(published["mean"]), tuple(published["std"]))
        with torch.no_grad():  # Not every model states its width rightly.
            channels = self.body.eval()(torch.zeros(1, 3, recipe.size, recipe.size)).shape[1]
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(channels, gestures))

    def features(self, snippets: Tensor) -> Tensor:
        """The model's pooled output."""
        return self.body(snippets[:, :, 0].contiguous(memory_format=torch.channels_last))

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy."""
        return channels_last(super().frozen())


def require_timm_name(network: str, source: str) -> None:
    """Refuses a model that timm does not ship. Other names would make it fetch a configuration."""
    import timm

    name = network.removeprefix(TIMM)
    architecture, _, tag = name.partition(".")
    if timm.is_model(architecture) and not tag:
        return
    known = timm.list_pretrained() if tag else timm.list_models()
    if name in known:
        return
    close = difflib.get_close_matches(name, known, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"{source}: timm has no model {name!r}{hint}")


def published_weights(recipe: Recipe) -> Weights:
    """The backbone that timm downloads for the recipe's model, fitted to the recipe's size."""
    try:
        return _as_backbone(_create(recipe, pretrained=True))
    except Exception as error:
        raise InputError(
            f"init=imagenet: cannot get the weights of {recipe.network} ({one_line(error)}). "
            "Fetch its model.safetensors elsewhere and pass --set init=PATH_OR_S3_URI"
        ) from None


def weights_in(path: Path, recipe: Recipe) -> Weights:
    """The backbone in a file of timm's own layout, less what timm would silently leave random."""
    source = {"file": str(path), "custom_load": False}
    try:
        return same_under_any_seed(
            lambda: _as_backbone(_create(recipe, pretrained=True, pretrained_cfg_overlay=source))
        )
    except Exception as error:
        raise InputError(
            f"{recipe.init}: the weights do not fit {recipe.network}: {one_line(error)}"
        ) from None


def _create(recipe: Recipe, **options: Any) -> Any:
    import timm

    name = recipe.network.removeprefix(TIMM)
    published = timm.get_pretrained_cfg(name)
    if published and published.fixed_input_size:
        options["img_size"] = recipe.size
    return timm.create_model(name, num_classes=0, **options)


def _as_backbone(model: nn.Module) -> Weights:
    return model.state_dict(prefix="body.")

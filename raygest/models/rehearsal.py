"""Tries networks that raygest does not ship on made-up input, before any GPU is taken."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.errors import InputError
from raygest.models.network import FrameNetwork
from raygest.models.ops.norm import share_statistics
from raygest.models.temporal import TemporalModel
from raygest.models.weights import new_network
from raygest.own_code import fault_in_own_code

GESTURES = 3
CHANNELS = 5
FRAMES_TRIED = 41


@torch.no_grad()
def rehearse_network(recipe: Recipe, workers: int) -> None:
    """Refuses a frame network that fails, or whose answers have the wrong shape."""
    name = recipe.network
    with _blaming(name, recipe, f"at size={recipe.size}"):
        network = new_network(recipe, GESTURES).eval()
        if type(network).features is FrameNetwork.features or not hasattr(network, "head"):
            raise InputError(f"{name}: must define the method `features`, and set `self.head`")
        if not isinstance(network.frame_offsets, Sequence):
            raise InputError(f"{name}: frame_offsets must be a tuple, such as (0,)")
        offsets = list(network.frame_offsets)
        if not offsets or offsets != sorted(offsets) or not offsets[0] <= 0 <= offsets[-1]:
            raise InputError(f"{name}: frame_offsets must rise, from 0 or less to 0 or more")
        features = network.features(torch.randn(2, 3, len(offsets), recipe.size, recipe.size))
        if features.ndim != 2 or len(features) != 2:
            raise InputError(
                f"{name}: `features` must give [batch, channels], "
                f"but gives {list(features.shape)} for a batch of 2"
            )
        if network.head(features).numel() != 2 * GESTURES * network.columns:
            raise InputError(f"{name}: `head` must give `gestures * columns` logits a snippet")
    if workers > 1:
        share_statistics(network)


@torch.no_grad()
def rehearse_temporal(recipe: Recipe) -> None:
    """Refuses the user's temporal model if it fails, or sees further than it says."""
    name = recipe.temporal
    with _blaming(name, recipe, "on made-up features"):
        model = TemporalModel(name, CHANNELS, GESTURES).eval()
        for parameter in model.parameters():  # A layer that starts at zero would hide its reach.
            parameter.add_(0.05 * torch.randn_like(parameter))
        ahead = model.design.frames_ahead
        behind = model.design.frames_behind
        before = behind or 0
        frames = before + (ahead or 0) + 3 * FRAMES_TRIED
        x = torch.randn(1, CHANNELS, frames)
        logits = model.network(x)
        if logits.shape[1:] != (GESTURES, frames):
            raise InputError(
                f"{name}: must give [1, gestures, frames], but gives {list(logits.shape)} "
                f"for {GESTURES} gestures and {frames} frames"
            )
        first = before + FRAMES_TRIED
        end = first + FRAMES_TRIED
        changes = {
            "frames_ahead": (ahead, slice(end + (ahead or 0), None)),
            "frames_behind": (behind, slice(None, FRAMES_TRIED)),
        }
        for key, (stated, beyond) in changes.items():
            changed = model.network(_changed(x, beyond))
            is_same = torch.allclose(logits[..., first:end], changed[..., first:end], atol=1e-5)
            if stated is not None and not is_same:
                raise InputError(f"{name}: its answers depend on more than {key} = {stated} frames")


def _changed(x: Tensor, frames: slice) -> Tensor:
    changed = x.clone()
    changed[..., frames] = 3 + 10 * torch.randn_like(x[..., frames])
    return changed


@contextmanager
def _blaming(name: str, recipe: Recipe, circumstance: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            yield
    except InputError:
        raise
    except Exception as error:
        cause = fault_in_own_code(recipe.own_classes, error)
        raise InputError(f"{name}: fails {circumstance}, with {cause}") from None

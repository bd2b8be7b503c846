"""Runs a trained network along a video. Folds, batch evaluation, files and live streams all come through here."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import SNIPPET_FRAMES, Recipe
from raygest.device import Graphed, Hardware
from raygest.models.sliding import sliding
from raygest.training.augmentation import normalise


class Outputs(NamedTuple):
    """A row for each frame, from the snippet that ends there."""

    probabilities: np.ndarray  # [frames, gestures, the snippet's frames from oldest to newest]
    features: np.ndarray  # [frames, channels]


class Predictor:
    def __init__(
        self, network: nn.Module, recipe: Recipe, hardware: Hardware, batch: int | None = None
    ) -> None:
        self._hardware, self._ahead = hardware, recipe.frames_ahead
        # A CPU is fastest while a batch's activations stay near the size of its cache.
        pixels = (
            (64 * 224**2 if hardware.is_gpu else 8 * 112**2) * SNIPPET_FRAMES // len(recipe.offsets)
        )
        self._batch = batch or max(1, min(128, pixels // recipe.size**2))
        self._memory = partial(
            hardware.needing_memory_for, f"predicting at size={recipe.size}; is it in other use?"
        )
        with self._memory():
            self._network = sliding(network, recipe, hardware.folded_stem).to(
                hardware.device, hardware.dtype
            )
        forward = hardware.compile(self._forward_of)
        self._forward: Callable[..., tuple[Tensor, Tensor]] = (
            Graphed(forward) if hardware.graphed else forward
        )

    def whole(self, frames: Iterable[np.ndarray], *, with_features: bool = True) -> Outputs:
        """`frames` are a video's centre crops at the recipe's rate."""
        source = _with_last_repeated(frames, self._ahead)
        groups = iter(lambda: list(itertools.islice(source, self._batch)), [])
        parts: list[tuple[np.ndarray, np.ndarray]] = []
        for batch in self._hardware.upload({"pixels": np.stack(group)} for group in groups):
            probabilities, features = self.advance(batch["pixels"], restart=not parts)
            parts.append(
                (probabilities, features if with_features else np.empty((len(features), 0)))
            )
        return Outputs(
            *(np.concatenate(arrays)[self._ahead :] for arrays in zip(*parts, strict=True))
        )

    @torch.no_grad()
    def advance(self, pixels: Tensor, *, restart: bool) -> Outputs:
        """The next frames of a video, or with `restart` its first. Only a video's last batch may be short.

        A network that looks ahead answers for the frames that lie `recipe.frames_ahead` before these.
        """
        with self._memory():
            count, pixels = len(pixels), pixels.to(self._hardware.device)
            if restart:
                self._network.restart(normalise(pixels[0]).to(self._hardware.dtype))
            if count < self._batch and (self._hardware.compiled or self._hardware.graphed):
                pixels = torch.cat([pixels, pixels[-1:].expand(self._batch - count, -1, -1, -1)])
            return Outputs(
                *(tensor[:count].cpu().numpy() for tensor in self._forward(pixels=pixels))
            )

    def _forward_of(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self._network(normalise(pixels).to(self._hardware.dtype))
        return logits.float().softmax(1), features.half()


def _with_last_repeated(frames: Iterable[np.ndarray], times: int) -> Iterator[np.ndarray]:
    for frame in frames:
        yield frame
    yield from [frame] * times

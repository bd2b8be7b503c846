"""Runs a trained network along a video. Folds, batch evaluation, files and live streams all come through here."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.engine.hardware import Graphed, Hardware
from raygest.engine.pixels import normalise
from raygest.models.sliding import SlidingResNet3D


class Outputs(NamedTuple):
    """A row for each frame, from the snippet that ends there."""

    probabilities: np.ndarray  # [frames, gestures, the snippet's frames from oldest to newest]
    features: np.ndarray  # [frames, channels]


class Predictor:
    def __init__(self, network: nn.Module, recipe: Recipe, hardware: Hardware, batch: int | None = None) -> None:
        self._hardware = hardware
        # A CPU is fastest while a batch's activations stay near the size of its cache.
        self._batch = batch or max(1, min(128, (64 * 224**2 if hardware.is_gpu else 8 * 112**2) // recipe.size**2))
        sliding = SlidingResNet3D(network, recipe.size, recipe.snippet_stride, hardware.folded_stem)
        self._network = sliding.to(hardware.device, hardware.dtype)
        forward = hardware.compile(self._forward_of)
        self._forward: Callable[..., tuple[Tensor, Tensor]] = Graphed(forward) if hardware.graphed else forward

    def whole(self, frames: Iterable[np.ndarray], report: Callable[[int], None] = lambda count: None) -> Outputs:
        """`frames` are a video's centre crops at the recipe's rate. `report` is told of each batch."""
        parts = []
        for part in self.batches(frames):
            parts.append(part)
            report(len(part.features))
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))

    def batches(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        source = iter(frames)
        groups = iter(lambda: list(itertools.islice(source, self._batch)), [])
        for number, batch in enumerate(self._hardware.upload({"pixels": np.stack(group)} for group in groups)):
            yield self.advance(batch["pixels"], restart=number == 0)

    @torch.no_grad()
    def advance(self, pixels: Tensor, *, restart: bool) -> Outputs:
        """The next frames of a video, or with `restart` its first. Only a video's last batch may be short."""
        count, pixels = len(pixels), pixels.to(self._hardware.device)
        if restart:
            self._network.restart(normalise(pixels[0]).to(self._hardware.dtype))
        if count < self._batch and (self._hardware.compiled or self._hardware.graphed):
            pixels = torch.cat([pixels, pixels[-1:].expand(self._batch - count, -1, -1, -1)])
        return Outputs(*(tensor[:count].cpu().numpy() for tensor in self._forward(pixels=pixels)))

    def _forward_of(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self._network(normalise(pixels).to(self._hardware.dtype))
        return logits.float().softmax(1), features.half()

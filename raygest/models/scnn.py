"""The spatial CNN of Lea et al. (ECCV 2016)."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork
from raygest.models.ops.convolution import channels_last


class SpatialCnn(FrameNetwork):
    """Three convolutions over a frame and its differences from its four neighbours."""

    frame_offsets = (-2, -1, 0, 1, 2)
    cost = 0.02

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        super().__init__(recipe, gestures)
        cells = math.ceil(recipe.size / 27) ** 2
        self.body = nn.Sequential(
            _unit(15, 32),
            _unit(32, 64),
            _unit(64, 128),
            nn.Flatten(),
            nn.Linear(128 * cells, 128),
            nn.ReLU(),
        )
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(128, gestures))

    def features(self, snippets: Tensor) -> Tensor:
        """128 features of the middle frame."""
        frames = list(snippets.unbind(2))
        middle = frames.pop(2)
        differences = [frame - middle for frame in frames]
        planes = torch.cat([middle, *differences], 1)
        return self.body(planes.contiguous(memory_format=torch.channels_last))

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy."""
        return channels_last(super().frozen())


def _unit(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, ceil_mode=True), nn.ReLU()
    )

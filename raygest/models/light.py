"""A small network that costs little enough to train on a laptop."""

from typing import Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork
from raygest.models.normalisation import Normalisation
from raygest.models.ops.convolution import channels_last
from raygest.models.ops.norm import BatchNorm, fold_batch_norms

FEATURES = 96
# Inputs are squashed, so that faint motion counts nearly as much as that of a bright instrument.
# A difference of this size, about 12 levels of 255, gives half of the largest input.
HALF_SATURATION = 0.2
COLOUR_WEIGHT = 0.1
# How a picture looks differs between users more than how it moves, so training mostly hides it.
PICTURE_DROPOUT = 0.75


class LightCnn(FrameNetwork):
    """Four 2D convolutions over one frame and its differences from four earlier ones.

    Its maps are averaged over the picture, so it hardly matters where a gesture happens.
    """

    frame_offsets = (-8, -4, -2, -1, 0)
    normalisation = Normalisation(mean=(0.5, 0.5, 0.5), deviation=(0.225, 0.225, 0.225))
    cost = 0.005

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        super().__init__(recipe, gestures)
        width = recipe.width
        self.body = nn.Sequential(
            _unit(7, width, kernel=6, stride=4),
            _unit(width, 2 * width, kernel=3, stride=2),
            _unit(2 * width, 2 * width, kernel=3, stride=1),
            _unit(2 * width, 3 * width, kernel=3, stride=2),
        )
        self.neck = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(3 * width, FEATURES), nn.LayerNorm(FEATURES)
        )
        self.head = nn.Linear(FEATURES, gestures)

    def features(self, snippets: Tensor) -> Tensor:
        """96 features of the newest frame."""
        maps = self.body(self._input_planes(snippets))
        return self.neck(maps.mean((2, 3)))

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy whose convolutions have absorbed their batch norms."""
        return channels_last(fold_batch_norms(super().frozen()))

    def _input_planes(self, snippets: Tensor) -> Tensor:
        """Seven planes of the newest frame: its motion over four spans, and its colours."""
        red, green, blue = snippets.unbind(1)
        grey = (red + green).add_(blue).div_(3)
        motion = grey[:, -1:] - grey[:, :-1]
        picture = COLOUR_WEIGHT * snippets[:, :, -1]
        if self.training:
            is_shown = torch.rand(len(picture), 1, 1, 1, device=picture.device) > PICTURE_DROPOUT
            picture = picture * is_shown
        planes = torch.cat([motion, picture], 1)
        squashed = planes / planes.abs().add_(HALF_SATURATION)
        return squashed.contiguous(memory_format=torch.channels_last)


def _unit(inputs: int, outputs: int, *, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(conv, BatchNorm(outputs), nn.ReLU(inplace=True))

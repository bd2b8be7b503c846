"""A small network that costs little enough to train on a laptop."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device import Hardware
from raygest.models.network import FrameNetwork
from raygest.models.normalisation import Normalisation
from raygest.models.ops.convolution import channels_last
from raygest.models.ops.norm import BatchNorm, fold_batch_norms

FEATURES = 96
BLUR_PIXELS = 4
# Inputs are squashed, so that faint motion counts nearly as much as that of a bright instrument.
# A difference of this size, about 12 levels of 255, gives half of the largest input.
HALF_SATURATION = 0.2
COLOUR_WEIGHT = 0.1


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
            _unit(8, width, kernel=6, stride=4),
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
        maps = self.body(_input_planes(snippets))
        return self.neck(maps.mean((2, 3)))

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy whose convolutions have absorbed their batch norms."""
        return channels_last(fold_batch_norms(super().frozen()))


def _input_planes(snippets: Tensor) -> Tensor:
    """Eight planes of the newest frame: its motion over four spans, its edges and its colours."""
    red, green, blue = snippets.unbind(1)
    grey = (red + green).add_(blue).div_(3)
    newest = grey[:, -1:]
    blurred = F.interpolate(F.avg_pool2d(newest, BLUR_PIXELS), grey.shape[2:], mode="bilinear")
    colours = COLOUR_WEIGHT * snippets[:, :, -1]
    planes = torch.cat([newest - grey[:, :-1], newest - blurred, colours], 1)
    squashed = planes / planes.abs().add_(HALF_SATURATION)
    return squashed.contiguous(memory_format=torch.channels_last)


def _unit(inputs: int, outputs: int, *, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(conv, BatchNorm(outputs), nn.ReLU(inplace=True))

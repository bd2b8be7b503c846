"""The dense 3D ResNet-18 of Funke et al. (MICCAI 2019): 16 frames in, scores for each of them out.

Parameters are named as in torchvision and the Kinetics checkpoints.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork, SlidingNetwork, Weights
from raygest.models.ops.convolution import Conv, channels_last, initialise
from raygest.models.ops.norm import BatchNorm, fold_batch_norms
from raygest.models.ops.stem import folded_stem, plain_stem
from raygest.models.resnet3d_sliding import SNIPPET_FRAMES, SlidingResNet3D

Stem = Callable[[Tensor, Tensor, BatchNorm], Tensor]


class ZeroShortcut(nn.Module):
    """The shortcut of type A, which has no weights."""

    def forward(self, x: Tensor) -> Tensor:
        """Every second value on each axis, and as many channels of zeros again."""
        return F.pad(x[:, :, ::2, ::2, ::2], (0, 0, 0, 0, 0, 0, 0, x.shape[1]))


class ResidualBlock(nn.Module):
    """Two convolutions and a shortcut. A block that doubles the channels halves each axis."""

    def __init__(self, inputs: int, outputs: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = Conv(inputs, outputs, 3, stride=outputs // inputs)
        self.bn1 = BatchNorm(outputs)
        self.conv2 = Conv(outputs, outputs, 3)
        self.bn2 = BatchNorm(outputs)
        self.downsample: nn.Module
        if outputs == inputs:
            self.downsample = nn.Identity()
        elif shortcut == "A":
            self.downsample = ZeroShortcut()
        else:
            self.downsample = nn.Sequential(Conv(inputs, outputs, 1, stride=2), BatchNorm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Transforms maps [batch, channels, frames, height, width]."""
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y))
        return y.add_(self.downsample(x)).relu_()


class ResNet3D(FrameNetwork):
    """A 3D ResNet-18 whose head is a transposed convolution along time."""

    frame_offsets = range(1 - SNIPPET_FRAMES, 1)
    columns = SNIPPET_FRAMES
    cost = 1

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        super().__init__(recipe, gestures)
        width = recipe.width
        self.stem: Stem = plain_stem
        self.conv1 = Conv(3, width, 7)
        self.bn1 = BatchNorm(width)
        self.layer1 = _layer(width, width, recipe.shortcut)
        self.layer2 = _layer(width, 2 * width, recipe.shortcut)
        self.layer3 = _layer(2 * width, 4 * width, recipe.shortcut)
        self.layer4 = _layer(4 * width, 8 * width, recipe.shortcut)
        self.head = nn.ConvTranspose1d(8 * width, gestures, 11, stride=5)
        initialise(self.head.weight)
        self.head.bias = nn.Parameter(torch.full((gestures,), 0.001))

    def features(self, snippets: Tensor) -> Tensor:
        """The mean of each of the last maps, for each half of the snippet."""
        snippets = snippets.contiguous(memory_format=torch.channels_last_3d)
        return self.trunk(self.stem(snippets, self.conv1.weight, self.bn1))

    def trunk(self, maps: Tensor) -> Tensor:
        """From the stem's output to the features."""
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = layer(maps)
        return maps.mean((3, 4)).flatten(1)

    def classify(self, features: Tensor) -> Tensor:
        """Stretches the snippet's two halves into scores for its 16 frames."""
        return self.head(features.unflatten(1, (-1, 2)))

    @classmethod
    def shaped_for(cls, weights: Weights, recipe: Recipe, gestures: int) -> Self:
        """With `shortcut=auto`, the weights decide the type of the shortcuts."""
        has_type_b = any("downsample" in name for name in weights)
        if recipe.shortcut == "auto" and not has_type_b:
            recipe = recipe.updated({"shortcut": "A"})
        return cls(recipe, gestures)

    @classmethod
    def restored(cls, weights: Weights, recipe: Recipe, gestures: int) -> Self:
        """Restores the network without first drawing 33 million random weights."""
        with torch.device("meta"):
            return super().restored(weights, recipe, gestures)

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights and, where it is faster, to the folded stem."""
        channels_last(self)
        if not hardware.folded_stem:
            self.stem = plain_stem
            return
        self.stem = folded_stem
        if recipe.kernels == "triton":
            from raygest.models.ops.kernels import fused_norm_and_pool

            self.stem = partial(folded_stem, finish=fused_norm_and_pool)

    def frozen(self) -> Self:
        """A channels-last copy whose convolutions have absorbed their batch norms."""
        return channels_last(fold_batch_norms(super().frozen()))

    def exportable(self) -> Self:
        """A copy with the plain stem and torch's own convolutions."""
        network = super().exportable()
        network.stem = plain_stem
        for module in network.modules():
            if isinstance(module, Conv):
                module.stock = True
        return network

    def sliding(self, recipe: Recipe, hardware: Hardware) -> SlidingNetwork:
        """A copy in which overlapping snippets share their stem."""
        return SlidingResNet3D(self.frozen(), recipe, fold=hardware.folded_stem)


def _layer(inputs: int, outputs: int, shortcut: str) -> nn.Module:
    return nn.Sequential(
        ResidualBlock(inputs, outputs, shortcut), ResidualBlock(outputs, outputs, shortcut)
    )

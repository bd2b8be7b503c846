"""The dense 3D ResNet-18 of Funke et al. (MICCAI 2019): 16 frames in, scores for each of them out.

Parameters are named as in torchvision and the Kinetics checkpoints.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.models.ops.convolution import Conv, initialise
from raygest.models.ops.norm import BatchNorm
from raygest.models.ops.stem import plain_stem

Stem = Callable[[Tensor, Tensor, BatchNorm], Tensor]


class ZeroShortcut(nn.Module):
    """Type A: every second value on each axis, and as many channels of zeros again."""

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2, ::2], (0, 0, 0, 0, 0, 0, 0, x.shape[1]))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, shortcut: str) -> None:
        super().__init__()
        self.conv1, self.bn1 = (
            Conv(inputs, outputs, 3, stride=outputs // inputs),
            BatchNorm(outputs),
        )
        self.conv2, self.bn2 = Conv(outputs, outputs, 3), BatchNorm(outputs)
        self.downsample: nn.Module = nn.Identity()
        if outputs != inputs and shortcut == "A":
            self.downsample = ZeroShortcut()
        elif outputs != inputs:
            self.downsample = nn.Sequential(Conv(inputs, outputs, 1, stride=2), BatchNorm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet3D(nn.Module):
    def __init__(self, classes: int, width: int = 64, shortcut: str = "B") -> None:
        super().__init__()
        self.stem: Stem = plain_stem
        self.conv1, self.bn1 = Conv(3, width, 7), BatchNorm(width)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                ResidualBlock(max(width, channels // 2), channels, shortcut),
                ResidualBlock(channels, channels, shortcut),
            )
            for channels in (width, 2 * width, 4 * width, 8 * width)
        )
        self.head = nn.ConvTranspose1d(8 * width, classes, 11, stride=5)
        initialise(self.head.weight)
        self.head.bias = nn.Parameter(torch.full((classes,), 0.001))

    def forward(self, x: Tensor) -> Tensor:
        """[B, 3, 16, H, W] to logits [B, classes, 16]."""
        return self.head(self.features(self.stem(x, self.conv1.weight, self.bn1)))

    def features(self, x: Tensor) -> Tensor:
        """From the stem's output to [B, 8 * width, 2]."""
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((3, 4))

"""A trained network that slides along a video: frames in, one snippet's scores out for each of them.

Batch norm is folded into the weights, and overlapping snippets share their stem. A frame's stem output depends
only on how close the frame is to either end of its snippet, so it takes 7 forms, not 16.
"""

import copy
import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.config import SNIPPET_FRAMES, Recipe
from raygest.models.ops.convolution import Network, channels_last
from raygest.models.ops.norm import BatchNorm
from raygest.models.ops.stem import fold_kernels, fold_pixels, pool
from raygest.models.resnet3d import ResNet3D

TAPS = 7
SETTLED = (
    SNIPPET_FRAMES - 4
)  # A snippet's frames up to this one have all their later neighbours within it.


class SlidingResNet3D(nn.Module):
    """Feed it a video's frames in order, in batches of any size, after `restart` with the first.

    A snippet's frames lie `stride` apart. Before the video's start, its first frame is repeated.
    """

    kernels: Tensor
    bias: Tensor
    recent_frames: Tensor
    recent_maps: Tensor

    def __init__(self, network: ResNet3D, size: int, stride: int, fold: bool) -> None:
        super().__init__()
        self._stride, self._fold = stride, fold
        self.network = network = _frozen(network)
        kernels = _stem_forms(network.conv1.weight)
        kernels = (
            F.pad(kernels, (0, 0, 0, 0, 0, 1)) if fold else kernels
        )  # 96 channels suit tensor cores.
        kernels = kernels.transpose(1, 2).flatten(1, 2)
        kernels = (
            fold_kernels(kernels) if fold else kernels.contiguous(memory_format=torch.channels_last)
        )
        side, width = -(-size // 4), network.conv1.out_channels
        self.register_buffer("kernels", kernels)
        self.register_buffer("bias", network.conv1.get_parameter("bias").repeat(TAPS))
        self.register_buffer("recent_frames", torch.zeros((TAPS - 1) * stride, size, size, 3))
        self.register_buffer("recent_maps", torch.zeros(SETTLED * stride, side, side, TAPS, width))

    def restart(self, first: Tensor) -> None:
        self.recent_frames.copy_(first)
        self.recent_maps.copy_(self._stem(first[None]))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised [N, H, W, 3] to logits [N, classes, 16] and features [N, 16 * width]."""
        count = len(frames)
        maps = _extended(self.recent_maps, self._stem(frames))
        columns = [
            maps[min(j, SETTLED) * self._stride :][:count, :, :, min(j, 3) + max(0, j - SETTLED)]
            for j in range(SNIPPET_FRAMES)
        ]
        features = self.network.features(torch.stack(columns, 1).permute(0, 4, 1, 2, 3))
        return self.network.head(features), features.flatten(1)

    def _stem(self, frames: Tensor) -> Tensor:
        """For each frame, the 7 forms that are complete once it is known: [N, H/4, W/4, 7, width]."""
        known = _extended(self.recent_frames, frames)
        x = torch.cat([known[tap * self._stride :][: len(frames)] for tap in range(TAPS)], -1)
        if self._fold:
            y = F.conv2d(fold_pixels(F.pad(x, (0, 3))), self.kernels, self.bias)
        else:
            y = F.conv2d(x.permute(0, 3, 1, 2), self.kernels, self.bias, 2, 3)
        return pool(y).permute(0, 2, 3, 1).unflatten(-1, (TAPS, -1))


class SlidingFrames(nn.Module):
    """The same for a network of few frames, whose snippets have nothing to share."""

    recent_frames: Tensor

    def __init__(self, network: nn.Module, size: int, stride: int, frames: int) -> None:
        super().__init__()
        self._stride = stride
        self.network: Any = _frozen(network)
        self.register_buffer("recent_frames", torch.zeros((frames - 1) * stride, size, size, 3))

    def restart(self, first: Tensor) -> None:
        self.recent_frames.copy_(first)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        spans = _extended(self.recent_frames, frames).unfold(0, len(self.recent_frames) + 1, 1)
        features = self.network.features(spans[..., :: self._stride].permute(0, 3, 4, 1, 2))
        return self.network.head(features), features


def sliding(network: nn.Module, recipe: Recipe, fold: bool) -> SlidingResNet3D | SlidingFrames:
    if isinstance(network, ResNet3D):
        return SlidingResNet3D(network, recipe.size, recipe.snippet_stride, fold)
    return SlidingFrames(network, recipe.size, recipe.snippet_stride, len(recipe.offsets))


def _stem_forms(weight: Tensor) -> Tensor:
    """Kernels over the 7 latest frames.

    The first four give the middle one of those frames as a snippet's frame 0, 1, 2, or 3 to 12. The other
    three give the three newest as a snippet's frames 13, 14 and 15.
    """
    near_start = [F.pad(weight[:, :, cut:], (0, 0, 0, 0, cut, 0)) for cut in (3, 2, 1, 0)]
    near_end = [F.pad(weight[:, :, :-cut], (0, 0, 0, 0, cut, 0)) for cut in (1, 2, 3)]
    return torch.cat(near_start + near_end)


def _extended(recent: Tensor, new: Tensor) -> Tensor:
    """The two joined. `recent` then holds the end of that, in place, so that a CUDA graph can replay it."""
    joined = torch.cat([recent, new])
    recent.copy_(joined[len(new) :])
    return joined


def _frozen(network: Network) -> Network:
    """A channels-last copy in which each batch norm is absorbed by the convolution that was declared before it."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, BatchNorm):
                scale, shift = norm.affine(norm.running_mean, norm.running_var)
                conv.weight.mul_(scale.view(-1, *[1] * (conv.weight.ndim - 1)))
                conv.bias = nn.Parameter(shift, requires_grad=False)
                setattr(parent, name, nn.Identity())
    return channels_last(network)

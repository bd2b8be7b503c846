"""The 3D network's fast way along a video, in which overlapping snippets share their stem.

A frame's stem output depends only on how close the frame is to either end of its snippet, so it
takes 7 forms, not 16.
"""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from raygest.config import Recipe
from raygest.models.network import SlidingNetwork, extend
from raygest.models.ops.stem import fold_kernels, fold_pixels, pool

if TYPE_CHECKING:
    from raygest.models.resnet3d import ResNet3D

SNIPPET_FRAMES = 16
TAPS = 7
# A snippet's frames up to this one have all their later neighbours within the snippet.
LAST_INNER_FRAME = SNIPPET_FRAMES - 4


class SlidingResNet3D(SlidingNetwork):
    """Slides a frozen 3D network. With `fold`, the stem's pixels are folded into channels."""

    kernels: Tensor
    bias: Tensor
    recent_frames: Tensor
    recent_maps: Tensor

    def __init__(self, network: "ResNet3D", recipe: Recipe, *, fold: bool) -> None:
        super().__init__()
        self.network = network
        self._stride = recipe.snippet_stride
        self._fold = fold
        self.register_buffer("kernels", _stem_kernels(network.conv1.weight, fold))
        self.register_buffer("bias", network.conv1.get_parameter("bias").repeat(TAPS))
        frames = torch.zeros((TAPS - 1) * self._stride, recipe.size, recipe.size, 3)
        self.register_buffer("recent_frames", frames)
        side = math.ceil(recipe.size / 4)
        maps = torch.zeros(LAST_INNER_FRAME * self._stride, side, side, TAPS, recipe.width)
        self.register_buffer("recent_maps", maps)

    def restart(self, first: Tensor) -> None:
        """Fills the memory with one frame and its stem outputs."""
        self.recent_frames.copy_(first)
        self.recent_maps.copy_(self._stem(first[None]))

    def remember(self, frames: Tensor) -> Tensor:
        """The remembered stem outputs, followed by those of the new frames."""
        return extend(self.recent_maps, self._stem(frames))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the features of the snippet that each frame completes."""
        maps = self.remember(frames)
        snippet_maps = []
        for frame in range(SNIPPET_FRAMES):
            first = min(frame, LAST_INNER_FRAME) * self._stride
            form = min(frame, 3) + max(0, frame - LAST_INNER_FRAME)
            snippet_maps.append(maps[first : first + len(frames), :, :, form])
        features = self.network.trunk(torch.stack(snippet_maps, 1).permute(0, 4, 1, 2, 3))
        return self.network.classify(features), features

    def _stem(self, frames: Tensor) -> Tensor:
        """The 7 forms that each frame completes: [frames, size / 4, size / 4, 7, width]."""
        known = extend(self.recent_frames, frames)
        taps = [known[tap * self._stride :][: len(frames)] for tap in range(TAPS)]
        x = torch.cat(taps, -1)
        if self._fold:
            y = F.conv2d(fold_pixels(F.pad(x, (0, 3))), self.kernels, self.bias)
        else:
            y = F.conv2d(x.permute(0, 3, 1, 2), self.kernels, self.bias, stride=2, padding=3)
        return pool(y).permute(0, 2, 3, 1).unflatten(-1, (TAPS, -1))


def _stem_kernels(weight: Tensor, fold: bool) -> Tensor:
    """2D kernels over the 7 latest frames, for each of the 7 forms.

    The first four give the middle one of those frames as a snippet's frame 0, 1, 2, or 3 to 12.
    The other three give the three newest as a snippet's frames 13, 14 and 15.
    """
    near_start = [F.pad(weight[:, :, cut:], (0, 0, 0, 0, cut, 0)) for cut in (3, 2, 1, 0)]
    near_end = [F.pad(weight[:, :, :-cut], (0, 0, 0, 0, cut, 0)) for cut in (1, 2, 3)]
    forms = torch.cat(near_start + near_end)
    if fold:
        eight_taps = F.pad(forms, (0, 0, 0, 0, 0, 1))  # 96 channels suit tensor cores.
        return fold_kernels(eight_taps.transpose(1, 2).flatten(1, 2))
    return forms.transpose(1, 2).flatten(1, 2).contiguous(memory_format=torch.channels_last)

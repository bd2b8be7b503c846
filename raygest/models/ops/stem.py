"""The first layer, a 7x7x7 convolution over three channels, in forms that hardware runs well.

cuDNN spends over half of a stock training step on that one convolution. With 8 frames and 2x2
pixels folded into 96 channels it is an ordinary 4x4 convolution in two dimensions, with the same
weights and results.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from raygest.models.ops.norm import BatchNorm


def plain_stem(x: Tensor, weight: Tensor, norm: BatchNorm) -> Tensor:
    """Convolution, batch norm, ReLU and max pool: [B, 3, T, H, W] to [B, C, T, H/4, W/4]."""
    x = norm(F.conv3d(x, weight, bias=None, stride=(1, 2, 2), padding=3))
    batch, channels, frames, height, width = x.shape
    pictures = x.transpose(1, 2).reshape(batch * frames, channels, height, width)
    return pool(pictures).unflatten(0, (batch, frames)).transpose(1, 2)


def norm_and_pool(y: Tensor, norm: BatchNorm) -> Tensor:
    """Batch norm, ReLU and max pool: [N, H, W, C] to [N, H/2, W/2, C].

    C holds the norm's channels for several frames in a row.
    """
    channels = len(norm.weight)
    normalised = norm(y.reshape(-1, channels)).view(y.shape)
    pooled = pool(normalised.permute(0, 3, 1, 2))
    return pooled.permute(0, 2, 3, 1)


def folded_stem(
    x: Tensor,
    weight: Tensor,
    norm: BatchNorm,
    finish: Callable[[Tensor, BatchNorm], Tensor] = norm_and_pool,
) -> Tensor:
    """The same as `plain_stem`, by a 2D convolution.

    Each group of 8 frames gives two neighbouring output frames. `finish` normalises and pools.
    """
    batch = len(x)
    channels = len(weight)
    output = F.conv2d(_folded_frame_groups(x), _folded_weight(weight))
    output = finish(output.permute(0, 2, 3, 1), norm)  # [B * T/2, H/4, W/4, 2C]
    output = output.unflatten(0, (batch, -1)).unflatten(-1, (2, channels))
    output = output.permute(0, 1, 4, 2, 3, 5).flatten(1, 2)  # [B, T, H/4, W/4, C]
    return output.permute(0, 4, 1, 2, 3)


def pool(pictures: Tensor) -> Tensor:
    """ReLU and max pooling, which commute. In this order ReLU sees a quarter of the values."""
    return F.relu(F.max_pool2d(pictures, 3, 2, 1))


def fold_pixels(pictures: Tensor) -> Tensor:
    """Pads pictures for a 7x7 kernel, and folds each 2x2 square of pixels into channels.

    [N, H, W, C] becomes channels-last [N, 4C, H/2 + 3, W/2 + 3].
    """
    return _fold(F.pad(pictures, (0, 0, 3, 3, 3, 3)))


def fold_kernels(kernels: Tensor) -> Tensor:
    """The kernels for folded pixels: [O, C, 7, 7] at stride 2 to [O, 4C, 4, 4] at stride 1."""
    return _fold(F.pad(kernels, (0, 1, 0, 1)).permute(0, 2, 3, 1))


def _folded_frame_groups(x: Tensor) -> Tensor:
    """Groups of 8 frames, 2 frames apart, each folded into one picture of 96 channels."""
    padded = F.pad(x.permute(0, 2, 3, 4, 1), (0, 0, 0, 0, 0, 0, 3, 3))  # [B, T + 6, H, W, 3]
    groups = padded.unfold(1, size=8, step=2)  # [B, T/2, H, W, 3, 8]
    pictures = groups.flatten(0, 1).flatten(-2)
    return fold_pixels(pictures)


def _folded_weight(weight: Tensor) -> Tensor:
    """The 2D kernels for a group of 8 frames: over its first 7 frames, then over its last 7."""
    for_earlier_frame = F.pad(weight, (0, 0, 0, 0, 0, 1))
    for_later_frame = F.pad(weight, (0, 0, 0, 0, 1, 0))
    kernels = torch.cat([for_earlier_frame, for_later_frame])
    return fold_kernels(kernels.flatten(1, 2))


def _fold(x: Tensor) -> Tensor:
    """Space to depth: [N, H, W, C] to channels-last [N, 4C, H/2, W/2]."""
    count, height, width, channels = x.shape
    squares = x.reshape(count, height // 2, 2, width // 2, 2, channels).transpose(2, 3)
    return squares.reshape(count, height // 2, width // 2, 4 * channels).permute(0, 3, 1, 2)

"""The first layer, a 7x7x7 convolution over three channels, in forms that hardware runs well.

cuDNN spends over half of a stock training step on that one convolution. With 8 frames and 2x2 pixels folded
into 96 channels it is an ordinary 4x4 convolution in two dimensions, with the same weights and results.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from raygest.models.ops.norm import BatchNorm


def plain_stem(x: Tensor, weight: Tensor, norm: BatchNorm) -> Tensor:
    """[B, 3, T, H, W] to [B, C, T, H/4, W/4]."""
    x = norm(F.conv3d(x, weight, None, (1, 2, 2), 3))
    batch, channels, frames = x.shape[:3]
    pictures = x.transpose(1, 2).reshape(batch * frames, channels, *x.shape[3:])
    return pool(pictures).unflatten(0, (batch, frames)).transpose(1, 2)


def norm_and_pool(y: Tensor, norm: BatchNorm) -> Tensor:
    """[N, H, W, C] to [N, H/2, W/2, C], where C holds the norm's channels for several frames in a row."""
    y = norm(y.reshape(-1, len(norm.weight))).view(y.shape)
    return pool(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def folded_stem(
    x: Tensor,
    weight: Tensor,
    norm: BatchNorm,
    finish: Callable[[Tensor, BatchNorm], Tensor] = norm_and_pool,
) -> Tensor:
    """The same as `plain_stem`. Each group of 8 frames gives two neighbouring output frames."""
    batch, channels = len(x), len(weight)
    groups = F.pad(x.permute(0, 2, 3, 4, 1), (0, 0, 0, 0, 0, 0, 3, 3)).unfold(1, 8, 2)
    earlier_and_later = torch.cat(
        [F.pad(weight, (0, 0, 0, 0, shift, 1 - shift)) for shift in (0, 1)]
    )
    y = F.conv2d(
        fold_pixels(groups.flatten(0, 1).flatten(-2)), fold_kernels(earlier_and_later.flatten(1, 2))
    )
    y = finish(y.permute(0, 2, 3, 1), norm).unflatten(0, (batch, -1)).unflatten(-1, (2, channels))
    return y.permute(0, 1, 4, 2, 3, 5).flatten(1, 2).permute(0, 4, 1, 2, 3)


def pool(pictures: Tensor) -> Tensor:
    """ReLU and max pooling, which commute. In this order ReLU sees a quarter of the values."""
    return F.relu(F.max_pool2d(pictures, 3, 2, 1))


def fold_pixels(pictures: Tensor) -> Tensor:
    """[N, H, W, C] to channels-last [N, 4C, H/2 + 3, W/2 + 3], padded for a 7x7 kernel."""
    return _fold(F.pad(pictures, (0, 0, 3, 3, 3, 3)))


def fold_kernels(kernels: Tensor) -> Tensor:
    """[O, C, 7, 7] at stride 2 to [O, 4C, 4, 4] at stride 1."""
    return _fold(F.pad(kernels, (0, 1, 0, 1)).permute(0, 2, 3, 1))


def _fold(x: Tensor) -> Tensor:
    count, height, width, channels = x.shape
    squares = x.reshape(count, height // 2, 2, width // 2, 2, channels).transpose(2, 3)
    return squares.reshape(count, height // 2, width // 2, 4 * channels).permute(0, 3, 1, 2)

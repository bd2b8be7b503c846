"""Triton kernels for the stem's batch norm, ReLU and max pool.

Each kernel reads the largest activation once. Batch norm is monotonic in each channel, so pooling
can come first: the maximum where the norm's scale is positive and the minimum where it is negative.
The forward kernel pools and sums the moments in one pass, which leaves PyTorch a quarter of the
values to normalise. The backward kernel adds the gradients of all three.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from raygest.models.ops.norm import BatchNorm

VALUES_PER_PROGRAM = 2048


def fused_norm_and_pool(y: Tensor, norm: BatchNorm) -> Tensor:
    """The same as `stem.norm_and_pool`, by the fused kernels."""
    channels = len(norm.weight)
    repeats = y.shape[-1] // channels
    signs = torch.where(norm.weight < 0, -1.0, 1.0).repeat(repeats)
    pooled, moments, _ = pool_and_moments(y.contiguous(), signs)
    if norm.training:
        count = y.numel() // channels
        first_moment, second_moment = moments.view(2, repeats, channels).sum(1) / count
        mean, variance = norm.observe(first_moment, second_moment - first_moment**2, count)
    else:
        mean = norm.running_mean
        variance = norm.running_var
    scale, shift = norm.affine(mean, variance)
    normalised = pooled * scale.repeat(repeats) + shift.repeat(repeats)
    return F.relu(normalised).to(y.dtype)


@torch.library.custom_op("raygest::pool_and_moments", mutates_args=())
def pool_and_moments(y: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pools [N, H, W, C], by the maximum or the minimum as each channel's sign says.

    Returns the pooled values, each channel's sum and sum of squares, and which of its nine pixels
    each window chose.
    """
    pooled, _, choices = _empty_outputs(y, signs)
    grid, sizes = _grid_and_sizes(pooled.numel(), y)
    partial_sums = torch.empty(grid[0], 2, y.shape[-1], device=y.device)
    forward_kernel[grid](y, signs, pooled, partial_sums, choices, **sizes)
    moments = partial_sums.sum(0, dtype=torch.float64)
    return pooled, moments, choices


@torch.library.custom_op("raygest::pool_and_moments_backward", mutates_args=())
def _input_gradient(
    y: Tensor, choices: Tensor, pooled_gradient: Tensor, moments_gradient: Tensor
) -> Tensor:
    gradient = torch.empty_like(y)
    grid, sizes = _grid_and_sizes(y.numel(), y)
    backward_kernel[grid](
        y,
        choices,
        pooled_gradient.contiguous(),
        moments_gradient.float().contiguous(),
        gradient,
        **sizes,
    )
    return gradient


def _empty_outputs(y: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    count, height, width, channels = y.shape
    pooled_shape = count, (height + 1) // 2, (width + 1) // 2, channels
    pooled = y.new_empty(pooled_shape)
    moments = y.new_empty(2, channels, dtype=torch.float64)
    choices = y.new_empty(pooled_shape, dtype=torch.int8)
    return pooled, moments, choices


def _grid_and_sizes(values: int, y: Tensor) -> tuple[tuple[int], dict[str, int]]:
    """The launch grid and the size arguments for a kernel that writes so many values.

    A program handles ROWS pixels, with a lane for each channel.
    """
    _, height, width, channels = y.shape
    lanes = triton.next_power_of_2(channels)
    pixels = values // channels
    rows = max(1, VALUES_PER_PROGRAM // lanes)
    grid = (triton.cdiv(pixels, rows),)
    sizes = {"pixels": pixels, "H": height, "W": width, "C": channels, "ROWS": rows, "LANES": lanes}
    return grid, sizes


def _save_for_backward(
    ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor, Tensor]
) -> None:
    y, _ = inputs
    _, _, choices = output
    ctx.save_for_backward(y, choices)


def _backward(
    ctx: Any, pooled_gradient: Tensor, moments_gradient: Tensor, _: Tensor
) -> tuple[Tensor, None]:
    y, choices = ctx.saved_tensors
    return _input_gradient(y, choices, pooled_gradient, moments_gradient), None


pool_and_moments.register_fake(_empty_outputs)
pool_and_moments.register_autograd(_backward, setup_context=_save_for_backward)
_input_gradient.register_fake(lambda y, *_: torch.empty_like(y))


@triton.jit
def forward_kernel(  # type: ignore[no-untyped-def]
    y, signs, pooled, partial_sums, choices, pixels,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Pools the 3x3 windows of ROWS output pixels, and sums their share of the moments."""
    pooled_height: tl.constexpr = (H + 1) // 2
    pooled_width: tl.constexpr = (W + 1) // 2
    program = tl.program_id(0).to(tl.int64)
    pixel = program * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    live = (pixel < pixels) & (lane < C)
    picture = pixel // (pooled_height * pooled_width)
    pooled_row = pixel // pooled_width % pooled_height
    pooled_column = pixel % pooled_width
    sign = tl.load(signs + lane, mask=lane < C, other=1.0)
    best = tl.full((ROWS, LANES), float("-inf"), tl.float32)
    choice = tl.zeros((ROWS, LANES), tl.int32)
    total = tl.zeros((ROWS, LANES), tl.float32)
    squares = tl.zeros((ROWS, LANES), tl.float32)
    for down in tl.static_range(3):
        for across in tl.static_range(3):
            row = 2 * pooled_row + down - 1
            column = 2 * pooled_column + across - 1
            inside = live & (row >= 0) & (row < H) & (column >= 0) & (column < W)
            source = y + ((picture * H + row) * W + column) * C + lane
            value = tl.load(source, mask=inside, other=0.0).to(tl.float32)
            better = inside & (value * sign > best)
            best = tl.where(better, value * sign, best)
            choice = tl.where(better, 3 * down + across, choice)
            # Windows overlap, but their lower right 2x2 corners tile the picture.
            if down > 0 and across > 0:
                total += value
                squares += value * value
    tl.store(pooled + pixel * C + lane, best * sign, mask=live)
    tl.store(choices + pixel * C + lane, choice.to(tl.int8), mask=live)
    total_target = partial_sums + 2 * program * C + lane
    tl.store(total_target, tl.sum(total, 0)[None, :], mask=lane < C)
    squares_target = partial_sums + (2 * program + 1) * C + lane
    tl.store(squares_target, tl.sum(squares, 0)[None, :], mask=lane < C)


@triton.jit
def backward_kernel(  # type: ignore[no-untyped-def]
    y, choices, pooled_gradient, moments_gradient, gradient, pixels,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """The gradient of ROWS input pixels: from both moments, and from windows that chose them."""
    pooled_height: tl.constexpr = (H + 1) // 2
    pooled_width: tl.constexpr = (W + 1) // 2
    pixel = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    live = (pixel < pixels) & (lane < C)
    picture = pixel // (H * W)
    row = pixel // W % H
    column = pixel % W
    value = tl.load(y + pixel * C + lane, mask=live, other=0.0).to(tl.float32)
    from_sum = tl.load(moments_gradient + lane, mask=lane < C, other=0.0)
    from_squares = 2 * value * tl.load(moments_gradient + C + lane, mask=lane < C, other=0.0)
    total = from_sum + from_squares
    # A pixel in an odd row or column also lies in the next window.
    for below in tl.static_range(2):
        for beside in tl.static_range(2):
            pooled_row = row // 2 + below
            pooled_column = column // 2 + beside
            down = row - 2 * pooled_row + 1
            across = column - 2 * pooled_column + 1
            inside = live & (down >= 0) & (across >= 0)
            inside = inside & (pooled_row < pooled_height) & (pooled_column < pooled_width)
            window = (picture * pooled_height + pooled_row) * pooled_width + pooled_column
            offset = window * C + lane
            chosen = tl.load(choices + offset, mask=inside, other=-1) == 3 * down + across
            from_window = tl.load(pooled_gradient + offset, mask=inside, other=0.0).to(tl.float32)
            total += tl.where(chosen, from_window, 0.0)
    tl.store(gradient + pixel * C + lane, total, mask=live)

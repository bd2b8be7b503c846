"""Triton kernels for the stem's batch norm, ReLU and max pool, which each read the largest activation once.

Batch norm is monotonic in each channel, so pooling can come first: the maximum where the norm's scale is
positive and the minimum where it is negative. The forward kernel pools and sums the moments in one pass, which
leaves PyTorch a quarter of the values to normalise. The backward kernel adds the gradients of all three.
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
    """The same as `stem.norm_and_pool`."""
    channels, repeats = len(norm.weight), y.shape[-1] // len(norm.weight)
    signs = torch.where(norm.weight < 0, -1.0, 1.0).repeat(repeats)
    pooled, moments, _ = pool_and_moments(y.contiguous(), signs)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        count = y.numel() // channels
        first, second = moments.view(2, repeats, channels).sum(1) / count
        mean, variance = norm.observe(first, second - first**2, count)
    scale, shift = norm.affine(mean, variance)
    return F.relu(pooled * scale.repeat(repeats) + shift.repeat(repeats)).to(y.dtype)


@torch.library.custom_op("raygest::pool_and_moments", mutates_args=())
def pool_and_moments(y: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For [N, H, W, C]: the pooled values, each channel's sum and sum of squares, and each window's choice."""
    pooled, _, choices = _empty_outputs(y, signs)
    grid, sizes = _launch(pooled.numel(), y)
    partial = torch.empty(grid[0], 2, y.shape[-1], device=y.device)
    forward_kernel[grid](y, signs, pooled, partial, choices, **sizes)
    return pooled, partial.sum(0, dtype=torch.float64), choices


@torch.library.custom_op("raygest::pool_and_moments_backward", mutates_args=())
def _input_gradient(
    y: Tensor, choices: Tensor, pooled_gradient: Tensor, moments_gradient: Tensor
) -> Tensor:
    gradient = torch.empty_like(y)
    grid, sizes = _launch(y.numel(), y)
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
    shape = count, (height + 1) // 2, (width + 1) // 2, channels
    return (
        y.new_empty(shape),
        y.new_empty(2, channels, dtype=torch.float64),
        y.new_empty(shape, dtype=torch.int8),
    )


def _launch(values: int, y: Tensor) -> tuple[tuple[int], dict[str, int]]:
    _, height, width, channels = y.shape
    lanes = triton.next_power_of_2(channels)
    pixels, rows = values // channels, max(1, VALUES_PER_PROGRAM // lanes)
    sizes = {"pixels": pixels, "H": height, "W": width, "C": channels, "ROWS": rows, "LANES": lanes}
    return (triton.cdiv(pixels, rows),), sizes


def _keep(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[2])


def _backward(ctx: Any, pooled: Tensor, moments: Tensor, _: Tensor) -> tuple[Tensor, None]:
    return _input_gradient(*ctx.saved_tensors, pooled, moments), None


pool_and_moments.register_fake(_empty_outputs)
pool_and_moments.register_autograd(_backward, setup_context=_keep)
_input_gradient.register_fake(lambda y, *_: torch.empty_like(y))


@triton.jit
def forward_kernel(  # type: ignore[no-untyped-def]
    y, signs, pooled, partial, choices, pixels,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    pixel, lane = program * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    live = (pixel < pixels) & (lane < C)
    picture = pixel // (((H + 1) // 2) * ((W + 1) // 2))
    row, column = pixel // ((W + 1) // 2) % ((H + 1) // 2), pixel % ((W + 1) // 2)
    sign = tl.load(signs + lane, lane < C, 1.0)
    best, choice = (
        tl.full((ROWS, LANES), float("-inf"), tl.float32),
        tl.zeros((ROWS, LANES), tl.int32),
    )
    total, squares = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    for down in tl.static_range(3):
        for across in tl.static_range(3):
            h, w = 2 * row + down - 1, 2 * column + across - 1
            inside = live & (h >= 0) & (h < H) & (w >= 0) & (w < W)
            value = tl.load(y + ((picture * H + h) * W + w) * C + lane, inside, 0.0).to(tl.float32)
            better = inside & (value * sign > best)
            best, choice = (
                tl.where(better, value * sign, best),
                tl.where(better, 3 * down + across, choice),
            )
            if (
                down > 0 and across > 0
            ):  # Windows overlap, but their lower right 2x2 corners tile the picture.
                total += value
                squares += value * value
    tl.store(pooled + pixel * C + lane, best * sign, live)
    tl.store(choices + pixel * C + lane, choice.to(tl.int8), live)
    tl.store(partial + 2 * program * C + lane, tl.sum(total, 0)[None, :], lane < C)
    tl.store(partial + (2 * program + 1) * C + lane, tl.sum(squares, 0)[None, :], lane < C)


@triton.jit
def backward_kernel(  # type: ignore[no-untyped-def]
    y, choices, pooled_gradient, moments_gradient, gradient, pixels,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    live = (pixel < pixels) & (lane < C)
    picture, h, w = pixel // (H * W), pixel // W % H, pixel % W
    value = tl.load(y + pixel * C + lane, live, 0.0).to(tl.float32)
    total = tl.load(moments_gradient + lane, lane < C, 0.0) + 2 * value * tl.load(
        moments_gradient + C + lane, lane < C, 0.0
    )
    for below in tl.static_range(
        2
    ):  # A pixel in an odd row or column also lies in the next window.
        for beside in tl.static_range(2):
            row, column = h // 2 + below, w // 2 + beside
            down, across = h - 2 * row + 1, w - 2 * column + 1
            inside = (
                live & (down >= 0) & (across >= 0) & (row < (H + 1) // 2) & (column < (W + 1) // 2)
            )
            window = ((picture * ((H + 1) // 2) + row) * ((W + 1) // 2) + column) * C + lane
            chosen = tl.load(choices + window, inside, -1) == 3 * down + across
            total += tl.where(
                chosen, tl.load(pooled_gradient + window, inside, 0.0).to(tl.float32), 0.0
            )
    tl.store(gradient + pixel * C + lane, total, live)

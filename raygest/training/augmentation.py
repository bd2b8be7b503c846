"""Augmentation on the device. The plan has made all the random choices."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def warp(pixels: Tensor, affine: Tensor, size: int) -> Tensor:
    """Bytes [snippets, frames, side, side, 3] to floats [snippets, frames, 3, size, size].

    `affine` [snippets, 2, 3] maps each snippet's output to its input, both spanning -1 to 1.
    """
    return warp_planes(_as_planes(pixels), affine, size).unflatten(1, (-1, 3))


def warp_planes(planes: Tensor, affine: Tensor, size: int) -> Tensor:
    """As `warp`, from floats [snippets, planes, side, side] to [snippets, planes, size, size]."""
    steps = (2 * torch.arange(size, device=planes.device) + 1) / size - 1
    across, down, offset = affine[:, None, None].unbind(-1)
    grid = across * steps[:, None] + down * steps[:, None, None] + offset
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def mix_planes(pixels: Tensor, mix: Callable[[Tensor], Tensor]) -> Tensor:
    """What `mix` makes of bytes [snippets, frames, side, side, 3], in one matrix product.

    `mix` takes floats [snippets, frames, 3, height, width] to [snippets, planes, height, width].
    It must be affine, and treat each pixel alone. So a few probe pixels give its matrix.
    """
    snippets, frames, height, width, _ = pixels.shape
    # One probe has a single channel at its brightest, for each channel. The last is black.
    probes = 255 * torch.eye(3 * frames, 3 * frames + 1, device=pixels.device)
    as_one_row = probes.view(frames, 3, 1, -1).expand(snippets, -1, -1, -1, -1)
    responses = mix(as_one_row)[:, :, 0]
    offset = responses[:, :, -1:]
    matrix = (responses[:, :, :-1] - offset) / 255
    mixed = torch.baddbmm(offset, matrix, _as_planes(pixels).flatten(2))
    return mixed.unflatten(2, (height, width))


def jitter_colour(snippets: Tensor, colour: Tensor) -> Tensor:
    """Applies each snippet's gain and offset [snippets, 2, 3] to its normalised planes."""
    gain, offset = colour[:, :, None, :, None, None].unbind(1)
    return torch.addcmul(offset, snippets, gain)


def mixup(rows: Tensor, blend: Tensor) -> Tensor:
    """Blends rows 0 and 1 into each other, 2 and 3, and so on. An odd last row stays as it is."""
    partner = (torch.arange(len(rows), device=rows.device) ^ 1).clamp(max=len(rows) - 1)
    share = blend.view(-1, *[1] * (rows.ndim - 1))
    return torch.lerp(rows, rows.index_select(0, partner), share)


def _as_planes(pixels: Tensor) -> Tensor:
    """Bytes [snippets, frames, side, side, 3] as floats [snippets, frames * 3, side, side]."""
    planes = pixels.permute(0, 1, 4, 2, 3).to(torch.float32, memory_format=torch.contiguous_format)
    return planes.flatten(1, 2)

"""Augmentation on the device. The plan has made all the random choices."""

import torch
import torch.nn.functional as F
from torch import Tensor


def warp(pixels: Tensor, affine: Tensor, size: int) -> Tensor:
    """Bytes [snippets, frames, side, side, 3] to floats [snippets, frames, 3, size, size].

    `affine` [snippets, 2, 3] maps each snippet's output to its input, both spanning -1 to 1.
    """
    steps = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    across, down, offset = affine[:, None, None].unbind(-1)
    grid = across * steps[:, None] + down * steps[:, None, None] + offset
    planes = pixels.permute(0, 1, 4, 2, 3).to(torch.float32, memory_format=torch.contiguous_format)
    warped = F.grid_sample(planes.flatten(1, 2), grid, padding_mode="border", align_corners=False)
    return warped.unflatten(1, (-1, 3))


def jitter_colour(snippets: Tensor, colour: Tensor) -> Tensor:
    """Applies each snippet's gain and offset [snippets, 2, 3] to its normalised planes."""
    gain, offset = colour[:, :, None, :, None, None].unbind(1)
    return torch.addcmul(offset, snippets, gain)


def mixup(rows: Tensor, blend: Tensor) -> Tensor:
    """Blends rows 0 and 1 into each other, 2 and 3, and so on. An odd last row stays as it is."""
    partner = (torch.arange(len(rows), device=rows.device) ^ 1).clamp(max=len(rows) - 1)
    share = blend.view(-1, *[1] * (rows.ndim - 1))
    return torch.lerp(rows, rows.index_select(0, partner), share)

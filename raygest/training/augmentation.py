"""From stored bytes to network input, on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


def normalise(pixels: Tensor) -> Tensor:
    """[..., 3] values from 0 to 255 in ImageNet's units."""
    channels = zip(pixels.float().unbind(-1), MEAN, DEVIATION, strict=True)
    return torch.stack(
        [(channel / 255 - mean) / deviation for channel, mean, deviation in channels], -1
    )


def augment(pixels: Tensor, affine: Tensor, colour: Tensor, size: int) -> Tensor:
    """Bytes [B, T, S, S, 3] to [B, T, size, size, 3], with one crop and one colour change for each snippet."""
    batch, frames = pixels.shape[:2]
    steps = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    across, down, offset = affine[:, None, None].unbind(-1)
    grid = across * steps[:, None] + down * steps[:, None, None] + offset
    planes = pixels.permute(0, 1, 4, 2, 3).flatten(1, 2).float()
    crops = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    x = normalise(crops.view(batch, frames, 3, size, size).permute(0, 1, 3, 4, 2))
    gain, shift = colour[:, None, None, None].unbind(-2)
    return torch.addcmul(shift, x, gain)


def mix(rows: Tensor, blend: Tensor) -> Tensor:
    """Blends rows 0 and 1 into each other, 2 and 3, and so on. An odd last row stays as it is."""
    partner = (torch.arange(len(rows), device=rows.device) ^ 1).clamp(max=len(rows) - 1)
    return torch.lerp(rows, rows[partner], blend.view(-1, *[1] * (rows.ndim - 1)))

"""3x3x3 convolutions. A GPU leaves them to cuDNN; a CPU has two faster ways to the same result."""

from functools import cache
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Winograd's F(4, 3) at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016).
POINTS = (0, 1, -1, 2, -2)
WINOGRAD_MIN_CHANNELS = 32

Network = TypeVar("Network", bound=nn.Module)


class Conv(nn.Conv3d):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.stock = False

    def reset_parameters(self) -> None:
        initialise(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.stock or not x.is_cpu or self.kernel_size[0] != 3:
            return super().forward(x)
        channels, frames, stride = x.shape[1], x.shape[2], self.stride[0]
        # For two frames this is a matter of correctness too: oneDNN's bf16 weight gradient is garbage there.
        if frames <= 2 * stride or x.numel() < channels**2:
            return as_matrix_product(x, self.weight, self.bias, stride)
        if stride == 1 and channels >= WINOGRAD_MIN_CHANNELS and x.dtype.itemsize >= 4:
            return winograd_in_time(x, self.weight, self.bias)
        return super().forward(x)


def initialise(weight: Tensor) -> None:
    if (
        not weight.is_meta
    ):  # A model that is being loaded would only pay seconds to import torch's compiler.
        nn.init.kaiming_normal_(weight, mode="fan_out")


def channels_last(network: Network) -> Network:
    for parameter in network.parameters():
        if parameter.ndim > 3:
            layout = torch.channels_last if parameter.ndim == 4 else torch.channels_last_3d
            parameter.data = parameter.data.contiguous(memory_format=layout)
    return network


def as_matrix_product(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """For small maps, where oneDNN would spend longer rearranging the weights than using them."""
    padded = F.pad(x.permute(0, 2, 3, 4, 1), (0, 0, 1, 1, 1, 1, 1, 1))
    places = torch.arange(padded.shape[1:4].numel()).view(padded.shape[1:4])
    cubes = places.unfold(0, 3, stride).unfold(1, 3, stride).unfold(2, 3, stride)
    patches = (
        padded.flatten(1, 3).index_select(1, cubes.flatten()).view(len(x), *cubes.shape[:3], -1)
    )
    return F.linear(patches, weight.permute(0, 2, 3, 4, 1).flatten(1), bias).permute(0, 4, 1, 2, 3)


def winograd_in_time(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Four output frames from six 2D convolutions instead of twelve. It needs 32-bit precision."""
    batch, channels, frames, height, width = x.shape
    to_tiles, to_kernels, from_tiles = (matrix.to(x.dtype) for matrix in _transforms(frames))
    tiles = to_tiles @ x.permute(2, 0, 3, 4, 1).reshape(frames, -1)
    tiles = tiles.view(6, -1, height, width, channels).permute(0, 1, 4, 2, 3)
    kernels = to_kernels @ weight.permute(2, 0, 3, 4, 1).flatten(1)
    kernels = kernels.view(6, -1, 3, 3, channels).permute(0, 1, 4, 2, 3)
    products = [
        # All four outputs take the product at the point 1 as it is, so the bias goes there.
        F.conv2d(tile, kernel, bias if point == 1 else None, padding=1).permute(0, 2, 3, 1)
        for point, tile, kernel in zip(
            (*POINTS, None), tiles.unbind(), kernels.unbind(), strict=True
        )
    ]
    y = (from_tiles @ torch.stack(products).flatten(1)).view(
        4, frames // 4, batch, height, width, -1
    )
    return y.permute(2, 1, 0, 3, 4, 5).flatten(1, 2).permute(0, 4, 1, 2, 3)


@cache
def _transforms(frames: int) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices that take frames to tiles, take a kernel's three taps to six, and bring products back."""

    def evaluation(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in POINTS] + [
            [0] * (terms - 1) + [1]
        ]
        return torch.tensor(rows, dtype=torch.float64)

    one_tile = evaluation(6).inverse().T
    tiles = [F.pad(one_tile, (start, frames - 4 - start))[:, 1:-1] for start in range(0, frames, 4)]
    return torch.stack(tiles, 1).flatten(0, 1), evaluation(3), evaluation(4).T

"""3x3x3 convolutions.

A GPU leaves them to cuDNN; a CPU has two faster ways to the same result.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Winograd's F(4, 3) at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016).
POINTS = (0, 1, -1, 2, -2)
WINOGRAD_MIN_CHANNELS = 32


class Conv(nn.Conv3d):
    """A padded 3D convolution without bias, which on a CPU picks the fastest way for its input.

    Setting `stock` makes it always use torch's own convolution.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(
            inputs, outputs, kernel_size=kernel, stride=stride, padding=kernel // 2, bias=False
        )
        self.stock = False

    def reset_parameters(self) -> None:
        """Draws new initial weights."""
        initialise(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Convolves a batch of shape [B, C, T, H, W]."""
        if self.stock or not x.is_cpu or self.kernel_size[0] != 3:
            return super().forward(x)
        channels, frames = x.shape[1:3]
        stride = self.stride[0]
        # For two frames this is a matter of correctness too: oneDNN's bf16 weight gradient is
        # garbage there.
        is_small = frames <= 2 * stride or x.numel() < channels**2
        if is_small:
            return as_matrix_product(x, self.weight, self.bias, stride=stride)
        has_32_bits = x.dtype.itemsize >= 4
        if stride == 1 and channels >= WINOGRAD_MIN_CHANNELS and has_32_bits:
            return winograd_in_time(x, self.weight, self.bias)
        return super().forward(x)


def initialise(weight: Tensor) -> None:
    """Kaiming initialisation of a convolution's weight, in place."""
    # A model that is being loaded would only pay seconds to import torch's compiler.
    if not weight.is_meta:
        nn.init.kaiming_normal_(weight, mode="fan_out")


def channels_last[Network: nn.Module](network: Network) -> Network:
    """Puts a network's convolution weights in channels-last layout, and returns the network."""
    for parameter in network.parameters():
        if parameter.ndim > 3:
            layout = torch.channels_last if parameter.ndim == 4 else torch.channels_last_3d
            parameter.data = parameter.data.contiguous(memory_format=layout)
    return network


def as_matrix_product(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A 3x3x3 convolution as one product of the input's patches and the weights (im2col).

    It is for small maps, where oneDNN would spend longer rearranging the weights than using them.
    """
    padded = F.pad(x.permute(0, 2, 3, 4, 1), (0, 0, 1, 1, 1, 1, 1, 1))  # [B, T, H, W, C]
    padded_shape = padded.shape[1:4]
    places = torch.arange(padded_shape.numel()).view(padded_shape)
    cubes = places.unfold(0, 3, stride).unfold(1, 3, stride).unfold(2, 3, stride)
    output_shape = cubes.shape[:3]
    patches = padded.flatten(1, 3).index_select(1, cubes.flatten())
    patches = patches.view(len(x), *output_shape, -1)
    weight_matrix = weight.permute(0, 2, 3, 4, 1).flatten(1)
    return F.linear(patches, weight_matrix, bias).permute(0, 4, 1, 2, 3)


def winograd_in_time(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 3x3x3 convolution at stride 1, by Winograd's algorithm along the time axis.

    Four output frames take six 2D convolutions instead of twelve. It needs 32-bit precision.
    """
    batch, channels, frames, height, width = x.shape
    to_tiles, to_kernels, from_tiles = (matrix.to(x.dtype) for matrix in _transforms(frames))
    tiles = to_tiles @ x.permute(2, 0, 3, 4, 1).reshape(frames, -1)
    tiles = tiles.view(6, -1, height, width, channels).permute(0, 1, 4, 2, 3)
    kernels = to_kernels @ weight.permute(2, 0, 3, 4, 1).flatten(1)
    kernels = kernels.view(6, -1, 3, 3, channels).permute(0, 1, 4, 2, 3)
    points = (*POINTS, None)  # None stands for infinity.
    products = []
    for point, tile, kernel in zip(points, tiles.unbind(), kernels.unbind(), strict=True):
        # All four outputs take the product at the point 1 as it is, so the bias goes there.
        bias_at_point = bias if point == 1 else None
        product = F.conv2d(tile, kernel, bias_at_point, padding=1)
        products.append(product.permute(0, 2, 3, 1))
    output = from_tiles @ torch.stack(products).flatten(1)
    output = output.view(4, frames // 4, batch, height, width, -1)
    output = output.permute(2, 1, 0, 3, 4, 5).flatten(1, 2)  # [B, T, H, W, C]
    return output.permute(0, 4, 1, 2, 3)


@cache
def _transforms(frames: int) -> tuple[Tensor, Tensor, Tensor]:
    """Winograd's three matrices.

    They take frames to tiles, take a kernel's three taps to six, and bring products back to frames.
    """
    one_tile = _vandermonde(6).inverse().T
    tiles = []
    for start in range(0, frames, 4):
        over_padded_frames = F.pad(one_tile, (start, frames - 4 - start))
        tiles.append(over_padded_frames[:, 1:-1])
    to_tiles = torch.stack(tiles, dim=1).flatten(0, 1)
    to_kernels = _vandermonde(3)
    from_tiles = _vandermonde(4).T
    return to_tiles, to_kernels, from_tiles


def _vandermonde(terms: int) -> Tensor:
    """The matrix that evaluates a polynomial of so many terms at POINTS and at infinity."""
    rows = []
    for point in POINTS:
        rows.append([point**power for power in range(terms)])
    at_infinity = [0] * (terms - 1) + [1]
    return torch.tensor([*rows, at_infinity], dtype=torch.float64)

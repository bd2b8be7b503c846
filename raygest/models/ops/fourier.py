"""Long convolutions in time through the Fourier transform, which a CPU trains faster."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# Below either of these, transforming the kernel costs about as much as it saves.
SHORTEST_KERNEL = 32
FEWEST_FRAMES = 256


def is_faster_by_fft(x: Tensor, weight: Tensor) -> bool:
    """Whether `convolve_by_fft` is the faster way to train on this input."""
    return x.is_cpu and weight.shape[2] >= SHORTEST_KERNEL and x.shape[2] >= FEWEST_FRAMES


def convolve_by_fft(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `F.conv1d` gives for [batch, channels, frames], by the overlap-save method."""
    length = weight.shape[2]
    frames = x.shape[2] - length + 1
    # Longer blocks overlap less, but each pair of channels then has a longer spectrum.
    block = 32 * math.ceil(1.5 * length / 32)
    hop = block - length + 1
    blocks = F.pad(x, (0, -frames % hop)).unfold(2, block, hop)
    block_spectra = torch.fft.rfft(blocks)
    kernel_spectra = torch.fft.rfft(weight, block).conj()  # torch's convolution is a correlation.
    spectra = torch.einsum("bisf,oif->bosf", block_spectra, kernel_spectra)
    unwrapped = torch.fft.irfft(spectra, block)[..., :hop]
    y = unwrapped.flatten(2)[:, :, :frames]
    return y if bias is None else y + bias[:, None]

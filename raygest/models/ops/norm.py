"""Batch norm whose statistics can span all data-parallel workers, on any device.

torch's SyncBatchNorm refuses CPU tensors, and cannot be compiled into the step.
"""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

MOMENTUM = 0.1
EPSILON = 1e-5


class BatchNorm(nn.Module):
    """Normalises axis 1 of a tensor of any rank."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shared = False
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.shared):
            statistics = self.running_mean, self.running_var
            return F.batch_norm(
                x, *statistics, self.weight, self.bias, self.training, MOMENTUM, EPSILON
            )
        wide = x.to(self.weight.dtype)
        variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)], correction=0)
        scale, shift = self.affine(*self.observe(mean, variance, x.numel() // x.shape[1]))
        per_channel = [-1] + [1] * (x.ndim - 2)
        return torch.addcmul(shift.view(per_channel), wide, scale.view(per_channel)).to(x.dtype)

    def observe(self, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The whole batch's mean and variance from this worker's. Updates the running ones."""
        mean, variance = mean.double(), variance.double()
        sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        total, first, second = _SumOverWorkers.apply(sums) if self.shared else sums
        mean, variance = first / total, second / total - (first / total) ** 2
        dtype = self.weight.dtype
        with torch.no_grad():
            self.running_mean.lerp_(mean.to(dtype), MOMENTUM)
            self.running_var.lerp_((variance * total / (total - 1)).to(dtype), MOMENTUM)
        return mean.to(dtype), variance.to(dtype)

    def affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and shift that this layer amounts to under the given statistics."""
        scale = self.weight * torch.rsqrt(variance + EPSILON)
        return scale, self.bias - mean * scale


def share_statistics(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, BatchNorm):
            module.shared = True


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _summed(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _summed(gradient)


def _summed(x: Tensor) -> Tensor:
    x = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(x)
    return x

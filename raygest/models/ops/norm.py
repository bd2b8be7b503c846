"""Batch norm whose statistics can span all data-parallel workers, on any device.

torch's SyncBatchNorm refuses CPU tensors, and cannot be compiled into the step.
"""

import itertools
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.errors import InputError

STOCK_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class BatchNorm(nn.Module):
    """Batch norm over axis 1 of a tensor of any rank. If `shared`, the batch is all workers'."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shared = False
        self.momentum = 0.1
        self.eps = 1e-5
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        """Normalises by the batch's statistics in training, and by the running ones after."""
        if self.training and self.shared:
            return self._by_shared_statistics(x)
        return F.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=self.momentum,
            eps=self.eps,
        )

    def observe(self, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The whole batch's mean and variance from this worker's. Updates the running ones."""
        mean = mean.double()
        sums = count * torch.stack([torch.ones_like(mean), mean, variance.double() + mean**2])
        if self.shared:
            sums = _SumOverWorkers.apply(sums)
        total, first, second = sums
        mean = first / total
        variance = second / total - (first / total) ** 2
        with torch.no_grad():
            self._track(mean, variance * total / (total - 1))
        return mean.to(self.weight.dtype), variance.to(self.weight.dtype)

    def affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the shift that this layer amounts to under the given statistics."""
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return scale, self.bias - mean * scale

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.running_mean.lerp_(mean.to(self.weight.dtype), self.momentum)
        self.running_var.lerp_(variance.to(self.weight.dtype), self.momentum)

    def _by_shared_statistics(self, x: Tensor) -> Tensor:
        wide = x.to(self.weight.dtype)
        variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)], correction=0)
        mean, variance = self.observe(mean, variance, count=x.numel() // x.shape[1])
        scale, shift = self.affine(mean, variance)
        per_channel = [-1] + [1] * (x.ndim - 2)
        return torch.addcmul(shift.view(per_channel), wide, scale.view(per_channel)).to(x.dtype)


class _SharedStockNorm(BatchNorm):
    """Stands in for one of torch's batch norms, with its settings and its very tensors."""

    num_batches_tracked: Tensor

    def __init__(self, stock: Any) -> None:
        super().__init__(stock.num_features)
        self.shared = True
        self.momentum = stock.momentum
        self.eps = stock.eps
        for name in ("weight", "bias"):
            if getattr(stock, name) is None:  # A constant then, which is neither learnt nor saved.
                constant = getattr(self, name).detach()
                delattr(self, name)
                self.register_buffer(name, constant, persistent=False)
            else:
                setattr(self, name, getattr(stock, name))
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            self.register_buffer(name, getattr(stock, name))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self._by_shared_statistics(x)
        return F.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.running_mean is None,
            eps=self.eps,
        )

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None:
            return
        self.num_batches_tracked += 1
        # Without a momentum, torch keeps the plain mean over all batches.
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.weight.dtype), share)
        self.running_var.lerp_(variance.to(self.weight.dtype), share)


class _SharedActivatedNorm(_SharedStockNorm):
    """Stands in for timm's batch norm, which includes dropout and an activation."""

    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.drop = stock.drop
        self.act = stock.act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(x)))


def share_statistics(network: nn.Module) -> None:
    """Makes every batch norm of a network use all workers' batch. Its state keeps its names."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if isinstance(module, BatchNorm):
            module.shared = True
        elif type(module).__name__ == "BatchNormAct2d":
            network.set_submodule(name, _SharedActivatedNorm(module))
        elif isinstance(module, STOCK_NORMS):
            if type(module).forward is not nn.BatchNorm2d.forward:
                raise InputError(
                    f"--workers: the network's {type(module).__name__} has a forward of its own, "
                    "so its statistics cannot be shared; use one worker"
                )
            network.set_submodule(name, _SharedStockNorm(module))


def fold_batch_norms[Network: nn.Module](network: Network) -> Network:
    """Absorbs each `BatchNorm` of a frozen network into the convolution declared just before it.

    Only a network that also runs them in that order may ask for this.
    """
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, BatchNorm):
                scale, shift = norm.affine(norm.running_mean, norm.running_var)
                if conv.bias is not None:
                    shift = shift + scale * conv.bias
                conv.weight.mul_(scale.view(-1, *[1] * (conv.weight.ndim - 1)))
                conv.bias = nn.Parameter(shift, requires_grad=False)
                setattr(parent, name, nn.Identity())
    return network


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

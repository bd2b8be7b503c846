"""Where training runs: a device, the group of data-parallel workers, and a loader of pixels."""

from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from raygest.data.batches import Loader, in_process
from raygest.device.hardware import Hardware


@dataclass(frozen=True)
class ProcessGroup:
    """The data-parallel workers that train one model, as one of them sees it."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        """torch's default process group, or this process alone."""
        if dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    @property
    def is_leader(self) -> bool:
        """Whether this is the worker that writes files and reports."""
        return self.rank == 0

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """Sums dense tensors over all workers, in one message."""
        if self.size == 1:
            return
        in_memory_order = [tensor.as_strided([tensor.numel()], [1]) for tensor in tensors]
        joined = torch.cat(in_memory_order)
        dist.all_reduce(joined)
        sums = joined.split([tensor.numel() for tensor in tensors])
        for tensor, total in zip(in_memory_order, sums, strict=True):
            tensor.copy_(total)

    def gather[T](self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


@dataclass(frozen=True)
class Worker:
    """One process of a training run."""

    hardware: Hardware
    group: ProcessGroup = field(default_factory=ProcessGroup)
    loader: Loader = in_process

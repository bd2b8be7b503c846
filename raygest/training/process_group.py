"""The data-parallel workers that train one model."""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def can_be_graphed(self) -> bool:
        """gloo communicates through the host, which a CUDA graph cannot record."""
        return self.size == 1 or dist.get_backend() == "nccl"

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """Sums dense tensors over all workers, in one message."""
        if self.size > 1:
            in_memory_order = [tensor.as_strided([tensor.numel()], [1]) for tensor in tensors]
            joined = torch.cat(in_memory_order)
            dist.all_reduce(joined)
            torch._foreach_copy_(
                in_memory_order, list(joined.split([tensor.numel() for tensor in tensors]))
            )

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

"""What a node offers, and what a fold's workers are given of it."""

from dataclasses import dataclass

from raygest.text import counted

GIB = 1 << 30


@dataclass(frozen=True)
class Node:
    """What a node offers. `gpu_memory_bytes` is what one card has free."""

    cpus: float
    memory_bytes: float
    gpus: int = 0
    gpu_memory_bytes: float = 0


@dataclass(frozen=True)
class Placement:
    """So many trials at once, each of so many workers, each with so many CPUs and GPUs."""

    trials: int
    workers: int
    cpus: int
    gpus: float = 0

    @property
    def backend(self) -> str:
        """The backend of the process group. NCCL refuses two workers on one card."""
        return "nccl" if self.gpus == 1 else "gloo"

    @property
    def loader_tasks(self) -> int:
        """How many Ray Data tasks gather a worker's pixels."""
        return max(1, self.cpus - 1 if self.gpus else self.cpus // 8)

    def workers_on(self, node: Node) -> int:
        """How many such workers fit on a node."""
        by_cpus = int(node.cpus // self.cpus)
        if not self.gpus:
            return by_cpus
        return min(by_cpus, node.gpus * int(1 / self.gpus))

    def __str__(self) -> str:
        share = counted(self.cpus, "CPU")
        if self.gpus:
            share += f" and {self.gpus:.2g} GPU"
        return f"{self.trials} at a time, each with {counted(self.workers, 'worker')} of {share}"

"""How many trials run at once and what each worker gets, worked out so that nothing waits for ever.

Only training workers reserve CPUs and GPUs. A trial's driver mostly sleeps, and the Ray Data tasks that feed a
worker run on that worker's share of its node, so neither can be starved by the other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from raygest.config import Recipe
from raygest.errors import InputError

GIB = 1 << 30
TRIALS_PER_GPU = 3  # One trains while the others start, compile or save.
MOST_CPUS_PER_GPU_WORKER = 8
PROCESS_BYTES = 1.5 * GIB


@dataclass(frozen=True)
class Node:
    cpus: float
    memory_bytes: float
    gpus: int = 0
    gpu_memory_bytes: float = 0


@dataclass(frozen=True)
class Placement:
    trials: int
    workers: int
    cpus: int  # For each worker, as is `gpus`.
    gpus: float = 0

    @property
    def backend(self) -> str:
        """NCCL refuses two workers on one card."""
        return "nccl" if self.gpus == 1 else "gloo"

    def workers_on(self, node: Node) -> int:
        return int(
            min(node.cpus // self.cpus, node.gpus * int(1 / self.gpus) if self.gpus else math.inf)
        )

    def __str__(self) -> str:
        share = f"{self.cpus} CPU{'s' * (self.cpus > 1)}" + (
            f" and {self.gpus:.2g} GPU" if self.gpus else ""
        )
        return f"{self.trials} at a time, each with {self.workers} worker{'s' * (self.workers > 1)} of {share}"


def step_bytes(recipe: Recipe, workers: int) -> float:
    """A generous estimate of the memory that one worker's step needs in 16-bit precision."""
    pixels = math.ceil(recipe.batch_size / workers) * recipe.size**2
    return (1.5 * GIB * recipe.width / 64 + 12 * GIB * pixels / (32 * 224**2)) * recipe.width / 64


def place(nodes: Sequence[Node], trials: int, workers: int, recipe: Recipe) -> Placement:
    need = step_bytes(recipe, workers)
    if with_gpus := [node for node in nodes if node.gpus]:
        return _on_gpus(
            with_gpus, trials, workers, need * (2 if recipe.precision == "fp32" else 1) + GIB
        )
    if (cpus := sum(int(node.cpus) for node in nodes)) < workers:
        raise InputError(f"--workers {workers} needs {workers} CPUs, but the cluster has {cpus}")
    return _spread(nodes, [math.inf] * len(nodes), PROCESS_BYTES + 2 * need, trials, workers)


def _on_gpus(nodes: Sequence[Node], trials: int, workers: int, need: float) -> Placement:
    cards = sum(node.gpus for node in nodes)
    if workers > cards:
        sharing = math.ceil(workers / cards)
    elif workers > 1:
        sharing = 1
    else:
        fitting = min(node.gpu_memory_bytes for node in nodes) // need
        sharing = int(max(1, min(TRIALS_PER_GPU, fitting, math.ceil(trials / cards))))
    if (room := sum(min(node.gpus * sharing, int(node.cpus)) for node in nodes)) < workers:
        raise InputError(
            f"--workers {workers} needs a CPU beside each GPU, but the cluster has room for {room}"
        )
    spread = _spread(
        nodes, [node.gpus * sharing for node in nodes], 3 * PROCESS_BYTES, trials, workers
    )
    return Placement(
        spread.trials,
        workers,
        min(spread.cpus, MOST_CPUS_PER_GPU_WORKER),
        math.floor(100 / sharing) / 100,
    )


def _spread(
    nodes: Sequence[Node], slots: Sequence[float], worker_bytes: float, trials: int, workers: int
) -> Placement:
    """As many trials as the nodes' slots and memory hold, with the CPUs divided among them.

    Memory is only an estimate, so one trial is tried whatever it says.
    """

    def room(cpus: int) -> int:
        return int(
            sum(min(slot, node.cpus // cpus) for node, slot in zip(nodes, slots, strict=True))
        )

    in_memory = int(sum(max(1, node.memory_bytes // worker_bytes) for node in nodes if node.cpus))
    at_once = max(1, min(trials, min(room(1), in_memory) // workers))
    most = int(max(node.cpus for node in nodes))
    return Placement(
        at_once, workers, next(c for c in range(most, 0, -1) if room(c) >= at_once * workers)
    )

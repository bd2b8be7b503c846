"""How many trials run at once and what each worker gets, so that nothing waits for ever.

Only training workers reserve CPUs and GPUs. A trial's driver mostly sleeps, and the Ray Data tasks
that load a worker's pixels run on that worker's share of its node, so neither starves the other.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from raygest.config import Recipe
from raygest.distributed.placement import GIB, Node, Placement
from raygest.errors import InputError
from raygest.models.networks import network_type

TRIALS_PER_GPU = 3  # One trains while the others start, compile or save.
MOST_CPUS_PER_GPU_WORKER = 8
PROCESS_BYTES = 1.5 * GIB


def step_bytes(recipe: Recipe, workers: int) -> float:
    """A generous estimate of the memory that one worker's step needs in 16-bit precision."""
    return max(_member_bytes(member, workers) for member in recipe.members())


def _member_bytes(recipe: Recipe, workers: int) -> float:
    pixels = math.ceil(recipe.batch_size / workers) * recipe.size**2
    width = recipe.width / 64
    # Measured on the 3D network. Cheaper networks save less in memory than in arithmetic.
    share = math.sqrt(network_type(recipe).cost)
    weights = 1.5 * GIB * share * width**2
    activations = 12 * GIB * share * width * pixels / (32 * 224**2)
    return weights + activations


def place(nodes: Sequence[Node], trials: int, workers: int, recipe: Recipe) -> Placement:
    """A placement for some trials of a recipe: on GPUs if any node has one."""
    half_precision_bytes = step_bytes(recipe, workers)
    full_precision_bytes = 2 * half_precision_bytes
    with_gpus = [node for node in nodes if node.gpus]
    if with_gpus:
        need = full_precision_bytes if recipe.precision == "fp32" else half_precision_bytes
        return _on_gpus(with_gpus, trials, workers, gpu_bytes=need + GIB)
    cpus = sum(int(node.cpus) for node in nodes)
    if cpus < workers:
        raise InputError(f"--workers {workers} needs {workers} CPUs, but the cluster has {cpus}")
    return _spread(nodes, trials, workers, worker_bytes=PROCESS_BYTES + full_precision_bytes)


def _on_gpus(nodes: Sequence[Node], trials: int, workers: int, gpu_bytes: float) -> Placement:
    cards = sum(node.gpus for node in nodes)
    if workers > cards:
        per_card = math.ceil(workers / cards)
    elif workers > 1:
        per_card = 1
    else:
        fitting = min(node.gpu_memory_bytes for node in nodes) // gpu_bytes
        per_card = int(max(1, min(TRIALS_PER_GPU, fitting, math.ceil(trials / cards))))
    room = _room(nodes, cpus=1, per_card=per_card)
    if room < workers:
        raise InputError(
            f"--workers {workers} needs a CPU beside each GPU, but the cluster has room for {room}"
        )
    spread = _spread(nodes, trials, workers, worker_bytes=3 * PROCESS_BYTES, per_card=per_card)
    # Ray fills one card before it takes the next, so sharing must not leave the last one idle.
    while workers == 1 and per_card > 1 and spread.trials <= per_card * (cards - 1):
        per_card -= 1
        spread = _spread(nodes, trials, workers, worker_bytes=3 * PROCESS_BYTES, per_card=per_card)
    if spread.trials * workers == 1:
        per_card = 1
    cpus = min(spread.cpus, MOST_CPUS_PER_GPU_WORKER)
    return replace(spread, cpus=cpus, gpus=math.floor(100 / per_card) / 100)


def _spread(
    nodes: Sequence[Node],
    trials: int,
    workers: int,
    *,
    worker_bytes: float,
    per_card: int | None = None,
) -> Placement:
    """As many trials as the nodes hold, with the CPUs divided among them.

    Memory is only an estimate, so one trial is tried whatever it says.
    """
    in_memory = int(sum(max(1, node.memory_bytes // worker_bytes) for node in nodes if node.cpus))
    most_workers = min(_room(nodes, cpus=1, per_card=per_card), in_memory)
    at_once = max(1, min(trials, most_workers // workers))
    cpus = int(max(node.cpus for node in nodes))
    while _room(nodes, cpus=cpus, per_card=per_card) < at_once * workers:
        cpus -= 1
    return Placement(at_once, workers, cpus)


def _room(nodes: Sequence[Node], *, cpus: int, per_card: int | None) -> int:
    """How many workers of so many CPUs the nodes hold, with at most `per_card` on each GPU."""
    room = 0
    for node in nodes:
        by_cpus = int(node.cpus // cpus)
        room += by_cpus if per_card is None else min(by_cpus, node.gpus * per_card)
    return room

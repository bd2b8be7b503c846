"""The training loop of a frame network."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from raygest.config import Recipe
from raygest.data.batches import TrainingBatches, steps_of, worker_rows
from raygest.data.plan import LabelledVideo
from raygest.device.upload import upload
from raygest.models.network import FrameNetwork
from raygest.storage.tensors import below
from raygest.training.checkpoints import Checkpoints, restore
from raygest.training.curves import Curve, curve_of
from raygest.training.fallback import fastest_step
from raygest.training.step import learning_rate
from raygest.training.validation import Validation
from raygest.training.worker import Worker

REPORT_SECONDS = 1
STEADY_AFTER_STEPS = 5  # Autotuning and allocating are over by then.


class Progress(NamedTuple):
    """How far training has come."""

    share: float
    curve: Curve
    snippets_per_second: float | None


def train(
    network: FrameNetwork,
    videos: Sequence[LabelledVideo],
    recipe: Recipe,
    *,
    seed: int,
    checkpoints: Checkpoints,
    validation: Validation,
    worker: Worker,
    note: Callable[[str], None],
) -> Iterator[Progress]:
    """Trains a network to the last step, from the newest checkpoint if there is one.

    It yields its progress about once a second, and at the end. `note` is told if a fast path
    cannot be used.
    """
    group = worker.group
    saved = checkpoints.newest()
    validation.restore(saved)
    first_step = len(saved["losses"])
    losses = torch.zeros(recipe.steps, device=worker.hardware.device)
    losses[:first_step] = saved["losses"]
    what = f"training at learning_rate={recipe.learning_rate:g}"
    if first_step == recipe.steps:
        network.prepare_for_training(recipe, worker.hardware)
        network.load_state_dict(below("network", saved))
        yield Progress(1, curve_of(losses, recipe.steps, what), None)
        return

    source = TrainingBatches(
        videos,
        recipe,
        frame_offsets=network.frame_offsets,
        columns=network.columns,
        seed=seed,
        first_step=first_step,
        rows=worker_rows(recipe.batch_size, group.rank, group.size),
    )
    batches = upload(steps_of(worker.loader(source)), worker.hardware.device)
    first_batch = next(batches)
    # Paths are compared on the initial weights. Trained ones have gradients that are mostly noise.
    step = fastest_step(network, recipe, worker.hardware, group, batch=first_batch, note=note)
    if first_step:
        restore(network, step.optimiser, saved)
    torch.manual_seed(hash((seed, first_step, group.rank)))
    clock = _Clock(recipe.batch_size)

    for number, batch in enumerate(itertools.chain([first_batch], batches), first_step):
        done = number + 1
        # With a seed for each step, dropout on a CPU resumes exactly.
        torch.default_generator.manual_seed(hash((seed, done, group.rank)))
        losses[number] = step(batch, learning_rate(recipe, number))
        clock.count_step()

        validation.after(done, recipe.steps, network)
        is_last = done == recipe.steps
        saves = is_last or checkpoints.is_due()
        if saves or clock.is_report_due():
            curve = curve_of(losses[:done], recipe.steps, what)
            yield Progress(done / recipe.steps, curve, clock.snippets_per_second())
        if saves and group.is_leader:
            others = {"losses": losses[:done]} | validation.tensors()
            checkpoints.save(network, None if is_last else step.optimiser, others)
    network.zero_grad()  # They would keep the graph's memory from being freed.


class _Clock:
    """Says when to report, and measures the steady speed."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._steps = 0
        self._steady_at = time.monotonic()
        self._reported_at = -math.inf

    def count_step(self) -> None:
        self._steps += 1
        if self._steps <= STEADY_AFTER_STEPS:
            self._steady_at = time.monotonic()

    def is_report_due(self) -> bool:
        if time.monotonic() - self._reported_at < REPORT_SECONDS:
            return False
        self._reported_at = time.monotonic()
        return True

    def snippets_per_second(self) -> float | None:
        steady_steps = self._steps - STEADY_AFTER_STEPS
        if steady_steps <= 0:
            return None
        return steady_steps * self._batch_size / (time.monotonic() - self._steady_at)

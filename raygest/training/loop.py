"""The training loop of one network."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.data.batches import Loader, TrainingBatches, in_process, steps_of, worker_rows
from raygest.data.plan import LabelledVideo
from raygest.device import Hardware
from raygest.errors import RecipeError
from raygest.training.checkpoints import Checkpoints
from raygest.training.process_group import ProcessGroup
from raygest.training.step import Step, learning_rate

REPORT_SECONDS = 1
CURVE_POINTS = 100
STEADY_AFTER_STEPS = 5  # Compiling and capturing are over by then.

Curve = list[tuple[int, float]]  # The mean loss up to a step, since the point before.


class Progress(NamedTuple):
    share: float
    curve: Curve
    snippets_per_second: float | None


@dataclass(frozen=True)
class Worker:
    """Where the engine runs."""

    hardware: Hardware
    group: ProcessGroup = field(default_factory=ProcessGroup)
    feed: Loader = in_process


def train(
    network: nn.Module,
    videos: Sequence[LabelledVideo],
    recipe: Recipe,
    seed: int,
    checkpoints: Checkpoints,
    worker: Worker,
) -> Iterator[Progress]:
    """Trains to the last step, from the newest checkpoint if there is one. The last progress is the whole of it."""
    group, step = worker.group, Step(network, recipe, worker.hardware, worker.group)
    earlier = checkpoints.restore(step)
    losses = torch.zeros(recipe.steps, device=worker.hardware.device)
    losses[: len(earlier)] = earlier
    if len(earlier) == recipe.steps:
        yield Progress(1, curve_of(losses, recipe.steps, "training"), None)
    blocks = TrainingBatches(
        videos, recipe, seed, len(earlier), worker_rows(recipe.batch_size, group.rank, group.size)
    )

    torch.manual_seed(hash((seed, len(earlier), group.rank)))
    checkpoint_seconds = float(os.environ.get("RAYGEST_CHECKPOINT_SECONDS", 60))
    saved_at, reported_at, steady_at = time.monotonic(), 0.0, 0.0
    for done, batch in enumerate(
        worker.hardware.upload(steps_of(worker.feed(blocks))), len(earlier) + 1
    ):
        torch.default_generator.manual_seed(
            hash((seed, done, group.rank))
        )  # On a CPU, dropout resumes exactly.
        losses[done - 1] = step(batch, learning_rate(recipe, done - 1))
        now, final, steady_steps = (
            time.monotonic(),
            done == recipe.steps,
            done - len(earlier) - STEADY_AFTER_STEPS,
        )
        steady_at = steady_at if steady_steps > 0 else now
        is_due = final or now - saved_at >= checkpoint_seconds
        if is_due or now - reported_at >= REPORT_SECONDS:
            curve = curve_of(
                losses[:done], recipe.steps, f"training at learning_rate={recipe.learning_rate:g}"
            )
            rate = (
                steady_steps * recipe.batch_size / (time.monotonic() - steady_at)
                if steady_steps > 0
                else None
            )
            yield Progress(done / recipe.steps, curve, rate)
            reported_at = now
        if is_due:
            if group.is_leader:
                checkpoints.save(step, losses[:done], final=final)
            saved_at = time.monotonic()


def curve_of(losses: Tensor, steps: int, what: str) -> Curve:
    """The points that are complete among the losses so far, of `steps` in all."""
    values = losses.cpu().numpy()
    if not np.isfinite(values).all():
        raise RecipeError(f"{what} diverged at step {np.argmin(np.isfinite(values)) + 1}")
    edges = np.unique(np.linspace(0, steps, CURVE_POINTS + 1).astype(int)).tolist()
    return [
        (end, float(values[start:end].mean()))
        for start, end in pairwise(edges)
        if end <= len(values)
    ]

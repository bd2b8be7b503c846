"""The training loop of one network."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.data.blocks import Feed, TrainingBlocks, in_process, steps_of, worker_rows
from raygest.data.plan import LabelledClip
from raygest.engine.checkpoints import Checkpoints
from raygest.engine.hardware import Hardware
from raygest.engine.step import Step, learning_rate
from raygest.engine.team import Team
from raygest.errors import RaygestError

REPORT_SECONDS = 1
CURVE_POINTS = 100

Curve = list[tuple[int, float]]  # The mean loss up to a step, since the point before.


class Diverged(RaygestError):
    pass


@dataclass(frozen=True)
class Worker:
    """Where the engine runs."""

    hardware: Hardware
    team: Team = field(default_factory=Team)
    feed: Feed = in_process


def train(
    network: nn.Module,
    videos: Sequence[LabelledClip],
    recipe: Recipe,
    seed: int,
    checkpoints: Checkpoints,
    worker: Worker,
    report: Callable[[int, Curve], None],
) -> Curve:
    """Trains to the last step, from the newest checkpoint if there is one."""
    team = worker.team
    step = Step(network, recipe, worker.hardware, team)
    earlier = checkpoints.restore(step)
    losses = torch.zeros(recipe.steps, device=worker.hardware.device)
    losses[: len(earlier)] = earlier
    blocks = TrainingBlocks(videos, recipe, seed, len(earlier), worker_rows(recipe.batch_size, team.rank, team.size))

    checkpoint_seconds = float(os.environ.get("RAYGEST_CHECKPOINT_SECONDS", 60))
    saved_at, reported_at = time.monotonic(), 0.0
    for done, batch in enumerate(worker.hardware.upload(steps_of(worker.feed(blocks))), len(earlier) + 1):
        losses[done - 1] = step(batch, learning_rate(recipe, done - 1))
        now, final = time.monotonic(), done == recipe.steps
        is_due = final or now - saved_at >= checkpoint_seconds
        if is_due or now - reported_at >= REPORT_SECONDS:
            report(done, _curve(losses[:done], recipe))
            reported_at = now
        if is_due and team.leads:
            checkpoints.save(step, losses[:done], final=final)
        saved_at = time.monotonic() if is_due else saved_at
    return _curve(losses, recipe)


def _curve(losses: Tensor, recipe: Recipe) -> Curve:
    values = losses.cpu().numpy()
    if not np.isfinite(values).all():
        step = np.argmin(np.isfinite(values)) + 1
        raise Diverged(f"training diverged at step {step}; try a learning_rate below {recipe.learning_rate:g}")
    edges = np.unique(np.linspace(0, recipe.steps, CURVE_POINTS + 1).astype(int)).tolist()
    return [(end, float(values[start:end].mean())) for start, end in pairwise(edges) if end <= len(values)]

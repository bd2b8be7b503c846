"""Trains the models that a run still lacks, each on Ray Train workers under a Tune trial."""

from collections.abc import Sequence

from raygest.runs.folder import require_same_training
from raygest.runs.folds import FoldRun, FoldWatcher, jobs_for, unfinished
from raygest.runs.placing import placement_for
from raygest.runs.study import RunContext
from raygest.text import counted
from raygest.training.fold import train_fold
from raygest.training.version import describe, this_maker


def train_missing(
    context: RunContext, trainings: Sequence[FoldRun], placed_for: Sequence[FoldRun]
) -> None:
    """Finishes all of the trainings.

    They are placed as if all of `placed_for` were to run: with the same threads, a resumed fold
    ends exactly as it would have.
    """
    run = context.run
    display = context.display
    missing = unfinished(trainings, display)
    makers = [run.begun_by, *filter(None, (each.made_by for each in trainings))]
    if missing or run.results() is None:
        require_same_training(run.location, makers)
    others = sorted({describe(maker) for maker in makers} - {describe(this_maker())})
    if others:
        display.note(f"earlier work in this run is by {' and '.join(others)}; --fresh starts anew.")
    if missing:
        _train(context, missing, placed_for)


def _train(context: RunContext, missing: Sequence[FoldRun], placed_for: Sequence[FoldRun]) -> None:
    display = context.display
    display.stage("Starting Ray")
    # Ray takes a second to import, which a finished run is spared.
    from raygest.distributed.cluster import connected
    from raygest.distributed.tune import run_as_trials

    recipes = [fold_run.recipe for fold_run in placed_for]
    with connected({name for each in [*placed_for, *missing] for name in each.recipe.own_classes}):
        placement = placement_for(
            recipes,
            context.dataset.annotated,
            workers=context.study.workers,
            root=context.run.location,
            display=display,
        )
        jobs = jobs_for(missing, display)
        display.say(f"Training {counted(len(jobs), 'model')}, {placement}.")
        watcher = FoldWatcher(missing, jobs, context.recorder, display)
        run_as_trials(
            train_fold,
            jobs,
            placement,
            scratch=context.run.path("ray"),
            watch=watcher,
            say=display.say,
            callbacks=context.study.callbacks,
        )

"""The main job: train a model for each held-out user, score them all, and register one for use."""

from collections.abc import Callable, Mapping, Sequence

from raygest.config import Recipe
from raygest.data.folds import Fold
from raygest.runs.display import Display
from raygest.runs.folder import require_same_training
from raygest.runs.folds import FoldRun, FoldWatcher, jobs_for, placement_for, unfinished
from raygest.runs.results import pool_results, register_models
from raygest.runs.study import RunContext, Study, open_study
from raygest.text import counted
from raygest.training.fold import train_fold
from raygest.training.job import InitialWeights
from raygest.training.version import describe, this_maker

Choices = Mapping[Fold, tuple[Recipe, InitialWeights | None]]
"""The recipe and the initial weights of each fold, and of the one that trains on everyone."""


def louo(study: Study, display: Display) -> None:
    """Runs a leave-one-user-out study, or what an earlier attempt left of it."""
    with open_study(study, display, job=lambda recipe: {"job": "louo"}) as context:
        choice = (context.recipe, context.initial_weights)
        train_and_score(context, dict.fromkeys([*context.folds, context.everyone], choice))


def train_and_score(
    context: RunContext, choices: Choices, other_records: Sequence[Callable[[], None]] = ()
) -> None:
    """Trains what is missing, and pools the results once every fold is there.

    `other_records` write the rest of the job's record in MLflow.
    """
    study = context.study
    run = context.run
    display = context.display
    fold_runs = []
    for repeat in range(study.repeats):
        fold_runs += [FoldRun(run.location, fold, repeat, *choices[fold]) for fold in context.folds]
    final = FoldRun(run.location, context.everyone, 0, *choices[context.everyone])
    trainings = [*fold_runs, final] if study.register else fold_runs

    missing = unfinished(trainings, display)
    makers = [run.begun_by, *filter(None, (each.made_by for each in trainings))]
    if missing or run.results() is None:
        require_same_training(run.location, makers)
    others = sorted({describe(maker) for maker in makers} - {describe(this_maker())})
    if others:
        display.note(f"earlier work in this run is by {' and '.join(others)}; --fresh starts anew.")
    if missing:
        _train(context, missing, fold_runs)

    display.stage("Scoring")
    results = run.results() or pool_results(context, fold_runs)
    display.results(results, run.location)

    display.stage("Writing to MLflow")
    with context.recorder.finishing(None if study.register else display.say):
        for fold_run in trainings:
            fold_run.record(context.recorder)
        for record in other_records:
            record()
        run.record(context.recorder.parent(), results)
        if study.register:
            uri = register_models(
                context, study.register, final=final, fold_runs=fold_runs, results=results
            )
            display.say(f"Model:   {uri}")


def _train(context: RunContext, missing: Sequence[FoldRun], fold_runs: Sequence[FoldRun]) -> None:
    """Runs `train_fold` for each missing fold, on Ray Train workers under a Tune trial."""
    display = context.display
    display.stage("Starting Ray")
    # Ray takes a second to import, which a finished run is spared.
    from raygest.distributed.cluster import connected
    from raygest.distributed.tune import run_as_trials

    with connected():
        # Finished folds count too: with the same threads, a resumed fold ends exactly as it would.
        placement = placement_for(
            [fold_run.recipe for fold_run in fold_runs],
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

"""The main job: train a model for each held-out user, score them all, and register one for use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from raygest.config import Recipe
from raygest.data.folds import Fold, make_folds
from raygest.runs.calibration import Reliabilities, cross_validated
from raygest.runs.display import Display
from raygest.runs.folds import FoldRun
from raygest.runs.results import conclude, pool_results
from raygest.runs.study import RunContext, Study, open_study
from raygest.runs.trials import train_missing
from raygest.training.job import InitialWeights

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
    fold_runs = []
    for repeat in range(study.repeats):
        fold_runs += [FoldRun(run.location, fold, repeat, *choices[fold]) for fold in context.folds]
    final = FoldRun(run.location, context.everyone, 0, *choices[context.everyone])
    train_missing(context, [*fold_runs, final] if study.register else fold_runs, fold_runs)
    context.display.stage("Scoring")
    results = run.results() or pool_results(context, fold_runs, _calibration(fold_runs))

    def scored_on() -> str:
        all_folds = make_folds(context.dataset, study.split)
        return f"{len(context.folds)} of {len(all_folds)} folds by {study.split}"

    conclude(
        context,
        results,
        fold_runs=fold_runs,
        final=final if study.register else None,
        scored_on=scored_on,
        other_records=other_records,
    )


def _calibration(fold_runs: Sequence[FoldRun]) -> dict[str, Any]:
    by_fold: dict[str, list[Reliabilities]] = {}
    for each in fold_runs:
        by_fold.setdefault(each.fold.name, []).append(each.reliabilities(each.fold.test))
    return {"calibration": cross_validated(by_fold)}

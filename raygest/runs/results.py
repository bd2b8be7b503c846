"""What a study leaves once its folds are trained: pooled results and registered models."""

import json
import time
from collections.abc import Sequence
from typing import Any

from raygest.data.folds import make_folds
from raygest.metrics.tables import means_by
from raygest.report.notes import is_selection
from raygest.runs.folds import FoldRun
from raygest.runs.inputs import is_synthetic
from raygest.runs.scoring import summary_of
from raygest.runs.study import RunContext
from raygest.tracking import registry
from raygest.tracking.runs import flatten
from raygest.training.version import describe, this_maker


def pool_results(context: RunContext, fold_runs: Sequence[FoldRun]) -> dict[str, Any]:
    """Scores all folds together, writes the run's results and report, and returns the results."""
    scores = [video for fold_run in fold_runs for video in fold_run.scores]
    makers = [context.run.begun_by, *filter(None, (each.made_by for each in fold_runs))]
    starts = [each.initial_weights for each in fold_runs if each.initial_weights]
    results = {
        "summary": summary_of(scores, [fold_run.recipe for fold_run in fold_runs]),
        "selection_score": any(fold_run.is_selection for fold_run in fold_runs),
        "synthetic": is_synthetic(context.dataset),
        "trained_by": sorted({describe(maker) for maker in makers}),
        "users_unchecked": any(each.provenance.lacks_users for each in starts),
        "data": context.dataset.location,
        "wall_seconds": time.time() - context.started,
        "folds": [fold_run.summary() for fold_run in fold_runs],
        "videos": scores,
    }
    predictions = (table for fold_run in fold_runs for table in fold_run.predictions())
    return context.run.write_results(results, predictions)


def register_models(
    context: RunContext,
    name: str,
    *,
    final: FoldRun,
    fold_runs: Sequence[FoldRun],
    results: dict[str, Any],
) -> str:
    """Registers the final model with the study's scores, and the folds' under NAME-folds.

    Returns the final model's URI.
    """
    registry.catch_up()
    caveats = ""
    if is_selection(results):
        caveats += ", selection score"
    if results["synthetic"]:
        caveats += ", synthetic"
    folder = context.run.location
    for fold_run in fold_runs:
        registry.register(
            f"{name}-folds",
            fold_run.mlflow_run(context.recorder),
            tags={"scored_on": f"fold {fold_run.fold.name}{caveats}", "folder": folder},
            scores=flatten(means_by("mode", fold_run.scores)),
            alias=registry.fold_alias(fold_run.fold.name, fold_run.repeat),
        )
    split = context.study.split
    all_folds = make_folds(context.dataset, split)
    uri = registry.register(
        name,
        final.mlflow_run(context.recorder),
        tags={
            "scored_on": f"{len(context.folds)} of {len(all_folds)} folds by {split}{caveats}",
            "folder": folder,
            "trained_by": describe(final.made_by or this_maker()),
            "recipe": json.dumps(final.recipe.params()),
        },
        scores=flatten(means_by("mode", results["videos"])),
    )
    registry.back_up()
    return uri

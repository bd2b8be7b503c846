"""What a study leaves once its models are trained: results, MLflow runs and registered models."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from raygest import storage
from raygest.inference.model_folder import write_temperatures
from raygest.metrics.tables import means_by
from raygest.report.notes import is_selection
from raygest.runs.calibration import temperatures_in
from raygest.runs.folds import FoldRun
from raygest.runs.inputs import is_synthetic
from raygest.runs.scoring import summary_of
from raygest.runs.study import RunContext
from raygest.tracking import registry
from raygest.tracking.runs import flatten
from raygest.training.version import describe, this_maker


def pool_results(
    context: RunContext, fold_runs: Sequence[FoldRun], others: Mapping[str, Any]
) -> dict[str, Any]:
    """Scores all folds together, writes the run's results and report, and returns the results.

    `others` are the workflow's own entries.
    """
    dataset = context.dataset
    scores = [video for fold_run in fold_runs for video in fold_run.scores]
    makers = [context.run.begun_by, *filter(None, (each.made_by for each in fold_runs))]
    starts = [each.initial_weights for each in fold_runs if each.initial_weights]
    results = {
        "summary": summary_of(scores, [fold_run.recipe for fold_run in fold_runs]),
        **others,
        "selection_score": any(fold_run.is_selection for fold_run in fold_runs),
        "synthetic": is_synthetic(dataset),
        "trained_by": sorted({describe(maker) for maker in makers}),
        "users_unchecked": any(each.provenance.lacks_users for each in starts),
        "users_unknown": not dataset.has_users,
        "model_labelled": [each.name for each in dataset.recordings if each.is_model_labelled],
        "unfamiliar": sorted({name for each in fold_runs for name in each.unfamiliar()}),
        "data": dataset.location,
        "data_notes": dataset.notes,
        "wall_seconds": time.time() - context.started,
        "folds": [fold_run.summary() for fold_run in fold_runs],
        "videos": scores,
    }
    predictions = (table for fold_run in fold_runs for table in fold_run.predictions())
    return context.run.write_results(results, predictions)


def conclude(
    context: RunContext,
    results: dict[str, Any],
    *,
    fold_runs: Sequence[FoldRun],
    final: FoldRun | None,
    scored_on: Callable[[], str],
    other_records: Sequence[Callable[[], None]] = (),
) -> None:
    """Calibrates the final model, shows the results, completes the MLflow record and registers.

    The folds' models are registered under NAME-folds. `scored_on` says what the scores are of, and
    `other_records` write the rest of the job's record.
    """
    display = context.display
    name = context.study.register
    if final:
        write_temperatures(storage.join(final.folder, "model"), temperatures_in(results))
    display.results(results, context.run.location)
    display.stage("Writing to MLflow")
    with context.recorder.finishing(None if name else display.say):
        for fold_run in filter(None, [*fold_runs, final]):
            fold_run.record(context.recorder)
        for record in other_records:
            record()
        context.run.record(context.recorder.parent(), results)
        if name and final:
            uri = _register(context, name, final, fold_runs, results, scored_on())
            display.say(f"Model:   {uri}")


def _register(
    context: RunContext,
    name: str,
    final: FoldRun,
    fold_runs: Sequence[FoldRun],
    results: dict[str, Any],
    scored_on: str,
) -> str:
    """Returns the final model's URI."""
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
    uri = registry.register(
        name,
        final.mlflow_run(context.recorder),
        tags={
            "scored_on": scored_on + caveats,
            "folder": folder,
            "trained_by": describe(final.made_by or this_maker()),
            "recipe": json.dumps(final.recipe.params()),
        },
        scores=flatten(means_by("mode", results["videos"])),
    )
    registry.back_up()
    return uri

"""The main job: train a model for each held-out user, and score them all."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from raygest import storage
from raygest.data.folds import choose_folds, user_folds
from raygest.engine.modes import look_ahead_seconds
from raygest.metrics.tables import means_by, score_sequences
from raygest.tracking.recorder import Recorder
from raygest.workflows.display import Display
from raygest.workflows.folds import Trial, log_scores, train_missing
from raygest.workflows.inputs import Inputs, check_workers, read_inputs, stage_backbone
from raygest.workflows.run_folder import PREDICTIONS, RESULTS, RunFolder, claim


@dataclass(frozen=True)
class Study:
    """What the user asked for."""

    data: str | None = None
    out: str | None = None
    recipe: str | None = None
    settings: Sequence[str] = ()
    folds: Sequence[str] = ()
    repeats: int = 1
    workers: int = 1


def louo(study: Study, display: Display) -> None:
    started = time.time()
    inputs = read_inputs(study.data, study.recipe, study.settings, display)
    recipe = inputs.recipe
    folds = choose_folds(user_folds(inputs.dataset), study.folds)
    check_workers(recipe, study.workers)
    backbone = stage_backbone(recipe)
    protocol = {"folds": [fold.name for fold in folds], "repeats": study.repeats, "workers": study.workers}
    settings = {
        "job": "louo",
        "recipe": recipe.model_dump(),
        **protocol,
        "init_sha256": backbone and PurePath(backbone).stem,
        "data": inputs.hashes(),
    }
    params = {**recipe.model_dump(), **protocol, "synthetic": inputs.synthetic}

    with (
        claim(study.out, inputs.title, settings) as run,
        display.log_to(run.name),
        Recorder(run.key, run.name, params, {"data": inputs.dataset.location, "folder": run.location}) as recorder,
    ):
        trials = [Trial(run, fold, repeat, recipe, backbone) for repeat in range(study.repeats) for fold in folds]
        train_missing(trials, study.workers, recorder, display)
        display.stage("Scoring")
        results = run.results() or pool(run, trials, inputs, started)
        display.results(results, run.location)
        recorder.finish(lambda: record(run, trials, results, recorder))


def pool(run: RunFolder, trials: Sequence[Trial], inputs: Inputs, started: float) -> dict[str, Any]:
    """Writes the results of a run whose trials are all finished."""
    predictions = pa.concat_tables(trial.predictions() for trial in trials)
    storage.write_table(run.path(PREDICTIONS), predictions)
    entries = score_sequences(predictions)
    summary = {
        mode: scores | {"look_ahead_seconds": look_ahead_seconds(mode, inputs.recipe)}
        for mode, scores in means_by("mode", entries).items()
    }
    return run.write_results(
        {
            "summary": summary,
            "synthetic": inputs.synthetic,
            "data": inputs.dataset.location,
            "wall_seconds": time.time() - started,
            "folds": [trial.summary() for trial in trials],
            "videos": entries,
        }
    )


def record(run: RunFolder, trials: Sequence[Trial], results: dict[str, Any], recorder: Recorder) -> None:
    for trial in trials:
        trial.record(recorder)
    parent = recorder.parent()
    if not parent.finished:
        log_scores(parent, results["videos"])
        for name in (RESULTS, PREDICTIONS):
            parent.log_file(run.path(name))
        parent.end()

"""The main job: train a model for each held-out user, score them all, and register one for use."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from raygest.config import Recipe
from raygest.data.folds import Fold, choose_folds, make_folds
from raygest.metrics.tables import means_by
from raygest.runs.display import Display
from raygest.runs.folder import RunFolder, claim
from raygest.runs.folds import FoldRun, train_missing
from raygest.runs.inputs import Inputs, prepare, read_inputs
from raygest.runs.scoring import summary_of
from raygest.tracking import registry
from raygest.tracking.recorder import Recorder
from raygest.tracking.runs import flatten
from raygest.training.job import InitialWeights

EVERYONE = "all-users"


@dataclass(frozen=True)
class Study:
    """What the user asked for."""

    data: str | None = None
    out: str | None = None
    recipe: str | None = None
    settings: Sequence[str] = ()
    split: str = "user"
    folds: Sequence[str] = ()
    repeats: int = 1
    workers: int = 1
    register: str | None = None


@dataclass(frozen=True)
class RunContext:
    """A study whose input is sound, and whose run folder and MLflow run are ours."""

    study: Study
    inputs: Inputs
    folds: list[Fold]
    start: InitialWeights | None
    run: RunFolder
    recorder: Recorder
    display: Display
    started: float

    @cached_property
    def everyone(self) -> Fold:
        return Fold(EVERYONE, tuple(self.inputs.dataset.annotated), ())


def louo(study: Study, display: Display) -> None:
    with open_study(study, display, {"job": "louo"}) as opened:
        choice = opened.inputs.recipe, opened.start
        complete(opened, dict.fromkeys([*opened.folds, opened.everyone], choice))


@contextmanager
def open_study(
    study: Study,
    display: Display,
    job: Mapping[str, Any],
    inputs: Inputs | None = None,
    check: Callable[[Recipe, Sequence[Fold]], None] = lambda recipe, folds: None,
) -> Iterator[RunContext]:
    started = time.time()
    if study.register:
        registry.check_name(study.register)
    inputs = inputs or read_inputs(study.data, study.recipe, study.settings, display)
    folds = choose_folds(make_folds(inputs.dataset, study.split), study.folds)
    start = prepare(inputs.recipe, folds, study.workers)
    check(inputs.recipe, folds)
    protocol = {"split": study.split, "repeats": study.repeats, "workers": study.workers}
    settings = {
        **job,
        "recipe": inputs.recipe.model_dump(),
        **protocol,
        "init_sha256": start and PurePath(start.weights).stem,
        "folds": {fold.name: fold.members() for fold in folds},
        "users_on_both_sides": any(
            {r.user for r in fold.train} & {r.user for r in fold.test} for fold in folds
        ),
        "data": inputs.hashes(),
    }
    params = {**inputs.recipe.params(), **protocol, "synthetic": inputs.synthetic}
    with claim(study.out, inputs.title, settings) as run, display.log_to(run.name):
        tags = {"job": job["job"], "data": inputs.dataset.location, "folder": run.location}
        with Recorder(run.key, run.name, params, tags) as recorder:
            yield RunContext(study, inputs, folds, start, run, recorder, display, started)


def complete(
    opened: RunContext,
    choices: Mapping[Fold, tuple[Recipe, InitialWeights | None]],
    other_records: Sequence[Callable[[], None]] = (),
) -> None:
    """Trains what is missing, with each fold's recipe. Results are pooled only once every fold is there."""
    study, run, recorder, display = opened.study, opened.run, opened.recorder, opened.display
    trials = [
        FoldRun(run.location, fold, n, *choices[fold])
        for n in range(study.repeats)
        for fold in opened.folds
    ]
    final = (
        [FoldRun(run.location, opened.everyone, 0, *choices[opened.everyone])]
        if study.register
        else []
    )
    train_missing(trials + final, study.workers, recorder, display)
    display.stage("Scoring")
    results = run.results() or _pool(opened, trials)
    display.results(results, run.location)
    display.stage("Writing to MLflow")
    with recorder.finishing(None if study.register else display.say):
        for trial in trials + final:
            trial.record(recorder)
        for record in other_records:
            record()
        run.record(recorder.parent(), results)
        if study.register:
            _register(study.register, final[0], trials, results, opened)


def _pool(opened: RunContext, trials: Sequence[FoldRun]) -> dict[str, Any]:
    entries = [entry for trial in trials for entry in trial.entries]
    results = {
        "summary": summary_of(entries, [trial.recipe for trial in trials]),
        "selection_score": any(trial.is_selection for trial in trials),
        "synthetic": opened.inputs.synthetic,
        "data": opened.inputs.dataset.location,
        "wall_seconds": time.time() - opened.started,
        "folds": [trial.summary() for trial in trials],
        "videos": entries,
    }
    return opened.run.write_results(
        results, pa.concat_tables(trial.predictions for trial in trials)
    )


def _register(
    name: str,
    final: FoldRun,
    trials: Sequence[FoldRun],
    results: dict[str, Any],
    opened: RunContext,
) -> None:
    """The final model goes under the name, with the study's estimate, and the folds' under NAME-folds."""
    caveats = (
        ", selection score" * results["selection_score"] + ", synthetic" * results["synthetic"]
    )
    for trial in trials:
        tags = {"scored_on": f"fold {trial.fold.name}{caveats}", "folder": opened.run.location}
        alias, scores = (
            registry.fold_alias(trial.fold.name, trial.repeat),
            flatten(means_by("mode", trial.entries)),
        )
        registry.register(f"{name}-folds", trial.mlflow_run(opened.recorder), tags, scores, alias)
    total = len(make_folds(opened.inputs.dataset, opened.study.split))
    scored_on = f"{len(opened.folds)} of {total} folds by {opened.study.split}{caveats}"
    tags = {
        "scored_on": scored_on,
        "folder": opened.run.location,
        "recipe": json.dumps(final.recipe.params()),
    }
    uri = registry.register(
        name, final.mlflow_run(opened.recorder), tags, flatten(means_by("mode", results["videos"]))
    )
    opened.display.say(f"Model:   {uri}")

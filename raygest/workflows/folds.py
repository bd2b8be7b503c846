"""The folds of a run: training those that are missing, and scoring and recording those that are finished."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.annotations import UNLABELLED
from raygest.data.dataset import Recording
from raygest.data.folds import Fold
from raygest.distributed.cluster import connected
from raygest.distributed.nodes import survey
from raygest.distributed.placement import place
from raygest.distributed.trials import run_folds
from raygest.engine.job import FoldJob
from raygest.engine.fold import Status, finished_fold
from raygest.engine.model import CARD, WEIGHTS
from raygest.metrics.tables import SCHEMA, means_by, score_sequences, split
from raygest.tracking.recorder import Recorder
from raygest.tracking.runs import Run, flatten
from raygest.workflows.display import Display
from raygest.workflows.inputs import fill_store
from raygest.workflows.run_folder import PREDICTIONS, RunFolder


@dataclass(frozen=True, eq=False)
class Trial:
    """One repeat of one fold."""

    run: RunFolder
    fold: Fold
    repeat: int
    recipe: Recipe
    backbone: str | None

    @property
    def subfolder(self) -> str:
        return f"folds/{storage.safe_name(self.fold.name)}-{self.repeat}"

    @property
    def folder(self) -> str:
        return self.run.path(self.subfolder)

    def mlflow_run(self, recorder: Recorder) -> Run:
        params = {"fold": self.fold.name, "repeat": self.repeat, **self.recipe.model_dump()}
        return recorder.child(f"fold {self.fold.name}, repeat {self.repeat}", params)

    def predictions(self) -> pa.Table:
        unscored = storage.read_table(storage.join(self.folder, PREDICTIONS))
        return with_truth(unscored, {recording.name: recording for recording in self.fold.test}, self.repeat)

    def summary(self) -> dict[str, Any]:
        """The trial's entry in `results.json`."""
        record = finished_fold(self.folder) or {}
        facts = {key: record[key] for key in ("hardware", "seconds", "curves")}
        return {"user": self.fold.name, "repeat": self.repeat, "model": f"{self.subfolder}/model", **facts}

    def record(self, recorder: Recorder) -> None:
        """Completes the MLflow run of a finished trial."""
        run = self.mlflow_run(recorder)
        if not run.finished:
            run.log_curves(self.summary()["curves"])
            if self.fold.test:
                log_scores(run, score_sequences(self.predictions()))
            for name in (WEIGHTS, CARD):
                run.log_file(storage.join(self.folder, "model", name), "model")
            run.end()


def train_missing(trials: Sequence[Trial], workers: int, recorder: Recorder, display: Display) -> None:
    missing = {trial.folder: trial for trial in trials if not finished_fold(trial.folder)}
    if len(missing) < len(trials):
        display.say(f"{len(trials) - len(missing)} of {len(trials)} folds were finished earlier.")
    if not missing:
        return

    def watch(status: Status) -> None:
        trial = missing[status.folder]
        display.progress(status.work, status.folder)
        if status.finished:
            recorder.soon(status.folder, partial(trial.record, recorder))
        else:
            recorder.soon(status.folder, lambda: trial.mlflow_run(recorder).log_curves(status.curves))

    display.stage("Starting Ray")
    with connected():
        # All trials count, finished or not: with the same threads, a resumed fold ends exactly as it would have.
        placement = place(survey(), len(trials), workers, trials[0].recipe)
        recordings = {r.sha256: r for trial in missing.values() for r in (*trial.fold.train, *trial.fold.test)}
        clips = fill_store(list(recordings.values()), trials[0].recipe, display)
        jobs = [FoldJob.of(t.fold, t.repeat, t.recipe, clips, t.backbone, t.folder) for t in missing.values()]
        display.say(f"Training {len(jobs)} folds, {placement}.")
        display.stage("Training", sum(job.work for job in jobs))
        run_folds(jobs, placement, trials[0].run.path("ray"), watch)


def with_truth(unscored: pa.Table, recordings: Mapping[str, Recording], repeat: int) -> pa.Table:
    """The rows of labelled frames, with their truth."""
    tables = [SCHEMA.empty_table()]
    for keys, rows in split(unscored, ["video"]):
        recording = recordings[keys["video"]]
        truth = recording.labels_at(rows["frame"].to_numpy(), rows["seconds"].to_numpy())
        added = {
            "user": pa.repeat(recording.user, len(rows)),
            "repeat": pa.repeat(repeat, len(rows)),
            "truth": truth,
        }
        table = pa.table([added[name] if name in added else rows[name] for name in SCHEMA.names], SCHEMA)
        tables.append(table.filter(truth != UNLABELLED))
    return pa.concat_tables(tables)


def log_scores(run: Run, entries: Sequence[dict[str, Any]]) -> None:
    run.log_scores(flatten(means_by("mode", entries)) | flatten(means_by("mode", entries, of="gestures"), "gesture_f1"))

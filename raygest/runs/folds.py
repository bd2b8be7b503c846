"""The trainings of a run: their folders, their jobs, their scores and their MLflow runs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.recording import Recording
from raygest.data.store import StoredVideo, settings_of
from raygest.distributed.placement import Placement
from raygest.distributed.planning import place, step_bytes
from raygest.metrics.tables import VideoScores, score_sequences
from raygest.runs.display import Display
from raygest.runs.folder import PREDICTIONS
from raygest.runs.inputs import fill_store, recordings_of
from raygest.runs.scoring import with_truth
from raygest.tracking.recorder import Recorder
from raygest.tracking.runs import Run
from raygest.training.job import FoldJob, InitialWeights, JobMaker
from raygest.training.status import Status, finished_fold
from raygest.training.version import Maker, maker_of

MOST_FOLDERS_TRIED = 20  # Of those that hold videos, for whether every node sees them.


@dataclass(frozen=True, eq=False)
class FoldRun:
    """One repeat of one fold, below a root folder. A fold with no test gives the final model."""

    root: str
    fold: Fold
    repeat: int
    recipe: Recipe
    initial_weights: InitialWeights | None

    @property
    def subfolder(self) -> str:
        """Its folder, relative to the root."""
        if not self.fold.test:
            return "final"
        return f"folds/{storage.safe_name(self.fold.name)}-{self.repeat}"

    @property
    def folder(self) -> str:
        """Where its checkpoints, model and predictions go."""
        return storage.join(self.root, self.subfolder)

    @property
    def is_selection(self) -> bool:
        """Whether the recipe or the initial weights were chosen on a held-out video or user."""
        inherited = self.initial_weights.provenance if self.initial_weights else Provenance()
        provenance = inherited.with_training((), self.recipe.chosen_on)
        training_users = {recording.user for recording in self.fold.train}
        return any(
            each.is_suturing
            or provenance.was_chosen_on(each, or_its_user=each.user not in training_users)
            for each in self.fold.test
        )

    @property
    def made_by(self) -> Maker | None:
        """What trained it, once it is finished."""
        record = finished_fold(self.folder)
        return record and maker_of(record)

    def job_maker(self, stored: Mapping[str, StoredVideo]) -> JobMaker:
        """What makes the job that its workers are given."""
        return partial(
            FoldJob.of,
            self.fold,
            self.recipe,
            stored,
            folder=self.folder,
            repeat=self.repeat,
            initial_weights=self.initial_weights,
        )

    def mlflow_run(self, recorder: Recorder) -> Run:
        """Its child run in MLflow."""
        name = f"fold {self.fold.name}, repeat {self.repeat}" if self.fold.test else "final model"
        params = {"fold": self.fold.name, "repeat": self.repeat, **self.recipe.params()}
        return recorder.child(name, params)

    def predictions(self) -> Iterator[pa.Table]:
        """Each video's predictions beside the truth, once it is finished."""
        unscored = storage.read_tables(storage.join(self.folder, PREDICTIONS))
        recordings = {recording.name: recording for recording in self.fold.test}
        return with_truth(unscored, recordings, self.repeat)

    @cached_property
    def scores(self) -> list[VideoScores]:
        """The scores of each held-out video in each mode, once it is finished."""
        return score_sequences(self.predictions()) if self.fold.test else []

    def summary(self) -> dict[str, Any]:
        """Its entry in `results.json`."""
        record = finished_fold(self.folder) or {}
        record.pop("format", None)
        model = f"{self.subfolder}/model"
        return {
            "user": self.fold.name,
            "repeat": self.repeat,
            "model": model,
            **record,
            "made_by": maker_of(record),
        }

    def record(self, recorder: Recorder) -> None:
        """Completes its MLflow run, once it is finished."""
        run = self.mlflow_run(recorder)
        if run.finished:
            return
        run.log_curves(self.summary()["curves"])
        run.log_entries(self.scores)
        run.client.set_tag(run.id, "selection_score", self.is_selection)
        run.log_model(storage.join(self.folder, "model"))
        run.end()


class FoldWatcher:
    """Passes the statuses of running folds on to the display and to MLflow."""

    def __init__(
        self,
        fold_runs: Sequence[FoldRun],
        jobs: Mapping[str, JobMaker],
        recorder: Recorder,
        display: Display,
    ) -> None:
        self._fold_runs = {fold_run.folder: fold_run for fold_run in fold_runs}
        self._costs = {folder: make_job().stage_costs() for folder, make_job in jobs.items()}
        self._recorder = recorder
        self._display = display
        self._notes: set[str] = set()
        display.stage("Training", sum(sum(costs.values()) for costs in self._costs.values()))

    def __call__(self, status: Status) -> None:
        """Takes a fold's newest status."""
        fold_run = self._fold_runs[status.folder]
        for note in status.notes:
            if note not in self._notes:
                self._notes.add(note)
                self._display.note(note)
        if not status.shares:  # Its workers have only just started.
            return
        done = status.cost_done(self._costs[status.folder])
        self._display.progress(done, status.folder, resumable=True)
        if status.finished:
            self._recorder.soon(status.folder, partial(fold_run.record, self._recorder))
        else:
            self._recorder.soon(
                status.folder, lambda: fold_run.mlflow_run(self._recorder).log_curves(status.curves)
            )


def unfinished(fold_runs: Sequence[FoldRun], display: Display) -> list[FoldRun]:
    """Those that are still to be trained."""
    missing = []
    for fold_run in fold_runs:
        if finished_fold(fold_run.folder):
            # These are left if its job died at the very end.
            storage.remove(storage.join(fold_run.folder, "checkpoints"))
        else:
            missing.append(fold_run)
    finished = len(fold_runs) - len(missing)
    if finished:
        display.say(f"{finished} of {len(fold_runs)} models were finished earlier.")
    return missing


def jobs_for(fold_runs: Sequence[FoldRun], display: Display) -> dict[str, JobMaker]:
    """Their jobs, by folder. It fills the frame store, once for each way in which they store."""
    jobs: dict[str, JobMaker] = {}
    for settings in sorted({settings_of(fold_run.recipe) for fold_run in fold_runs}):
        alike = [each for each in fold_runs if settings_of(each.recipe) == settings]
        recordings = recordings_of(fold_run.fold for fold_run in alike)
        stored = fill_store(recordings, alike[0].recipe, display)
        jobs |= {fold_run.folder: fold_run.job_maker(stored) for fold_run in alike}
    return jobs


def placement_for(
    recipes: Sequence[Recipe],
    recordings: Iterable[Recording],
    *,
    workers: int,
    root: str,
    display: Display,
) -> Placement:
    """A placement for a Tune trial of each recipe, with room for the largest."""
    from raygest.distributed.nodes import survey  # A finished run does without Ray.

    by_folder = {os.path.dirname(recording.video): recording.video for recording in recordings}
    videos = list(by_folder.values())[:MOST_FOLDERS_TRIED]
    nodes = survey([root, storage.home()], videos, display.say)
    largest = max(recipes, key=lambda recipe: step_bytes(recipe, workers))
    return place(nodes, len(recipes), workers, largest)

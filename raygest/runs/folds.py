"""The trainings of a run: their folders, their jobs, their scores and their MLflow runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raygest import storage
from raygest.config import Recipe
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.recording import Recording
from raygest.data.store import StoredVideo
from raygest.metrics.tables import VideoScores, score_sequences
from raygest.own_code import source_sha256
from raygest.runs.calibration import Reliabilities, reliabilities
from raygest.runs.display import Display
from raygest.runs.filling import fill_store, recordings_of, way_of_storing
from raygest.runs.folder import PREDICTIONS
from raygest.runs.scoring import mostly_unfamiliar, with_truth
from raygest.tracking.recorder import Recorder
from raygest.tracking.runs import Run
from raygest.training.job import FoldJob, InitialWeights, JobMaker
from raygest.training.status import Status, finished_fold
from raygest.training.version import Maker, maker_of


@dataclass(frozen=True, eq=False)
class FoldRun:
    """One repeat of one fold, below a root folder."""

    root: str
    fold: Fold
    repeat: int
    recipe: Recipe
    initial_weights: InitialWeights | None

    @property
    def subfolder(self) -> str:
        """Its folder, relative to the root."""
        if self.fold.is_final:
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
            code_sha256=source_sha256(self.recipe.own_classes),
        )

    def mlflow_run(self, recorder: Recorder) -> Run:
        """Its child run in MLflow."""
        name = (
            "final model" if self.fold.is_final else f"fold {self.fold.name}, repeat {self.repeat}"
        )
        params = {"fold": self.fold.name, "repeat": self.repeat, **self.recipe.params()}
        return recorder.child(name, params)

    def predictions(self, recordings: Sequence[Recording] | None = None) -> Iterator[pa.Table]:
        """The predictions beside the truth, once it is finished: by default, of its test videos."""
        by_name = {
            each.name: each for each in (self.fold.test if recordings is None else recordings)
        }
        if not by_name:
            return iter(())
        unscored = storage.read_tables(storage.join(self.folder, PREDICTIONS), ["probabilities"])
        is_scored = pc.field("mode").isin(self.recipe.modes)
        return with_truth((rows.filter(is_scored) for rows in unscored), by_name, self.repeat)

    @cached_property
    def scores(self) -> list[VideoScores]:
        """The scores of each test video in each mode, once it is finished."""
        return score_sequences(self.predictions())

    def reliabilities(self, recordings: Sequence[Recording]) -> Reliabilities:
        """How well its confidence foretells the labels of some held-out videos."""
        if not recordings:
            return {}
        return reliabilities(
            storage.read_tables(storage.join(self.folder, PREDICTIONS)), recordings
        )

    def unfamiliar(self) -> list[str]:
        """The held-out videos that are mostly unlike its training videos."""
        if not self.fold.held_out:
            return []
        location = storage.join(self.folder, PREDICTIONS)
        return mostly_unfamiliar(storage.read_tables(location, ["probabilities"]))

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
        if status.finished and not fold_run.fold.is_final:  # That one is yet to be calibrated.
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
    alike: dict[str, list[FoldRun]] = {}
    for fold_run in fold_runs:
        way = way_of_storing(fold_run.recipe, fold_run.initial_weights)
        alike.setdefault(way, []).append(fold_run)
    jobs: dict[str, JobMaker] = {}
    for group in alike.values():
        recordings = recordings_of(fold_run.fold for fold_run in group)
        stored = fill_store(recordings, group[0].recipe, group[0].initial_weights, display)
        jobs |= {fold_run.folder: fold_run.job_maker(stored) for fold_run in group}
    return jobs

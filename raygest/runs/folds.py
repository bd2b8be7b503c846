"""The trials of a run: training those that are missing, and recording those that are finished."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.dataset import Recording
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.store import StoredVideo, settings_of
from raygest.distributed.cluster import connected
from raygest.distributed.nodes import survey
from raygest.distributed.placement import Placement, place, step_bytes
from raygest.distributed.tune import run_folds
from raygest.metrics.tables import VideoScores, score_sequences
from raygest.runs.display import Display
from raygest.runs.folder import PREDICTIONS
from raygest.runs.inputs import fill_store
from raygest.runs.scoring import with_truth
from raygest.tracking.recorder import Recorder
from raygest.tracking.runs import Run
from raygest.training.fold import Status, finished_fold
from raygest.training.job import FoldJob, InitialWeights

MOST_FOLDERS_TRIED = 20  # Of those that hold videos, for whether every node sees them.


@dataclass(frozen=True, eq=False)
class FoldRun:
    """One repeat of one fold. A fold that holds nothing out gives the final model."""

    root: str
    fold: Fold
    repeat: int
    recipe: Recipe
    start: InitialWeights | None

    @property
    def subfolder(self) -> str:
        return (
            f"folds/{storage.safe_name(self.fold.name)}-{self.repeat}"
            if self.fold.test
            else "final"
        )

    @property
    def folder(self) -> str:
        return storage.join(self.root, self.subfolder)

    @property
    def is_selection(self) -> bool:
        """Whether a search saw a held-out video, for this recipe or for the model that it starts from."""
        provenance = (self.start.provenance if self.start else Provenance()).with_training(
            (), self.recipe.chosen_on
        )
        return any(map(provenance.was_chosen_on, self.fold.test))

    def job(self, clips: Mapping[str, StoredVideo]) -> FoldJob:
        return FoldJob.of(self.fold, self.repeat, self.recipe, clips, self.start, self.folder)

    def mlflow_run(self, recorder: Recorder) -> Run:
        name = f"fold {self.fold.name}, repeat {self.repeat}" if self.fold.test else "final model"
        return recorder.child(
            name, {"fold": self.fold.name, "repeat": self.repeat, **self.recipe.params()}
        )

    @cached_property
    def predictions(self) -> pa.Table:
        unscored = storage.read_table(storage.join(self.folder, PREDICTIONS))
        return with_truth(
            unscored, {recording.name: recording for recording in self.fold.test}, self.repeat
        )

    @cached_property
    def entries(self) -> list[VideoScores]:
        return score_sequences(self.predictions) if self.fold.test else []

    def summary(self) -> dict[str, Any]:
        """The trial's entry in `results.json`."""
        facts = {
            key: value
            for key, value in (finished_fold(self.folder) or {}).items()
            if key != "format"
        }
        return {
            "user": self.fold.name,
            "repeat": self.repeat,
            "model": f"{self.subfolder}/model",
            **facts,
        }

    def record(self, recorder: Recorder) -> None:
        """Completes the MLflow run of a finished trial."""
        run = self.mlflow_run(recorder)
        if not run.finished:
            run.log_curves(self.summary()["curves"])
            run.log_entries(self.entries)
            run.log_model(storage.join(self.folder, "model"))
            run.end()


def train_missing(
    trials: Sequence[FoldRun], workers: int, recorder: Recorder, display: Display
) -> None:
    missing = {trial.folder: trial for trial in trials if not finished_fold(trial.folder)}
    for trial in trials:
        if trial.folder not in missing:
            storage.remove(
                storage.join(trial.folder, "checkpoints")
            )  # Left if its job died at the very end.
    if len(missing) < len(trials):
        display.say(f"{len(trials) - len(missing)} of {len(trials)} models were finished earlier.")
    if not missing:
        return

    def watch(status: Status) -> None:
        if status.waiting:
            return display.say(
                f"Fold {missing[status.folder].fold.name} is waiting for CPUs or GPUs to come free."
            )
        trial, cost = missing[status.folder], costs[status.folder]
        display.progress(
            sum(cost[stage] * share for stage, share in status.shares.items()),
            status.folder,
            resumable=True,
        )
        if status.finished:
            recorder.soon(status.folder, partial(trial.record, recorder))
        else:
            recorder.soon(
                status.folder, lambda: trial.mlflow_run(recorder).log_curves(status.curves)
            )

    display.stage("Starting Ray")
    with connected():
        # All folds count, finished or not: with the same threads, a resumed fold ends exactly as it would have.
        recipes, fold = [trial.recipe for trial in trials if trial.fold.test], trials[0].fold
        placement = placement_for(
            recipes, (*fold.train, *fold.test), workers, trials[0].root, display
        )
        jobs = []
        for settings in sorted({settings_of(trial.recipe) for trial in missing.values()}):
            alike = [trial for trial in missing.values() if settings_of(trial.recipe) == settings]
            clips = fill_store(
                (r for trial in alike for r in (*trial.fold.train, *trial.fold.test)),
                alike[0].recipe,
                display,
            )
            jobs += [trial.job(clips) for trial in alike]
        costs = {job.folder: job.stage_costs() for job in jobs}
        display.say(f"Training {len(jobs)} model{'s' * (len(jobs) > 1)}, {placement}.")
        display.stage("Training", sum(sum(cost.values()) for cost in costs.values()))
        run_folds(jobs, placement, storage.join(trials[0].root, "ray"), watch)


def placement_for(
    recipes: Sequence[Recipe],
    recordings: Iterable[Recording],
    workers: int,
    root: str,
    display: Display,
) -> Placement:
    """For a trial of each recipe, with room for the largest."""
    by_folder = {os.path.dirname(recording.video): recording.video for recording in recordings}
    nodes = survey(
        [root, storage.home()], list(by_folder.values())[:MOST_FOLDERS_TRIED], display.say
    )
    return place(
        nodes, len(recipes), workers, max(recipes, key=lambda recipe: step_bytes(recipe, workers))
    )

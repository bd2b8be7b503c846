"""Scores one candidate of a search on inner folds. This runs inside a Tune trial."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from raygest import storage
from raygest.config import Recipe
from raygest.data.folds import Fold, make_folds
from raygest.data.provenance import Provenance
from raygest.data.store import StoredVideo, settings_of
from raygest.distributed.placement import Placement
from raygest.distributed.search import as_trainable, ensure_ray
from raygest.distributed.train import fit_fold
from raygest.errors import InputError, RecipeError
from raygest.metrics.tables import VideoScores, means_by
from raygest.runs.display import Display
from raygest.runs.folds import FoldRun, placement_for
from raygest.runs.inputs import fill_store, prepare, read_inputs, require_runnable
from raygest.storage.tensors import read_tensors
from raygest.tracking.runs import flatten
from raygest.training.fold import finished_fold
from raygest.training.job import InitialWeights

DECODING_TASKS = 2


@dataclass(frozen=True)
class CandidateScorer:
    """Everything but the candidate."""

    recipe: Recipe
    starts: Mapping[
        str, InitialWeights | None
    ]  # By `init`. The driver fetches them, as a trial's node may be unable to.
    clips: Mapping[str, StoredVideo]  # As the recipe stores them.
    placement: Placement
    folder: str

    def scores(
        self, folds: Sequence[Fold], settings: Mapping[str, Any]
    ) -> Iterator[dict[str, float]]:
        """The mean scores so far, after each fold. What an earlier attempt finished is only read."""
        with _losing():
            recipe = self.recipe.updated(settings, "the candidate")
        workers, clips = self.placement.workers, self.clips
        start = (
            self.starts[recipe.init]
            if recipe.init in self.starts
            else prepare(recipe, folds, workers)
        )
        backbone, provenance = (
            (read_tensors(start.weights), start.provenance) if start else (None, Provenance())
        )
        with _losing():
            require_runnable(recipe, folds, workers, backbone, provenance)
        if settings_of(recipe) != settings_of(self.recipe):
            clips = fill_store(
                (r for fold in folds for r in (*fold.train, *fold.test)),
                recipe,
                Display(),
                DECODING_TASKS,
            )
        identity = [
            recipe.model_dump(),
            start and start.weights,
            [[r.hashes() for r in (*f.train, *f.test)] for f in folds],
        ]
        root = storage.join(
            self.folder, hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        )
        entries: list[VideoScores] = []
        for fold in folds:
            trial = FoldRun(root, fold, 0, recipe, start)
            self._fit(trial, clips)
            entries += trial.entries
            yield flatten(means_by("mode", entries))

    def _fit(self, trial: FoldRun, clips: Mapping[str, StoredVideo]) -> None:
        verdict = storage.join(trial.folder, "failed.txt")
        if storage.is_file(verdict):
            raise RecipeError(storage.read_text(verdict))
        try:
            if not finished_fold(trial.folder):
                fit_fold(trial.job(clips), self.placement)
        except RecipeError as error:
            storage.write_bytes(verdict, str(error).encode())
            raise
        finally:
            for large in ("model", "outputs.safetensors"):
                storage.remove(storage.join(trial.folder, large))


@contextmanager
def _losing() -> Iterator[None]:
    """For checks of the candidate itself. A file or a server that fails must not decide a search."""
    try:
        yield
    except InputError as error:
        raise RecipeError(str(error)) from None


def trainable(
    data: str, recipe: str = "fast", *, split: str | int = 3, workers: int = 1, at_once: int = 4
) -> Any:
    """A Ray Tune trainable, whose config holds recipe keys.

    It trains on each fold of the split in turn, and after each reports the mean scores so far, such as
    `window/accuracy`. Those are selection scores. `at_once` is how many trials should share the cluster.
    """
    inputs = read_inputs(data, recipe, (), Display())
    folds, folder = (
        make_folds(inputs.dataset, str(split)),
        storage.join(storage.home(), "candidates"),
    )
    starts, recordings = (
        {inputs.recipe.init: prepare(inputs.recipe, folds, workers)},
        inputs.dataset.annotated,
    )
    ensure_ray()
    placement = placement_for([inputs.recipe] * at_once, recordings, workers, folder, Display())
    scorer = CandidateScorer(
        inputs.recipe, starts, fill_store(recordings, inputs.recipe, Display()), placement, folder
    )
    return as_trainable(partial(scorer.scores, folds))

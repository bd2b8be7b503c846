"""Scores one candidate of a search on inner folds. This runs inside a Tune trial."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from raygest import storage
from raygest.config import Recipe, without_later_keys
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.store import StoredVideo
from raygest.distributed.placement import Placement
from raygest.distributed.train import run_on_workers
from raygest.distributed.tune import fold_works
from raygest.errors import InputError, RecipeError
from raygest.metrics.tables import VideoScores, means_by
from raygest.own_code import source_sha256
from raygest.runs.display import Display
from raygest.runs.filling import fill_store, recordings_of, way_of_storing
from raygest.runs.folds import FoldRun
from raygest.runs.growth import VERDICT
from raygest.runs.inputs import prepare, require_runnable, weights_key
from raygest.space import require_searchable
from raygest.storage.tensors import read_tensors
from raygest.tracking.runs import flatten
from raygest.training.fold import train_fold
from raygest.training.job import InitialWeights
from raygest.training.status import finished_fold

DECODING_TASKS = 2


@dataclass(frozen=True, kw_only=True)
class CandidateScorer:
    """Trains and scores candidates, each of which changes some keys of one recipe."""

    recipe: Recipe
    initial_weights: Mapping[str, InitialWeights | None]
    """By `weights_key`. The driver fetches them, as a trial's node may be unable to."""
    stored: Mapping[str, StoredVideo]
    """The videos as the unchanged recipe stores them."""
    placement: Placement
    folder: str

    def scores(
        self, folds: Sequence[Fold], settings: Mapping[str, Any]
    ) -> Iterator[dict[str, float]]:
        """The mean scores so far, after each fold. What an earlier attempt finished is reused."""
        with _blaming_the_candidate():
            recipe = self.recipe.updated(settings, "the candidate")
            for key in settings:
                if getattr(recipe, key) != getattr(self.recipe, key):
                    require_searchable(key, "the candidate")
        initial_weights = self._checked_weights(recipe, folds)
        stored = self.stored
        unchanged = way_of_storing(self.recipe, self.initial_weights.get(weights_key(self.recipe)))
        if way_of_storing(recipe, initial_weights) != unchanged:
            recordings = recordings_of(folds)
            stored = fill_store(recordings, recipe, initial_weights, Display(), DECODING_TASKS)
        root = storage.join(self.folder, _folder_name(recipe, initial_weights, folds))
        scores: list[VideoScores] = []
        for fold in folds:
            fold_run = FoldRun(root, fold, 0, recipe, initial_weights)
            self._train(fold_run, stored)
            scores += fold_run.scores
            yield flatten(means_by("mode", scores))

    def _checked_weights(self, recipe: Recipe, folds: Sequence[Fold]) -> InitialWeights | None:
        """The candidate's initial weights, once it is known that it can run with them."""
        workers = self.placement.workers
        if weights_key(recipe) in self.initial_weights:
            weights = self.initial_weights[weights_key(recipe)]
        else:
            weights = prepare(recipe, folds, workers)
        backbone = read_tensors(weights.location) if weights else None
        provenance = weights.provenance if weights else Provenance()
        with _blaming_the_candidate():
            require_runnable(recipe, folds, workers, backbone, provenance)
        return weights

    def _train(self, fold_run: FoldRun, stored: Mapping[str, StoredVideo]) -> None:
        verdict = storage.join(fold_run.folder, VERDICT)
        if storage.is_file(verdict):
            raise RecipeError(storage.read_text(verdict))
        try:
            if not finished_fold(fold_run.folder):
                (work,) = fold_works(train_fold, {fold_run.folder: fold_run.job_maker(stored)})
                run_on_workers(work, self.placement)
        except RecipeError as error:
            storage.write_bytes(verdict, str(error).encode())
            raise
        finally:
            for large in ("model", "outputs.safetensors"):
                storage.remove(storage.join(fold_run.folder, large))


def _folder_name(recipe: Recipe, weights: InitialWeights | None, folds: Sequence[Fold]) -> str:
    """A hash of all that decides a candidate's scores."""
    data = [[recording.hashes() for recording in (*fold.train, *fold.test)] for fold in folds]
    identity = [
        without_later_keys(recipe.model_dump()),
        weights.location if weights else None,
        data,
    ]
    if recipe.own_classes:
        identity.append(source_sha256(recipe.own_classes))
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


@contextmanager
def _blaming_the_candidate() -> Iterator[None]:
    """For checks of the candidate alone. A file or a server that fails must not decide a search."""
    try:
        yield
    except InputError as error:
        raise RecipeError(str(error)) from None

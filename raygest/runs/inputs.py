"""What a training job starts from: checked data, a recipe, initial weights and decoded frames."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.config import Recipe, load_recipe, recipe_name
from raygest.data import synthetic
from raygest.data.dataset import Dataset, Recording, read_dataset
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.store import StoredVideo, ensure_stored, frame_store
from raygest.distributed.data import map_videos
from raygest.errors import InputError, RaygestError, require_extra
from raygest.models.weights import Weights, backbone_of, new_network, read_backbone
from raygest.runs.display import Display
from raygest.runs.models import is_model, load
from raygest.storage.tensors import checksum, write_tensors
from raygest.training.job import InitialWeights

ABANDONED_SECONDS = 3600  # A file that is being written keeps changing.


@dataclass(frozen=True)
class Inputs:
    title: str
    recipe: Recipe
    dataset: Dataset

    @property
    def synthetic(self) -> bool:
        return is_synthetic(self.dataset)

    def hashes(self) -> dict[str, Any]:
        return {r.name: {"user": r.user, **r.hashes()} for r in self.dataset.annotated}


def read_inputs(
    data: str | None, given_recipe: str | None, settings: Sequence[str], display: Display
) -> Inputs:
    """With no DATA, the environment names it. Failing that, videos are generated."""
    data = data or os.environ.get("RAYGEST_DATA")
    name = recipe_name(given_recipe, data)
    recipe = load_recipe(name, settings)
    display.stage("Checking the data")
    storage.require_reachable(storage.home())
    dataset = read_dataset(data or synthetic.generate(_generated_folder()), recipe.camera)
    dataset.require_sound()
    for note in dataset.notes:
        display.say(f"Note: {note}")
    return Inputs(PurePath(name).stem, recipe, dataset)


def is_synthetic(dataset: Dataset) -> bool:
    return dataset.location.startswith(_generated_folder())


def _generated_folder() -> str:
    return storage.join(storage.home(), f"synthetic-{synthetic.VERSION}")


def prepare(recipe: Recipe, folds: Sequence[Fold], workers: int) -> InitialWeights | None:
    """Checks that the recipe can run on the folds, and puts its initial weights where every node can read them."""
    backbone, provenance = None, Provenance()
    if recipe.init not in ("random", "imagenet") and is_model(recipe.init):
        model = load(recipe.init)
        backbone, provenance = backbone_of(model.network.state_dict()), model.provenance
    elif recipe.init != "random":
        backbone = read_backbone(recipe.init)
    require_runnable(recipe, folds, workers, backbone, provenance)
    if backbone is None:
        return None
    location = storage.join(storage.home(), "weights", f"{checksum(backbone)}.safetensors")
    write_tensors(location, backbone)
    return InitialWeights(location, provenance)


def require_runnable(
    recipe: Recipe,
    folds: Sequence[Fold],
    workers: int,
    backbone: Weights | None,
    provenance: Provenance,
) -> None:
    """Reads no file, so whatever it finds is the recipe's fault."""
    if recipe.batch_size < 2 * workers:
        raise InputError(
            f"--workers {workers} needs a batch_size of {2 * workers} or more, not {recipe.batch_size}"
        )
    if "tcn_rl" in recipe.modes:
        require_extra("rl", "sb3_contrib", "the mode tcn_rl")
    for fold in folds:
        if seen := [recording.name for recording in fold.test if provenance.trained_on(recording)]:
            raise InputError(
                f"init={recipe.init}: the model trained on {seen[0]}, which fold {fold.name} holds out"
            )
    if backbone is not None:
        new_network(recipe.stages()[0], 1, backbone)


def fill_store(
    recordings: Iterable[Recording], recipe: Recipe, display: Display, tasks: int | None = None
) -> dict[str, StoredVideo]:
    """The clip of each recording, by the hash of its video. Only those that the store lacks are decoded."""
    longest_first = sorted(
        {r.sha256: r for r in recordings}.values(), key=lambda recording: -recording.frames
    )
    display.stage("Filling the frame store", sum(recording.frames for recording in longest_first))
    storage.remove_partial(frame_store(), ABANDONED_SECONDS)
    clips, decoded = {}, 0
    for recording, outcome in map_videos(
        partial(ensure_stored, frame_store(), recipe), longest_first, tasks=tasks
    ):
        if isinstance(outcome, RaygestError):
            raise outcome
        clips[recording.sha256], is_new = outcome
        decoded += is_new
        display.progress(recording.frames, recording.name)
    display.say(f"Decoded {decoded} videos; {len(clips) - decoded} were in the frame store.")
    return clips

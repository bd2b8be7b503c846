"""What a training job starts from: checked data, a recipe, initial weights and decoded frames."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.config import Recipe, load_recipe
from raygest.data import synthetic
from raygest.data.dataset import Dataset, Recording, read_dataset
from raygest.data.store import Clip, ensure_clip
from raygest.distributed.streams import map_unordered
from raygest.engine.tensorfile import checksum, write_tensors
from raygest.errors import InputError, RaygestError
from raygest.models.weights import new_network, read_backbone
from raygest.workflows.display import Display


@dataclass(frozen=True)
class Inputs:
    title: str
    recipe: Recipe
    dataset: Dataset
    synthetic: bool

    def hashes(self) -> dict[str, Any]:
        return {r.name: {"user": r.user, **r.hashes()} for r in self.dataset.annotated}


def read_inputs(data: str | None, recipe_name: str | None, settings: Sequence[str], display: Display) -> Inputs:
    """With no DATA, the environment names it. Failing that, videos are generated."""
    data = data or os.environ.get("RAYGEST_DATA")
    recipe_name = recipe_name or os.environ.get("RAYGEST_RECIPE") or ("fast" if data else "demo")
    recipe = load_recipe(recipe_name, settings)
    display.stage("Checking the data")
    generated = storage.join(storage.home(), f"synthetic-{synthetic.VERSION}")
    dataset = read_dataset(data or synthetic.generate(generated), recipe.camera)
    dataset.require_sound()
    for note in dataset.notes:
        display.say(f"Note: {note}")
    return Inputs(PurePath(recipe_name).stem, recipe, dataset, dataset.location.startswith(generated))


def check_workers(recipe: Recipe, workers: int) -> None:
    if recipe.batch_size < 2 * workers:
        raise InputError(f"--workers {workers} needs a batch_size of {2 * workers} or more, not {recipe.batch_size}")


def stage_backbone(recipe: Recipe) -> str | None:
    """Checks the initial weights against the network, and puts them where every node can read them."""
    backbone = read_backbone(recipe.init)
    if backbone is None:
        return None
    new_network(recipe, 1, backbone)
    location = storage.join(storage.home(), "weights", f"{checksum(backbone)}.safetensors")
    write_tensors(location, backbone)
    return location


def fill_store(recordings: Sequence[Recording], recipe: Recipe, display: Display) -> dict[str, Clip]:
    """The clip of each recording, by the hash of its video. Only those that the store lacks are decoded."""
    display.stage("Filling the frame store", sum(recording.frames for recording in recordings))
    longest_first = sorted(recordings, key=lambda recording: -recording.frames)
    clips, decoded = {}, 0
    for recording, outcome in map_unordered(partial(ensure_clip, frame_store(), recipe), longest_first):
        if isinstance(outcome, RaygestError):
            raise outcome
        clips[recording.sha256], is_new = outcome
        decoded += is_new
        display.progress(recording.frames, recording.name)
    display.say(f"Decoded {decoded} videos; {len(clips) - decoded} were in the frame store.")
    return clips


def frame_store() -> str:
    return storage.join(storage.home(), "frames")

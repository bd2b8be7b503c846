"""Says what DATA holds, and what is wrong with it, without training."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from raygest.config import Recipe, load_recipe, recipe_for_network, recipe_names
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.features import FeatureUse
from raygest.data.store_upkeep import require_room, store_bytes
from raygest.data.training_split import training_split
from raygest.device.choice import is_cpu_only
from raygest.distributed.environment import has_cluster
from raygest.errors import InputError

REFUSED = "would be refused"  # In a note on what stops only some jobs.


def check_data(data: str, recipe_keys: Mapping[str, Any]) -> tuple[Dataset, Recipe]:
    """DATA as a job with these recipe keys would read it, and that job's recipe."""
    recipe = _recipe_with(recipe_keys)
    _check_names(recipe)
    if recipe.own_classes:
        _rehearse(recipe)
    dataset = read_dataset(data, recipe.camera, recipe.decoder, features=FeatureUse.of(recipe))
    if dataset.has_only_features:
        recipe = recipe.updated({"network": "features", "ensemble": ""})
    if not dataset.has_users:
        dataset.notes.append(f"{dataset.location}: no user is given, so each video stands for one")
    if any(recording.split for recording in dataset.annotated):
        try:
            sides = training_split(dataset, "", (), dataset.notes.append).members()
            counts = ", ".join(f"{len(names)} {side}" for side, names in sides.items())
            dataset.notes.append(f"`raygest train` would split the videos into {counts}")
        except InputError as error:  # Cross-validation does not read that column.
            dataset.notes.append(f"`raygest train` {REFUSED}: {error}")
    try:
        require_room(dataset.annotated, recipe)
    except InputError as error:  # The job may well run on another machine.
        dataset.notes.append(f"a job on this machine {REFUSED}: {error}")
    return dataset, recipe


def describe(dataset: Dataset, recipe: Recipe) -> dict[str, Any]:
    """The output of `check --json`."""
    rows: list[dict[str, Any]] = [
        {
            "video": recording.name,
            "user": recording.user if recording.has_user else "",
            "frames": recording.frames,
            "labelled_frames": recording.labelled_frames,
            "segments": len(recording.annotation.segments),
        }
        for recording in dataset.recordings
        if recording.annotation
    ]
    return {
        "videos": len(rows),
        "segments": sum(row["segments"] for row in rows),
        "labelled_frames": sum(row["labelled_frames"] for row in rows),
        "users": dataset.users if dataset.has_users else [],
        "gestures": dataset.gestures,
        "feature_channels": next(
            (each.features.channels for each in dataset.recordings if each.features), 0
        ),
        "store_bytes": store_bytes(dataset.annotated, recipe),
        "problems": dataset.problems,
        "notes": dataset.notes,
        "recordings": rows,
    }


def _recipe_with(keys: Mapping[str, Any]) -> Recipe:
    """The default recipe with these keys. NVIDIA's tool shows a GPU without importing torch."""
    if "network" in keys:
        return load_recipe(recipe_for_network(keys["network"])).updated(keys, "--set")
    if is_cpu_only() or not (has_cluster() or shutil.which("nvidia-smi")):
        with suppress(InputError):
            light = load_recipe("light").updated(keys)
            _check_names(light)
            return light
    return load_recipe("fast").updated(keys, "--set")


def _check_names(recipe: Recipe) -> None:
    """Looks up the network and the modes. The tables need torch, so shipped choices are spared."""
    shipped = [_routes_of(load_recipe(name)) for name in recipe_names()]
    if _routes_of(recipe) not in shipped:
        from raygest.decoding.modes import require_known

        require_known(recipe, "recipe")


def _rehearse(recipe: Recipe) -> None:
    from raygest.models.rehearsal import rehearse_network, rehearse_temporal  # They need torch.

    if recipe.network in recipe.own_classes:
        rehearse_network(recipe, workers=1)
    if recipe.temporal in recipe.own_classes:
        rehearse_temporal(recipe)


def _routes_of(recipe: Recipe) -> tuple[object, ...]:
    return recipe.network, recipe.modes, recipe.temporal, recipe.fps, recipe.snippet_fps

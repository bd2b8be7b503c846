"""Says what DATA holds, and what is wrong with it, without training."""

from collections.abc import Mapping
from typing import Any

from raygest.config import Recipe, load_recipe, recipe_names
from raygest.data.dataset import Dataset, read_dataset


def check_data(data: str, recipe_keys: Mapping[str, Any]) -> Dataset:
    """DATA as a job with these recipe keys would read it."""
    _check_names(recipe_keys)
    return read_dataset(data, recipe_keys.get("camera", Recipe().camera))


def describe(dataset: Dataset) -> dict[str, Any]:
    """The output of `check --json`."""
    rows: list[dict[str, Any]] = [
        {
            "video": recording.name,
            "user": recording.user,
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
        "users": dataset.users,
        "gestures": dataset.gestures,
        "problems": dataset.problems,
        "notes": dataset.notes,
        "recordings": rows,
    }


def _check_names(recipe_keys: Mapping[str, Any]) -> None:
    """Looks up the network and the modes. The tables need torch, so shipped choices are spared."""
    recipe = Recipe().model_copy(update=recipe_keys)
    shipped = [load_recipe(name) for name in recipe_names()]
    if all((recipe.network, recipe.modes) != (each.network, each.modes) for each in shipped):
        from raygest.decoding.modes import require_names

        require_names(recipe, "recipe")

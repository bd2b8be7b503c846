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
    shipped = [_routes_of(load_recipe(name)) for name in recipe_names()]
    if _routes_of(recipe) in shipped:
        return
    from raygest.decoding.modes import require_known, require_names

    is_whole_recipe = len(recipe_keys) == len(Recipe.model_fields)
    if is_whole_recipe:
        require_known(recipe, "recipe")
    else:
        require_names(recipe, "recipe")


def _routes_of(recipe: Recipe) -> tuple[object, ...]:
    return recipe.network, recipe.modes, recipe.temporal, recipe.fps, recipe.snippet_fps

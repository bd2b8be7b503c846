"""Where a job's trials and actors run."""

import os
from collections.abc import Iterable, Sequence

from raygest import storage
from raygest.config import Recipe
from raygest.data.recording import Recording
from raygest.distributed.placement import Placement
from raygest.distributed.planning import place, step_bytes
from raygest.runs.display import Display

MOST_FOLDERS_TRIED = 20  # Of those that hold videos, for whether every node sees them.


def placement_for(
    recipes: Sequence[Recipe],
    recordings: Iterable[Recording],
    *,
    workers: int,
    root: str,
    display: Display,
) -> Placement:
    """A placement for a Tune trial of each recipe, with room for the largest."""
    from raygest.distributed import nodes  # A finished run does without Ray.

    by_folder = {}
    for recording in recordings:
        by_folder[os.path.dirname(recording.video)] = recording.video
        if recording.features:
            by_folder[os.path.dirname(recording.features.location)] = recording.features.location
    files = list(by_folder.values())[:MOST_FOLDERS_TRIED]
    surveyed = nodes.survey([root, storage.home()], files, display.say)
    own_classes = sorted({name for recipe in recipes for name in recipe.own_classes})
    if own_classes:
        nodes.require_same_code(own_classes)
    largest = max(recipes, key=lambda recipe: step_bytes(recipe, workers))
    return place(surveyed, len(recipes), workers, largest)


def actors_for(
    recipe: Recipe, recordings: Sequence[Recording], *, root: str, display: Display
) -> Placement:
    """A placement for actors that run a recipe's frame network over the recordings."""
    # Predicting takes about as much memory as a training step on four snippets.
    as_large = recipe.model_copy(update={"batch_size": 4})
    return placement_for(
        [as_large] * len(recordings), recordings, workers=1, root=root, display=display
    )

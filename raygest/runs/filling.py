"""Fills the frame store with what a recipe needs of some recordings."""

from collections.abc import Iterable, Sequence
from functools import partial

from raygest import storage
from raygest.config import Recipe
from raygest.data.folds import Fold
from raygest.data.recording import Recording
from raygest.data.store import StoredVideo, frame_store, settings_of, stored_from, stored_row
from raygest.data.store_upkeep import require_room
from raygest.errors import RaygestError
from raygest.runs.display import Display
from raygest.runs.placing import actors_for
from raygest.training.frozen import FrozenNetwork
from raygest.training.job import InitialWeights

ABANDONED_SECONDS = 3600  # A file that is being written keeps changing.


def recordings_of(folds: Iterable[Fold]) -> list[Recording]:
    """Each recording that any of the folds trains on or holds out, once."""
    by_hash: dict[str, Recording] = {}
    for fold in folds:
        by_hash |= {recording.sha256: recording for recording in fold.train + fold.held_out}
    return list(by_hash.values())


def way_of_storing(recipe: Recipe, weights: InitialWeights | None) -> str:
    """A text that is the same for recipes that can share their stored videos."""
    if not recipe.reads_video:
        return f"{recipe.fps} fps"
    if recipe.frozen and weights:
        return f"{settings_of(recipe)} {FrozenNetwork(recipe, weights.location).name}"
    return settings_of(recipe)


def fill_store(
    recordings: Sequence[Recording],
    recipe: Recipe,
    weights: InitialWeights | None,
    display: Display,
    tasks: int | None = None,
) -> dict[str, StoredVideo]:
    """The stored video of each recording, by its hash. Only those that are missing are decoded.

    A frozen network runs on a pool of actors, unless it is to use so many `tasks`.
    """
    from raygest.distributed.data import map_videos  # A finished run does without Ray.

    if not recipe.reads_video:
        files = {each.sha256: each.features for each in recordings if each.features}
        return {key: StoredVideo.of_file(file, recipe.fps) for key, file in files.items()}
    longest_first = sorted(recordings, key=lambda recording: -recording.frames)
    storage.remove_partial(frame_store(), ABANDONED_SECONDS)
    require_room(recordings, recipe)
    encoder = None
    actors = None
    if recipe.frozen and weights:
        if not tasks:
            actors = actors_for(recipe, recordings, root=storage.home(), display=display)
        encoder = FrozenNetwork(recipe, weights.location, threads=actors.cpus if actors else 1)
    display.stage("Filling the frame store", sum(recording.frames for recording in recordings))
    store_one = partial(stored_row, frame_store(), recipe, encoder=encoder)
    stored = {}
    decoded = 0
    for recording, outcome in map_videos(store_one, longest_first, tasks=tasks, actors=actors):
        if isinstance(outcome, RaygestError):
            raise outcome
        stored[recording.sha256] = stored_from(outcome, frame_store(), recording)
        if outcome["was_decoded"]:
            decoded += 1
        display.progress(recording.frames, recording.name)
    display.say(f"Decoded {decoded} videos; {len(stored) - decoded} were in the frame store.")
    return stored

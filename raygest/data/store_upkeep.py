"""The frame store as a whole: the room that it needs, the jobs that use it, and clearing it."""

import math
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from raygest import storage
from raygest.config import Recipe
from raygest.data import inspection
from raygest.data.cache import STORED_FILE, cache_folder
from raygest.data.framing import MAX_ASPECT
from raygest.data.recording import Recording
from raygest.data.store import file_name, frame_store
from raygest.errors import InputError
from raygest.text import size

BYTES_BESIDE_A_PICTURE = 45
FEATURE_BYTES = 4096  # Of a frame. Few frozen networks have more features.
JOBS = ".jobs"  # In the store, with a locked folder for each job that uses it.


def store_bytes(recordings: Iterable[Recording], recipe: Recipe) -> int:
    """How much the recordings take in the store."""
    return sum(_bytes_for(each.duration_seconds, each.aspect, recipe) for each in recordings)


def require_room(recordings: Iterable[Recording], recipe: Recipe) -> None:
    """Refuses recordings that the store's disk has no room for."""
    if not storage.is_s3(frame_store()):
        stored = _own_files(frame_store())
        missing = [each for each in recordings if file_name(each, recipe) not in stored]
        _require_free(store_bytes(missing, recipe))


def require_room_for(seconds: float, recipe: Recipe) -> None:
    """Refuses so much video, yet to be checked, if even part of it being stored would not help."""
    if not storage.is_s3(frame_store()):
        _require_free(_bytes_for(seconds, 1, recipe) - sum(_own_files(frame_store()).values()))


@contextmanager
def using_the_store() -> Iterator[None]:
    """Keeps `clear` from taking files away during the block."""
    claim = storage.join(frame_store(), JOBS, uuid.uuid4().hex)
    with storage.locked(claim):
        yield
    storage.remove(claim)


def contents() -> dict[str, dict[str, int]]:
    """The size of each of raygest's own files, in the store and in this machine's cache of it."""
    return {folder: _own_files(folder) for folder in (frame_store(), str(cache_folder()))}


def clear() -> None:
    """Removes raygest's own files from the store and the caches, unless a job is using them."""
    jobs = storage.join(frame_store(), JOBS)
    for job in storage.list_folders(jobs):
        try:
            with storage.locked(storage.join(jobs, job)):
                pass  # Its job has died.
        except storage.InUse:
            raise InputError(
                f"{frame_store()}: a job is using the store, so nothing was cleared"
            ) from None
        storage.remove(storage.join(jobs, job))
    for folder, files in contents().items():
        storage.remove_files(folder, list(files))
        storage.remove_partial(folder)
    checked = inspection.inspections_folder()
    names = filter(inspection.FILE_NAME.fullmatch, storage.list_names(checked))
    storage.remove_files(checked, list(names))


def _own_files(folder: str) -> dict[str, int]:
    files = storage.list_files(folder)
    return {name: length for name, length in files.items() if STORED_FILE.fullmatch(name)}


def _bytes_for(seconds: float, aspect: float, recipe: Recipe) -> int:
    if not recipe.trains_network:
        return math.ceil(seconds * recipe.fps) * FEATURE_BYTES if recipe.reads_video else 0
    side = recipe.stored_side
    long_side = round(side * min(aspect, MAX_ASPECT)) if recipe.stores_surroundings else side
    return math.ceil(seconds * recipe.store_fps) * (3 * side * long_side + BYTES_BESIDE_A_PICTURE)


def _require_free(needed: int) -> None:
    store = Path(frame_store())
    free = shutil.disk_usage(next(filter(Path.exists, [store, *store.parents]))).free
    if needed > free:
        raise InputError(
            f"{store}: the frame store needs {size(needed)} more, but its disk has {size(free)} "
            "free; lower size or store_fps, or move RAYGEST_HOME"
        )

"""A node's bounded copy of a frame store on S3, so that pixels cross the network once and not once a snippet."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from raygest import storage
from raygest.errors import InputError, RaygestError

DEFAULT_GIB = 50
SPARE_DISK_SHARE = 0.1
IN_USE_SECONDS = (
    3600  # Evicting what a running job reads would only make it fetch the file again and again.
)


def cache_folder() -> Path:
    return storage.local_home() / "cache"


def cached_copy(
    location: str, size: Callable[[], int], stamp: int, is_sound: Callable[[str], bool]
) -> str | None:
    """A local copy that has been verified since `stamp`, or None if there is no room for one."""
    path = cache_folder() / location.rpartition("/")[2]
    verified = path.with_suffix(".verified")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_suffix(".lock")):
            if not (
                path.exists() and verified.exists() and int(verified.read_text() or 0) >= stamp
            ):
                if not (path.exists() and is_sound(str(path))):
                    if not _reserve(path, size()):
                        return None
                    storage.copy(location, str(path))
                verified.write_text(str(stamp))
            os.utime(path)
    except (OSError, RaygestError) as error:
        if isinstance(error, InputError):
            raise
        return None
    return str(path)


def _reserve(path: Path, size: int) -> bool:
    """Makes room, oldest first, and claims it with a sparse file so that other processes count it."""
    limit = float(os.environ.get("RAYGEST_CACHE_GIB", DEFAULT_GIB)) * 2**30
    with FileLock(path.parent / ".lock"):
        path.unlink(missing_ok=True)
        storage.remove_partial(str(path.parent), IN_USE_SECONDS)
        files = sorted(
            (file.stat().st_mtime, file.stat().st_size, file)
            for file in path.parent.glob("*.arrow")
        )
        disk = shutil.disk_usage(path.parent)
        lacking = size - min(
            limit - sum(taken for _, taken, _ in files), disk.free - SPARE_DISK_SHARE * disk.total
        )
        for used_at, taken, file in files:
            if lacking > 0 and time.time() - used_at > IN_USE_SECONDS:
                file.unlink()
                lacking -= taken
        if lacking <= 0:
            path.with_suffix(".verified").unlink(missing_ok=True)
            with path.open("wb") as placeholder:
                placeholder.truncate(size)
        return lacking <= 0

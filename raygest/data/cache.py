"""A node's bounded copy of a frame store on S3.

With it, pixels cross the network once, and not once for each snippet.
"""

import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from raygest import storage
from raygest.errors import InputError, RaygestError

# Folders may hold the user's files too. Only those with such names are raygest's.
STORED_FILE = re.compile(r"[0-9a-f]{32}-\d+px-[^/]+-v\d+\.(arrow|lock|verified)")
DEFAULT_GIB = 50
SPARE_DISK_SHARE = 0.1
# Evicting what a running job reads would only make it fetch the file again and again.
IN_USE_SECONDS = 3600


def cache_folder() -> Path:
    """Where this node keeps its copies."""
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
            is_current = path.exists() and _verified_since(verified, stamp)
            if not is_current:
                is_usable = path.exists() and is_sound(str(path))
                if not is_usable:
                    if not _reserve(path, size()):
                        return None
                    storage.copy(location, str(path))
                verified.write_text(str(stamp))
            os.utime(path)
    except InputError:
        raise
    except (OSError, RaygestError):
        return None
    return str(path)


def _verified_since(marker: Path, stamp: int) -> bool:
    return marker.exists() and int(marker.read_text() or 0) >= stamp


def _reserve(path: Path, size: int) -> bool:
    """Makes room for `size` bytes by evicting the least recently used files. False if it cannot.

    The room is claimed with a sparse file, so that other processes count it.
    """
    limit = float(os.environ.get("RAYGEST_CACHE_GIB", DEFAULT_GIB)) * 2**30
    folder = path.parent
    with FileLock(folder / ".lock"):
        path.unlink(missing_ok=True)
        storage.remove_partial(str(folder), IN_USE_SECONDS)
        copies = [file for file in folder.glob("*.arrow") if STORED_FILE.fullmatch(file.name)]
        files = sorted((file.stat().st_mtime, file.stat().st_size, file) for file in copies)
        disk = shutil.disk_usage(folder)
        room_in_cache = limit - sum(file_size for _, file_size, _ in files)
        room_on_disk = disk.free - SPARE_DISK_SHARE * disk.total
        lacking = size - min(room_in_cache, room_on_disk)
        for used_at, file_size, file in files:
            is_idle = time.time() - used_at > IN_USE_SECONDS
            if lacking > 0 and is_idle:
                file.unlink()
                lacking -= file_size
        has_room = lacking <= 0
        if has_room:
            path.with_suffix(".verified").unlink(missing_ok=True)
            with path.open("wb") as placeholder:
                placeholder.truncate(size)
        return has_room

"""Writing among the user's files, where raygest may replace only what it wrote itself."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress

from raygest.errors import InputError, RaygestError
from raygest.storage.files import is_file, reading, sha256, write_bytes
from raygest.storage.locations import local_home


def write_own(files: Mapping[str, bytes]) -> None:
    """Writes all the files or, if one would replace a file that is not raygest's, none.

    A file is raygest's while it has a content that was written here, so an edited one is safe.
    """
    hashes = {location: hashlib.sha256(content).hexdigest() for location, content in files.items()}
    for location in filter(is_file, files):
        with reading(location) as path:
            found = sha256(path)
        if found != hashes[location] and not is_file(_receipt(found)):
            raise InputError(
                f"{location}: exists, and is not as raygest wrote it; remove it, or name another"
            )
    for location, content in files.items():
        with suppress(RaygestError):  # Without its receipt, the file is merely never replaced.
            write_bytes(_receipt(hashes[location]), b"")
        write_bytes(location, content)


def _receipt(content_sha256: str) -> str:
    return str(local_home() / "written" / content_sha256)

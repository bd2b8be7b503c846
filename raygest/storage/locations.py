"""How locations are spelled, and where raygest keeps things."""

import hashlib
import os
import re
from pathlib import Path

from raygest.errors import InputError

S3 = "s3://"


def home() -> str:
    """Where runs and the frame store go by default."""
    return absolute(os.environ.get("RAYGEST_HOME") or "~/.raygest")


def local_home() -> Path:
    """Where things go that must be on this machine: logs, caches and the SQLite store."""
    return Path("~/.raygest").expanduser() if is_s3(home()) else Path(home())


def is_s3(location: str) -> bool:
    """Whether a location is an s3:// URI."""
    return location.startswith(S3)


def absolute(location: str | os.PathLike[str]) -> str:
    """The form of a location that means the same in every process."""
    location = os.fspath(location)
    if is_s3(location):
        return location.rstrip("/")
    if re.match(r"\w{2,}://", location):
        raise InputError(f"{location}: only local paths and s3:// URIs are supported")
    return os.path.abspath(os.path.expanduser(location))


def join(folder: str, *parts: str) -> str:
    """Appends parts, which may hold `..`. An absolute part or a URI starts afresh."""
    for part in parts:
        if is_s3(part):
            folder = part
        elif is_s3(folder) and not part.startswith("/"):
            folder = S3 + os.path.normpath(f"{folder.removeprefix(S3)}/{part}")
        else:
            folder = os.path.normpath(os.path.join(folder, part))
    return folder


def safe_name(text: str) -> str:
    """A file name for any text. Different texts get different names."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", text)[:40]
    if plain == text:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()
    return f"{plain}-{digest[:8]}"

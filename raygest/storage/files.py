"""Listing, reading and writing."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from raygest.errors import InputError, RaygestError
from raygest.storage import s3
from raygest.storage.locations import S3, is_s3

PARTIAL = ".partial"
PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
WRONG_PLACE = {
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
}
NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def sha256(path: str | Path) -> str:
    """The SHA-256 of a local file's bytes, in hex."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_file(location: str) -> bool:
    """Whether there is a file at a location."""
    if not is_s3(location):
        return os.path.isfile(location)
    return _s3_entry(location) is not None


def version_of(location: str) -> str | None:
    """Text that changes whenever the file does. None if there is no file, or no telling yet."""
    if is_s3(location):
        entry = _s3_entry(location)
        return entry and f"{entry['ETag']} {entry['Size']} {entry['LastModified']}"
    try:
        status = os.stat(location)
    except OSError:
        return None
    # A second change within one tick of the file system's clock would leave no trace.
    tick_seconds = 0.02 if status.st_ctime_ns % 10**7 else 2
    if abs(time.time() - status.st_ctime) < tick_seconds:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _s3_entry(location: str) -> Any:
    bucket, key = s3.split(location)
    # A listing, unlike HEAD, says why it was refused. The key itself sorts before all that
    # extend it.
    with explained(location):
        page = s3.client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    return next((item for item in page.get("Contents", []) if item["Key"] == key), None)


def list_files(folder: str) -> dict[str, int]:
    """The size of every file below a folder, by relative path, in sorted order."""
    with explained(folder):
        sizes = _s3_sizes(folder) if is_s3(folder) else _local_sizes(folder)
    return dict(sorted(sizes.items()))


def list_folders(folder: str) -> list[str]:
    """The names of the folders directly within a folder, in sorted order."""
    return _names_within(folder, of_folders=True)


def list_names(folder: str) -> list[str]:
    """The names of the files directly within a folder, in sorted order."""
    return _names_within(folder, of_folders=False)


def _names_within(folder: str, *, of_folders: bool) -> list[str]:
    with explained(folder):
        if not is_s3(folder):
            paths = Path(folder).glob("*")
            return sorted(path.name for path in paths if path.is_dir() == of_folders)
        bucket, key = s3.split(folder)
        prefix = f"{key}/" if key else ""
        paginator = s3.client().get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        section, field = ("CommonPrefixes", "Prefix") if of_folders else ("Contents", "Key")
        found = [item[field] for page in pages for item in page.get(section, [])]
    return sorted(name.removeprefix(prefix).removesuffix("/") for name in found if name != prefix)


def _s3_sizes(folder: str) -> dict[str, int]:
    bucket, key = s3.split(folder)
    prefix = f"{key}/" if key else ""
    paginator = s3.client().get_paginator("list_objects_v2")
    sizes = {}
    for page in paginator.paginate(Bucket=bucket, Prefix=prefix):
        for item in page.get("Contents", []):
            is_folder_marker = item["Key"].endswith("/")
            if not is_folder_marker:
                sizes[item["Key"].removeprefix(prefix)] = item["Size"]
    return sizes


def _local_sizes(folder: str) -> dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            path = Path(parent, name)
            sizes[str(path.relative_to(folder))] = _size(path)
    return sizes


def read_bytes(location: str, limit: int | None = None) -> bytes:
    """The content of a file, which is refused if it is longer than `limit` bytes."""
    most = None if limit is None else limit + 1
    with explained(location):
        if is_s3(location):
            content = s3.get(location, most)
        else:
            with open(location, "rb") as file:
                content = file.read(most)
    if limit is not None and len(content) > limit:
        raise InputError(f"{location}: larger than the limit of {limit >> 20} MiB")
    return content


def write_bytes(location: str, content: bytes) -> None:
    """Writes a file, which appears whole or not at all."""
    with writing(location) as path:
        path.write_bytes(content)


@contextmanager
def reading(location: str) -> Iterator[Path]:
    """A local path with the file's content."""
    if not is_s3(location):
        with explained(location), open(location, "rb"):
            pass  # Opening it shows that it can be read.
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="raygest-") as scratch:
        path = Path(scratch, "file" + Path(location).suffix)
        copy(location, str(path))
        yield path


@contextmanager
def writing(location: str, *, durable: bool = True) -> Iterator[Path]:
    """A local path to fill, which becomes the file if the block ends without an error.

    A file that can be checked and made again need not be `durable` against a power cut.
    """
    folder = Path(tempfile.gettempdir()) if is_s3(location) else Path(location).parent
    path = folder / f".{uuid.uuid4().hex}{PARTIAL}"
    with explained(location):
        folder.mkdir(parents=True, exist_ok=True)
        path.touch()
        try:
            yield path
            if is_s3(location):
                s3.client().upload_file(str(path), *s3.split(location))
                return
            if durable:
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            path.replace(location)
        finally:
            path.unlink(missing_ok=True)


def copy(source: str, target: str) -> None:
    """Copies a file between any two locations. The copy is not durable against a power cut."""
    with writing(target, durable=False) as path, explained(source):
        if is_s3(source):
            with path.open("wb") as file:
                s3.client().download_fileobj(*s3.split(source), file)
        else:
            shutil.copyfile(source, path)


def duplicate(source: str, target: str) -> None:
    """Copies a file that is never changed in place. On a disk, a hard link spares time and room."""
    if not is_s3(source):
        with suppress(OSError):  # Not every file system has them.
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            os.link(source, target)
            return
    copy(source, target)


def remove(location: str) -> None:
    """Removes a file, or a folder with all that it holds, if it exists."""
    with explained(location):
        if is_s3(location):
            bucket, key = s3.split(location)
            keys_below = [f"{key}/{name}" for name in list_files(location)]
            s3.delete(bucket, [key, *keys_below])
        elif os.path.isdir(location):
            shutil.rmtree(location)
        else:
            Path(location).unlink(missing_ok=True)


def remove_files(folder: str, names: Sequence[str]) -> None:
    """Removes these files of a folder, and nothing else."""
    with explained(folder):
        if is_s3(folder):
            bucket, key = s3.split(folder)
            s3.delete(bucket, [f"{key}/{name}" for name in names])
            return
        for name in names:
            Path(folder, name).unlink(missing_ok=True)


def remove_partial(folder: str, idle_seconds: float = 0) -> None:
    """Removes the partial files of killed writers, if unchanged for `idle_seconds`."""
    if is_s3(folder):  # S3 has no such files.
        return
    for path in Path(folder).rglob(f".*{PARTIAL}"):
        with suppress(FileNotFoundError):
            is_idle = time.time() - path.stat().st_mtime >= idle_seconds
            if is_idle and PARTIAL_NAME.fullmatch(path.name):
                path.unlink()


def arrow_filesystem(location: str) -> tuple[Any, str]:
    """The pyarrow file system that holds a location, and the path within it."""
    from pyarrow import fs

    if not is_s3(location):
        return fs.LocalFileSystem(), location
    bucket, _ = s3.split(location)
    with explained(location):
        return s3.arrow_filesystem(bucket), location.removeprefix(S3)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # A dangling link, or a file that another process has just renamed.
        return 0


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turns the refusals that no retry would cure into a line that names the file."""
    s3_errors_explained = s3.explained(location) if is_s3(location) else nullcontext()
    try:
        with s3_errors_explained:
            yield
    except OSError as error:
        if error.errno is None or error.errno not in WRONG_PLACE | NO_ROOM:
            raise
        kind = InputError if error.errno in WRONG_PLACE else RaygestError
        raise kind(f"{location}: {os.strerror(error.errno).lower()}") from None

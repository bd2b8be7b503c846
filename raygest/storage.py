"""Files by location: a local path or an s3:// URI. A write appears whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from raygest.errors import InputError, RaygestError

S3 = "s3://"
PARTIAL = ".partial"
S3_ATTEMPTS = 12  # With backoff, enough to outlast an outage of about a minute.
S3_REFUSALS = {
    "403": "access was denied; check the AWS credentials and the bucket's policy",
    "404": "no such file",
    "AccessDenied": "access was denied; check the AWS credentials and the bucket's policy",
    "ExpiredToken": "the AWS credentials have expired",
    "InvalidAccessKeyId": "the server does not know the AWS access key",
    "NoSuchBucket": "no such bucket",
    "NoSuchKey": "no such file",
    "SignatureDoesNotMatch": "the AWS secret key is wrong",
}


def home() -> str:
    """Where runs and the frame store go by default."""
    return absolute(os.environ.get("RAYGEST_HOME") or "~/.raygest")


def local_home() -> Path:
    """Where things go that must be on this machine: logs, caches and the SQLite store."""
    return Path("~/.raygest").expanduser() if is_s3(home()) else Path(home())


def is_s3(location: str) -> bool:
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
    return text if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def sha256(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_file(location: str) -> bool:
    if not is_s3(location):
        return os.path.isfile(location)
    bucket, key = _split(location)
    # A listing, unlike HEAD, says why it was refused. The key itself sorts before all that extend it.
    with _explained(location):
        page = _client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    return any(item["Key"] == key for item in page.get("Contents", []))


def list_files(folder: str) -> dict[str, int]:
    """The size of every file below a folder, by relative path, in sorted order."""
    with _explained(folder):
        if is_s3(folder):
            bucket, key = _split(folder)
            prefix = f"{key}/" if key else ""
            pages = _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            items = (item for page in pages for item in page.get("Contents", []))
            found = {i["Key"].removeprefix(prefix): i["Size"] for i in items if not i["Key"].endswith("/")}
        else:
            paths = (Path(top, name) for top, _, names in os.walk(folder, followlinks=True) for name in names)
            found = {str(path.relative_to(folder)): _size(path) for path in paths}
    return dict(sorted(found.items()))


def read_bytes(location: str, limit: int | None = None) -> bytes:
    """The content of a file, which is refused if it is longer than `limit` bytes."""
    with _explained(location):
        if is_s3(location):
            bucket, key = _split(location)
            body = _client().get_object(Bucket=bucket, Key=key)["Body"]
        else:
            body = open(location, "rb")  # noqa: SIM115
        try:
            content: bytes = body.read(None if limit is None else limit + 1)
        finally:
            body.close()
    if limit is not None and len(content) > limit:
        raise InputError(f"{location}: larger than the limit of {limit >> 20} MiB")
    return content


def read_text(location: str, limit: int = 64 << 20) -> str:
    try:
        return read_bytes(location, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{location}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_json(location: str, known_format: int, keys: Collection[str] = ()) -> dict[str, Any]:
    """One of raygest's own records, each of which carries a format version."""
    try:
        record = json.loads(read_text(location, limit=1 << 30))
    except ValueError as error:
        raise InputError(f"{location}: not valid JSON: {error}") from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise InputError(f"{location}: not written by raygest, as it has no format version")
    if record["format"] > known_format:
        raise InputError(f"{location}: has format {record['format']}, which needs a newer raygest")
    if missing := [key for key in keys if key not in record]:
        raise InputError(f"{location}: lacks {', '.join(missing)}")
    return record


def write_json(location: str, record: Mapping[str, Any]) -> None:
    write_bytes(location, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False).encode())


def read_table(location: str) -> Any:
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        return parquet.ParquetFile(BufferReader(read_bytes(location)), page_checksum_verification=True).read()
    except (ArrowException, OSError) as error:
        raise InputError(f"{location}: the file is damaged ({error})") from None


def write_table(location: str, table: Any) -> None:
    from pyarrow import parquet

    with writing(location) as path:
        parquet.write_table(table, path, compression="zstd", write_page_checksum=True)


def write_bytes(location: str, content: bytes) -> None:
    with writing(location) as path:
        path.write_bytes(content)


@contextmanager
def reading(location: str) -> Iterator[Path]:
    """A local path with the file's content."""
    if not is_s3(location):
        with _explained(location), open(location, "rb"):
            pass
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="raygest-") as scratch:
        path = Path(scratch, "file" + Path(location).suffix)
        copy(location, str(path))
        yield path


@contextmanager
def writing(location: str) -> Iterator[Path]:
    """A local path to fill, which becomes the file if the block ends without an error."""
    folder = Path(tempfile.gettempdir()) if is_s3(location) else Path(location).parent
    path = folder / f".{uuid.uuid4().hex}{PARTIAL}"
    with _explained(location):
        folder.mkdir(parents=True, exist_ok=True)
        path.touch()
        try:
            yield path
            if is_s3(location):
                _client().upload_file(str(path), *_split(location))
            else:
                path.replace(location)
        finally:
            path.unlink(missing_ok=True)


def copy(source: str, target: str) -> None:
    with writing(target) as path, _explained(source):
        if is_s3(source):
            with path.open("wb") as file:
                _client().download_fileobj(*_split(source), file)
        else:
            shutil.copyfile(source, path)


def remove(location: str) -> None:
    """Removes a file, or a folder with all that it holds, if it exists."""
    with _explained(location):
        if is_s3(location):
            for target in [location, *(join(location, name) for name in list_files(location))]:
                bucket, key = _split(target)
                _client().delete_object(Bucket=bucket, Key=key)
        elif os.path.isdir(location):
            shutil.rmtree(location)
        else:
            Path(location).unlink(missing_ok=True)


def arrow_filesystem(location: str) -> tuple[Any, str]:
    """The pyarrow file system that holds a location, and the path within it."""
    from pyarrow import fs

    if not is_s3(location):
        return fs.LocalFileSystem(), location
    # pyarrow ignores most AWS settings, so it is told what boto3 made of them.
    meta = _client().meta
    filesystem = fs.S3FileSystem(
        endpoint_override=None if meta.endpoint_url.endswith(".amazonaws.com") else meta.endpoint_url,
        region=meta.region_name.replace("aws-global", "us-east-1"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=S3_ATTEMPTS),
    )
    return filesystem, location.removeprefix(S3)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # A dangling link, or a file that another process has just renamed.
        return 0


def _split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": S3_ATTEMPTS}
    return boto3.Session().client("s3", config=Config(retries=retries, max_pool_connections=32))


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Turns the refusals that no retry would cure into a line that names the file."""
    try:
        yield
    except (
        FileNotFoundError,
        IsADirectoryError,
        NotADirectoryError,
        FileExistsError,
        PermissionError,
    ) as error:
        raise InputError(f"{location}: {str(error.strerror).lower()}") from None
    except OSError as error:
        if error.strerror is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise RaygestError(f"{location}: {error.strerror.lower()}") from None
    except Exception as error:
        cause = error.__context__ if type(error).__name__ == "S3UploadFailedError" else error
        code = (getattr(cause, "response", None) or {}).get("Error", {}).get("Code")
        if code in S3_REFUSALS:
            raise InputError(f"{location}: {S3_REFUSALS[code]}") from None
        if type(error).__name__ in ("NoCredentialsError", "ParamValidationError", "ProfileNotFound"):
            raise InputError(f"{location}: {' '.join(str(error).split())}") from None
        raise

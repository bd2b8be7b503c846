"""Text, JSON and Parquet files."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from raygest.errors import InputError
from raygest.storage.files import read_bytes, write_bytes, writing


def read_text(location: str, limit: int = 64 << 20) -> str:
    """A UTF-8 file's text without its byte order mark. `limit` is in bytes."""
    try:
        return read_bytes(location, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{location}, line {line}: not UTF-8 text; "
            "save it as UTF-8 (in a spreadsheet, as CSV UTF-8)"
        ) from None


def read_json(location: str, known_format: int, keys: Collection[str] = ()) -> dict[str, Any]:
    """One of raygest's own records, each of which carries a format version.

    It is refused if its format is newer than `known_format`, or if it lacks any of `keys`.
    """
    try:
        record = json.loads(read_text(location, limit=1 << 30))
    except ValueError as error:
        raise InputError(f"{location}: not valid JSON: {error}") from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise InputError(f"{location}: not written by raygest, as it has no format version")
    if record["format"] > known_format:
        raise InputError(f"{location}: has format {record['format']}, which needs a newer raygest")
    missing = [key for key in keys if key not in record]
    if missing:
        raise InputError(f"{location}: lacks {', '.join(missing)}")
    return record


def write_json(location: str, record: Mapping[str, Any]) -> None:
    """Writes a record as JSON, which cannot hold NaN or infinity."""
    text = json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False)
    write_bytes(location, text.encode())


def read_table(location: str) -> Any:
    """A Parquet file as a pyarrow table, with its page checksums verified."""
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        buffer = BufferReader(read_bytes(location))
        return parquet.ParquetFile(buffer, page_checksum_verification=True).read()
    except (ArrowException, OSError) as error:
        raise InputError(f"{location}: the file is damaged ({error})") from None


def write_table(location: str, table: Any) -> None:
    """Writes a pyarrow table as compressed Parquet, with page checksums."""
    from pyarrow import parquet

    with writing(location) as path:
        parquet.write_table(table, path, compression="zstd", write_page_checksum=True)

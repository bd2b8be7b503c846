"""Text, JSON and Parquet files."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from raygest.errors import InputError
from raygest.storage.files import read_bytes, write_bytes, writing

ROWS_IN_A_GROUP = 1 << 18


def read_text(location: str, limit: int = 64 << 20) -> str:
    """A UTF-8 file's text without its byte order mark. `limit` is in bytes."""
    return as_text(read_bytes(location, limit), location)


def as_text(content: bytes, location: str) -> str:
    """The text in the content of a UTF-8 file."""
    try:
        return content.decode("utf-8-sig")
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
    with _parquet_file(location) as file:
        return file.read()


def read_tables(location: str, without: Collection[str] = ()) -> Iterator[Any]:
    """A Parquet file as pyarrow tables of bounded size, `without` some columns."""
    from pyarrow import Table

    with _parquet_file(location) as file:
        columns = [name for name in file.schema_arrow.names if name not in without]
        for batch in file.iter_batches(columns=columns):
            yield Table.from_batches([batch])


def write_table(location: str, table: Any) -> None:
    """Writes a pyarrow table as compressed Parquet, with page checksums."""
    write_tables(location, [table])


def write_tables(location: str, tables: Iterable[Any]) -> None:
    """Writes one or more tables of the same columns as one, with only a few in memory at a time."""
    from pyarrow import concat_tables, parquet

    tables = iter(tables)
    waiting = [next(tables)]
    with (
        writing(location) as path,
        parquet.ParquetWriter(
            path, waiting[0].schema, compression="zstd", write_page_checksum=True
        ) as writer,
    ):
        for table in tables:
            if sum(map(len, waiting)) >= ROWS_IN_A_GROUP:
                writer.write_table(concat_tables(waiting))
                waiting = []
            waiting.append(table)
        writer.write_table(concat_tables(waiting))


@contextmanager
def _parquet_file(location: str) -> Iterator[Any]:
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        buffer = BufferReader(read_bytes(location))
        yield parquet.ParquetFile(buffer, page_checksum_verification=True)
    except (ArrowException, OSError) as error:
        raise InputError(f"{location}: the file is damaged ({error})") from None

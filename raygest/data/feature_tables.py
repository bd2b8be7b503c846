"""The numbers in a feature file: a `.npy` array, or a table with a row for each frame."""

import io
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from raygest import storage
from raygest.data import workbook
from raygest.data.annotations.matching import VIDEO_SUFFIXES
from raygest.data.tables import heading
from raygest.errors import InputError

SUFFIXES = (".npy", ".csv", ".tsv", ".txt", *workbook.SUFFIXES)
OTHER_ARRAYS = (".npz", ".pt", ".pth", ".pkl", ".mat", ".h5", ".hdf5", ".parquet")
MAX_BYTES = 4 << 30
MAX_TEXT_BYTES = 512 << 20
MAX_CHANNELS = 65_536
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
# A column that counts rows or time would let a model learn when gestures happen.
COUNTER = re.compile(r"|unnamed_0|index|frames?(_id|_index|_number)?|t|time(stamp)?(_\w+)?|seconds")

SECONDS = ("seconds", "time_s", "time_sec", "time_seconds")
LABELS = ("label", "labels", "gesture", "class", "target")

Headings = tuple[str, ...]
Line = tuple[int, str]
"""A line with its number."""


class Numbers(NamedTuple):
    """What a feature file holds."""

    values: np.ndarray
    """In two dimensions, as the file lays them out."""
    headings: Headings = ()
    fps: float | None = None
    """Rows in a second, if a column of seconds shows that."""


def read_numbers(location: str) -> Numbers:
    """A file's numbers, all of which must be finite."""
    suffix = PurePath(location).suffix.lower()
    if suffix in (*VIDEO_SUFFIXES, *OTHER_ARRAYS):
        raise InputError(f"{location}: expected a feature file, as .npy or a table of numbers")
    if suffix == ".npy":
        numbers = Numbers(_array_in(location))
    else:
        numbers = _table_in(_text_of(location), location)
    with np.errstate(over="ignore"):
        values = numbers.values.astype(np.float32, copy=False)
    if values.size == 0:
        raise InputError(f"{location}: holds no numbers")
    is_finite = np.isfinite(values)
    if not is_finite.all():
        row, column = np.unravel_index(is_finite.argmin(), values.shape)
        raise InputError(
            f"{location}: row {row + 1}, column {column + 1} of its numbers is "
            f"{values[row, column]}; fill such gaps first"
        )
    telling = [name for name in numbers.headings if name in LABELS]
    if telling:
        raise InputError(f"{location}: its column {telling[0]!r} looks like the labels; remove it")
    return numbers._replace(values=values)


def _array_in(location: str) -> np.ndarray:
    try:
        with storage.reading(location) as path, path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{location}: larger than the limit of {MAX_BYTES >> 20} MiB")
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{location}: not a .npy array of numbers ({error})") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{location}: holds {array.dtype}, not real numbers")
    if array.ndim == 1:
        return array[:, None]
    if array.ndim > 2:
        array = array.squeeze()
    if array.ndim != 2:
        raise InputError(f"{location}: has the shape {list(array.shape)}, not [frames, channels]")
    return array


def _text_of(location: str) -> str:
    content = storage.read_bytes(location, MAX_TEXT_BYTES)
    if not workbook.is_workbook(location):
        return storage.as_text(content, location)
    sheets = [text for text in workbook.read_sheets(content, location).values() if text.strip()]
    if len(sheets) != 1:
        raise InputError(f"{location}: a workbook of features must have one sheet with numbers")
    return sheets[0]


def _table_in(text: str, location: str) -> Numbers:
    """The rows of numbers below any titles and headers."""
    lines = [
        (number, line.replace('"', "").rstrip(",; \t\n\x1a"))
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip(" \n\x1a") and not line.startswith("#")
    ]
    filled = [line for line in lines if line[1]]
    if not filled:
        return Numbers(np.empty((0, 0)))
    separator = _separator_in(filled[len(filled) // 2][1])
    is_data = (_is_data(_cells(line, separator)) for _, line in lines)
    first = next((index for index, found in enumerate(is_data) if found), None)
    if first is None:
        raise _fault_among(filled[-1:], separator, location)
    # A row of empty cells between others is a frame without numbers, and is not skipped.
    rows = lines[first : lines.index(filled[-1]) + 1]
    written = [line if separator == "," else line.replace(",", ".") for _, line in rows]
    if not all(written):
        raise _fault_among(rows, separator, location)
    try:
        numbers = np.loadtxt(written, delimiter=separator, comments=None, ndmin=2)
    except ValueError:
        raise _fault_among(rows, separator, location) from None
    return _under_headers(numbers, [_cells(line, separator) for _, line in lines[:first]])


def _under_headers(values: np.ndarray, headers: list[list[str]]) -> Numbers:
    """A table's channels, without the rising columns that are headed as frames or time."""
    rows, width = values.shape
    is_kept = np.ones(width, bool)
    fps = None
    for header in filter(lambda header: len(header) > 1, headers):
        for column, cell in enumerate(header[:width]):
            is_counter = COUNTER.fullmatch(heading(cell)) and (column == 0 or cell.strip())
            if is_counter and np.all(np.diff(values[:, column]) > 0):
                is_kept[column] = False
                if heading(cell) in SECONDS and rows > 1:
                    fps = round(float((rows - 1) / np.ptp(values[:, column])), 3)
    whole = [header for header in headers if len(header) == width]
    headings = compress(whole[0], is_kept) if whole else ()
    return Numbers(values[:, is_kept], tuple(map(heading, headings)), fps)


def _is_data(cells: list[str]) -> bool:
    """Whether a line begins the numbers, be it with gaps. pandas heads columns with 0, 1, 2."""
    filled = [cell for cell in cells if cell]
    is_numbered_header = len(filled) > 2 and filled == list(map(str, range(len(filled))))
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
    return 2 * numbers > len(filled) and not is_numbered_header


def _separator_in(line: str) -> str | None:
    """What parts a row's cells. None stands for any spaces."""
    for separator in ";\t|":
        if separator in line.strip():
            return separator
    has_spaces_between_numbers = re.search(r"\d +[-+.\d]", line)
    return "," if "," in line and not has_spaces_between_numbers else None


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in line.split(separator)]


def _fault_among(rows: Sequence[Line], separator: str | None, location: str) -> InputError:
    """The error for the first row that is not as many numbers as the first."""
    width = len(_cells(rows[0][1], separator))
    for number, line in rows:
        cells = _cells(line, separator) or [""]
        for column, cell in enumerate(cells, 1):
            if not NUMBER.fullmatch(cell):
                found = f"{cell[:40]!r}, not a number" if cell else "empty"
                return InputError(f"{location}, line {number}: column {column} is {found}")
        if len(cells) != width:
            return InputError(f"{location}, line {number}: has {len(cells)} numbers, not {width}")
    return InputError(f"{location}: not a table of numbers")

"""The numbers in a feature file: a `.npy` array, or a table with a row for each frame."""

import io
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import PurePath

import numpy as np

from raygest import storage
from raygest.data import workbook
from raygest.data.tables import heading
from raygest.errors import InputError

SUFFIXES = (".npy", ".csv", ".tsv", ".txt", *workbook.SUFFIXES)
MAX_BYTES = 4 << 30
MAX_TEXT_BYTES = 512 << 20
MAX_CHANNELS = 65_536
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
# A column that counts rows or time would let a model learn when gestures happen.
COUNTER = re.compile(r"|unnamed_0|index|frames?(_id|_index|_number)?|t|time(stamp)?(_\w+)?|seconds")

Headings = tuple[str, ...]
Line = tuple[int, str]
"""A line with its number."""


def read_numbers(location: str) -> tuple[np.ndarray, Headings]:
    """A file's finite numbers in two dimensions, as it lays them out, and any headings."""
    headings: Headings = ()
    if PurePath(location).suffix.lower() == ".npy":
        numbers = _array_in(storage.read_bytes(location, MAX_BYTES), location)
    else:
        numbers, headings = _table_in(_text_of(location), location)
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32, copy=False)
    if numbers.size == 0:
        raise InputError(f"{location}: holds no numbers")
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        row, column = np.unravel_index(is_finite.argmin(), numbers.shape)
        raise InputError(
            f"{location}: row {row + 1}, column {column + 1} of its numbers is "
            f"{numbers[row, column]}; fill such gaps first"
        )
    return numbers, headings


def _array_in(content: bytes, location: str) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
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


def _table_in(text: str, location: str) -> tuple[np.ndarray, Headings]:
    """The rows of numbers below any titles and headers, less any column of frames or time."""
    lines = [
        (number, line.replace('"', "").rstrip(",; \t\n\x1a"))
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip(" \n\x1a") and not line.startswith("#")
    ]
    filled = [line for line in lines if line[1]]
    if not filled:
        return np.empty((0, 0)), ()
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
    is_kept = np.ones(numbers.shape[1], bool)
    headers = [_cells(line, separator) for _, line in lines[:first]]
    for header in headers:
        for column, cell in enumerate(header[: len(is_kept)]):
            is_counter = COUNTER.fullmatch(heading(cell)) and (column == 0 or cell.strip())
            if is_counter and len(header) > 1 and np.all(np.diff(numbers[:, column]) > 0):
                is_kept[column] = False
    whole = [header for header in headers if len(header) == len(is_kept)]
    headings = compress(whole[0], is_kept) if whole else ()
    return numbers[:, is_kept], tuple(map(heading, headings))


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

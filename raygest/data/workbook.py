"""Excel workbooks, whose sheets are read as the CSV files that Excel would save of them."""

import csv
import datetime
import io
import warnings
import zipfile
from pathlib import PurePath
from typing import Any

from raygest.errors import InputError, one_line

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 64 << 20
MAX_CELLS = 20_000_000


def is_workbook(location: str) -> bool:
    """Whether a file is named as an Excel workbook."""
    return PurePath(location).suffix.lower() in SUFFIXES


def read_sheets(content: bytes, location: str) -> dict[str, str]:
    """The text of each sheet that is not empty, by its name. A row's number is that of its line."""
    import openpyxl

    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{location}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB"
            )
        with warnings.catch_warnings(action="ignore"):  # Of styles, which are not read.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            texts = {sheet.title: _as_csv(sheet, location) for sheet in book.worksheets}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part raises.
        raise InputError(f"{location}: not a readable workbook ({one_line(error)})") from None
    return {name: text for name, text in texts.items() if text.strip()}


def _as_csv(sheet: Any, location: str) -> str:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    count = 0
    for row in sheet.iter_rows():
        count += len(row)
        if count > MAX_CELLS:
            raise InputError(f"{location}: past the limit of {MAX_CELLS:,} cells")
        cells = [_as_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        writer.writerow(cells)
    return file.getvalue()


def _as_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        midnight = datetime.datetime.min
        value = datetime.datetime.combine(midnight, value) - midnight
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else " ".join(str(value).splitlines())
    minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    # Excel takes a typed 1:05 for hours and minutes. It is read as it is shown, like a CSV's.
    if "s" not in cell.number_format.lower() and not seconds:
        return f"{hours}:{minutes:02}"
    return f"{hours}:{minutes:02}:{seconds:06.3f}"

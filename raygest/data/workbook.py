"""Excel workbooks, whose sheets are read as the CSV files that Excel would save of them."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from pathlib import PurePath
from typing import Any

from raygest.errors import InputError, one_line

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 64 << 20
MAX_CELLS = 5_000_000
MAX_MERGED_CELLS = 200_000
MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def is_workbook(location: str) -> bool:
    """Whether a file is named as an Excel workbook."""
    return PurePath(location).suffix.lower() in SUFFIXES


def read_sheets(content: bytes, location: str) -> dict[str, str]:
    """The text of each sheet that is not empty, by its name. A row's number is that of its line."""
    import openpyxl

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{location}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB"
            )
        merged = _merged_cells(archive)
        if merged > MAX_MERGED_CELLS:
            raise InputError(f"{location}: past the limit of {MAX_MERGED_CELLS:,} merged cells")
        # The quick, read-only way does not tell which cells are merged.
        with warnings.catch_warnings(action="ignore"):  # Of styles, which are not read.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=not merged, data_only=True)
            texts = {sheet.title: _as_csv(sheet, location, merged > 0) for sheet in book.worksheets}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part raises.
        raise InputError(f"{location}: not a readable workbook ({one_line(error)})") from None
    return {name: text for name, text in texts.items() if text.strip()}


def _merged_cells(archive: zipfile.ZipFile) -> int:
    """How many there are. openpyxl would make each of them before it could be asked."""
    from openpyxl.worksheet.cell_range import CellRange

    count = 0
    for name in archive.namelist():
        for cells in MERGED_RANGE.findall(archive.read(name)):
            size = CellRange(cells.decode()).size
            count += size["rows"] * size["columns"]
    return count


def _as_csv(sheet: Any, location: str, has_merged: bool) -> str:
    """A cell that is merged over several rows stands in each."""
    shown: dict[tuple[int, int], Any] = {}
    if has_merged:
        for cells in sheet.merged_cells.ranges:
            shown |= dict.fromkeys(cells.left, sheet.cell(cells.min_row, cells.min_col))
    else:
        sheet.reset_dimensions()  # Some programs state them wrongly.
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    count = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        count += len(row)
        if count > MAX_CELLS:
            raise InputError(f"{location}: past the limit of {MAX_CELLS:,} cells")
        cells = [_as_text(shown.get((number, column), cell)) for column, cell in enumerate(row, 1)]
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

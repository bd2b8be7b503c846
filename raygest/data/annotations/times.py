"""Times and frame numbers as they are typed into tables."""

import re
from collections.abc import Sequence

from raygest.data.tables import CsvRow, CsvTable
from raygest.errors import InputError

CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
TIMECODE = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d)([:;])(\d{1,3})")
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")


class Numbers:
    """Reads the numbers in some columns of a table, with the one decimal mark that it uses.

    Unless `may_group` is set, a point or a comma in seconds is always the decimal mark. `fps` is
    the rate of any timecodes.
    """

    def __init__(
        self,
        table: CsvTable,
        columns: Sequence[str],
        *,
        may_group: bool = True,
        fps: float | None = None,
    ) -> None:
        self._fps = fps
        self._table = table
        self._may_group = may_group
        cells = [_bare(row[column]) for row in table.rows for column in columns]
        self._decimal_marks = _decimal_marks(cells)
        self._has_thousands = any(
            GROUPED.fullmatch(cell) and not cell.endswith(".000") for cell in cells
        )
        self.all_whole = all(cell.isdigit() for cell in cells)

    def seconds(self, row: CsvRow, column: str) -> float:
        """A cell's time in seconds, written as a number, as [hh:]mm:ss or as hh:mm:ss:ff."""
        text = _bare(self._table.required(row, column))
        text = re.sub(r"(?<=\d)(s|sec)$", "", text)
        timecode = TIMECODE.fullmatch(text)
        if timecode:
            return self._timecode_seconds(timecode, row, column)
        clock = CLOCK.fullmatch(text)
        if clock:
            hours, minutes, seconds = clock.groups(default="0")
            return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        if self._may_group:
            text = self._without_grouping(text, row, column)
        if not PLAIN.fullmatch(text):
            raise self._error(row, column, "is neither seconds nor hh:mm:ss")
        return float(text.replace(",", "."))

    def frame(self, row: CsvRow, column: str) -> int:
        """A cell's frame number, which must be whole."""
        text = _bare(self._table.required(row, column))
        grouped = GROUPED.fullmatch(text)
        # `25.000` is frame 25, unless another cell shows that the table groups thousands.
        if grouped and (self._has_thousands or not text.endswith(".000")):
            text = text.replace(grouped[1], "")
        if PLAIN.fullmatch(text):
            number = float(text.replace(",", "."))
            if number.is_integer():
                return int(number)
        raise self._error(row, column, "is not a whole frame number")

    def _timecode_seconds(self, timecode: re.Match[str], row: CsvRow, column: str) -> float:
        """An SMPTE timecode counts whole frames to its second, so it drifts at 29.97 fps."""
        if self._fps is None:
            raise self._error(row, column, "is a timecode, which needs a frame rate; give --fps")
        hours, minutes, seconds, frames = map(int, timecode.group(1, 2, 3, 5))
        whole_rate = round(self._fps)
        if frames >= whole_rate:
            raise self._error(row, column, f"counts more frames than a second has at {whole_rate}")
        minutes += 60 * hours
        number = (60 * minutes + seconds) * whole_rate + frames
        drops_frames = timecode[4] == ";" and whole_rate - self._fps > 0.01
        if drops_frames:  # Nine minutes in ten skip their first numbers, to undo the drift.
            number -= whole_rate // 15 * (minutes - minutes // 10)
        return number / self._fps

    def _without_grouping(self, text: str, row: CsvRow, column: str) -> str:
        """Seconds without a point or comma that groups thousands. Refuses a mark in doubt."""
        grouped = GROUPED.fullmatch(text)
        if not grouped:
            return text
        mark = grouped[1]
        other_mark = "." if mark == "," else ","
        has_several_marks = len(re.findall("[.,]", text)) > 1
        if has_several_marks or self._decimal_marks == {other_mark}:
            return text.replace(mark, "")
        usual_decimal_mark = "," if self._table.separator == ";" else "."
        if self._decimal_marks == {mark} or mark == usual_decimal_mark:
            return text
        raise self._error(
            row, column, "could be thousands or a fraction; write it without grouping"
        )

    def _error(self, row: CsvRow, column: str, cause: str) -> InputError:
        return InputError(
            f"{self._table.location}, line {row.line}: the {column} {row[column]!r} {cause}"
        )


def _decimal_marks(cells: Sequence[str]) -> set[str]:
    """The marks that the cells show to be decimal ones.

    `1,234` could be either; `1,5` and `1.234,5` show which mark is the decimal one.
    """
    found = set()
    for cell in cells:
        marks = re.findall("[.,]", cell)
        is_ambiguous = GROUPED.fullmatch(cell) and len(set(marks)) == 1
        if marks and not is_ambiguous:
            found.add(marks[-1])
    return found


def _bare(text: str) -> str:
    """A number without the spaces and apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d)|s)", "", text)

"""Times and frame numbers as they are typed into tables."""

import re
from collections.abc import Sequence

from raygest.data.tables import CsvRow, CsvTable
from raygest.errors import InputError

CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")


class Numbers:
    """Reads the numbers in some columns of a table, with the one decimal mark that the table uses."""

    def __init__(self, table: CsvTable, columns: Sequence[str], *, may_group: bool = True) -> None:
        self._table, self._may_group = table, may_group
        cells = [_bare(row[column]) for row in table.rows for column in columns]
        # `1,234` could be either; `1,5` and `1.234,5` show which mark is the decimal one.
        clear = (
            c for c in cells if not (GROUPED.fullmatch(c) and len(set(re.findall("[.,]", c))) == 1)
        )
        self._marks = {marks[-1] for cell in clear if (marks := re.findall("[.,]", cell))}
        self._has_thousands = any(
            GROUPED.fullmatch(cell) and not cell.endswith(".000") for cell in cells
        )
        self.all_whole = all(cell.isdigit() for cell in cells)

    def seconds(self, row: CsvRow, column: str) -> float:
        text = re.sub(r"(?<=\d)(s|sec)$", "", _bare(self._table.required(row, column)))
        if clock := CLOCK.fullmatch(text):
            return (
                int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
            )
        if self._may_group and (grouped := GROUPED.fullmatch(text)):
            mark = grouped[1]
            if len(re.findall("[.,]", text)) > 1 or self._marks == set(".,") - {mark}:
                text = text.replace(mark, "")
            elif self._marks != {mark} and (mark == ",") != (self._table.separator == ";"):
                raise self._error(
                    row, column, "could be thousands or a fraction; write it without grouping"
                )
        if not PLAIN.fullmatch(text):
            raise self._error(row, column, "is neither seconds nor hh:mm:ss")
        return float(text.replace(",", "."))

    def frame(self, row: CsvRow, column: str) -> int:
        text = _bare(self._table.required(row, column))
        if (grouped := GROUPED.fullmatch(text)) and (
            self._has_thousands or not text.endswith(".000")
        ):
            text = text.replace(grouped[1], "")
        if not PLAIN.fullmatch(text) or not (number := float(text.replace(",", "."))).is_integer():
            raise self._error(row, column, "is not a whole frame number")
        return int(number)

    def _error(self, row: CsvRow, column: str, cause: str) -> InputError:
        return InputError(
            f"{self._table.location}, line {row.line}: the {column} {row[column]!r} {cause}"
        )


def _bare(text: str) -> str:
    """Without the spaces and apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d)|s)", "", text)

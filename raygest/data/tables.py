"""CSV and TSV files as people save them: any of the usual separators, titles above the header, loose spelling."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from raygest.errors import InputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 200

Columns = dict[str, Sequence[str]]  # The headings that a column may have, as `heading` spells them.


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]

    @property
    def place(self) -> str:
        return f"line {self.line}"

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


@dataclass(frozen=True)
class Table:
    location: str
    separator: str
    headings: dict[str, str]
    rows: list[Row]

    def required(self, row: Row, column: str) -> str:
        if not row[column]:
            raise InputError(f"{self.location}, line {row.line}: the {column} is empty")
        return row[column]


def tidy(text: str) -> str:
    """Text as it looks: composed accents, no invisible characters, single spaces."""
    return " ".join(re.sub("[\u200b\u2060\ufeff\x1a]", "", unicodedata.normalize("NFC", text)).split())


def heading(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", tidy(text))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def find_table(text: str, location: str, columns: Columns, optional: Collection[str] = ()) -> Table | None:
    """The rows below the first header that has the columns, or None if there is no such header."""
    for separator in SEPARATORS:
        rows = _rows(text, separator, location)
        for (line, cells), _ in zip(rows, range(HEADER_WITHIN_ROWS), strict=False):
            headings = [heading(cell) for cell in cells]
            found = {
                column: name
                for column, names in columns.items()
                if (name := next((name for name in names if name in headings), None))
            }
            if set(columns) - set(found) <= set(optional):
                if twice := [name for name in found.values() if headings.count(name) > 1]:
                    raise InputError(f"{location}, line {line}: the column {twice[0]!r} appears twice")
                places = {column: headings.index(name) for column, name in found.items()}
                return Table(location, separator, found, list(_body(rows, headings, places, location)))
    return None


def _body(
    rows: Iterator[tuple[int, list[str]]], headings: list[str], places: dict[str, int], location: str
) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise InputError(
                f"{location}, line {line}: more cells than the header has; quote text that holds the separator"
            )
        if any("\n" in cells[i].strip() or "\r" in cells[i].strip() for i in places.values() if i < len(cells)):
            raise InputError(f"{location}, line {line}: a cell spans several lines; is a quote left open?")
        row = Row(line, {column: tidy(cells[i]) for column, i in places.items() if i < len(cells)})
        is_header = all(heading(row[column]) == headings[i] for column, i in places.items())
        is_comment = cells[0].startswith("#") and sum(map(bool, row.cells.values())) < len(places)
        if any(row.cells.values()) and not is_header and not is_comment:
            yield row


def _rows(text: str, separator: str, location: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{location}, line {line}: {error}") from None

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
INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)

Columns = dict[str, Sequence[str]]  # The headings that a column may have, as `heading` spells them.


@dataclass(frozen=True)
class CsvRow:
    line: int
    cells: dict[str, str]  # As they are written.

    @property
    def place(self) -> str:
        return f"line {self.line}"

    def __getitem__(self, column: str) -> str:
        return tidy(self.cells.get(column, ""))


@dataclass(frozen=True)
class CsvTable:
    location: str
    separator: str
    headings: dict[str, list[str]]  # All that each column could be, of which the first is read.
    rows: list[CsvRow]

    def require_one(self, column: str) -> None:
        if len(rivals := self.headings.get(column, [])) > 1:
            raise InputError(
                f"{self.location}: the {column} could be {' or '.join(map(repr, rivals))}; rename the other"
            )

    def required(self, row: CsvRow, column: str) -> str:
        if not row[column]:
            raise InputError(f"{self.location}, line {row.line}: the {column} is empty")
        return row[column]


def tidy(text: str) -> str:
    """Text as it looks: composed accents, no invisible characters, single spaces."""
    return " ".join(INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def heading(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", tidy(text))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def find_table(
    text: str, location: str, columns: Columns, optional: Collection[str] = ()
) -> CsvTable | None:
    """The rows below the first header that has the columns, or None if there is no such header."""
    folded, required = (
        text.casefold(),
        [names for column, names in columns.items() if column not in optional],
    )
    if not all(any(name.partition("_")[0] in folded for name in names) for names in required):
        return None  # Most files are asked about most formats, so the answer must be quick.
    for separator in SEPARATORS:
        rows = _rows(text, separator, location)
        for (line, cells), _ in zip(rows, range(HEADER_WITHIN_ROWS), strict=False):
            headings = [heading(cell) for cell in cells]
            found = {
                column: [name for name in names if name in headings]
                for column, names in columns.items()
            }
            found = {column: names for column, names in found.items() if names}
            if set(columns) - set(found) <= set(optional):
                if twice := [names[0] for names in found.values() if headings.count(names[0]) > 1]:
                    raise InputError(
                        f"{location}, line {line}: the column {twice[0]!r} appears twice"
                    )
                places = {column: headings.index(names[0]) for column, names in found.items()}
                return CsvTable(
                    location,
                    separator,
                    found,
                    list(_body(rows, headings, places, separator, location)),
                )
    return None


def _body(
    rows: Iterator[tuple[int, list[str]]],
    headings: list[str],
    places: dict[str, int],
    separator: str,
    location: str,
) -> Iterator[CsvRow]:
    for line, cells in rows:
        if cells[0].startswith(("#", "```")) and not any(cells[1:]):
            continue
        if any(cells[len(headings) :]):
            raise InputError(
                f"{location}, line {line}: more cells than the header has; quote text that holds {separator!r}"
            )
        row = CsvRow(line, {column: cells[i] for column, i in places.items() if i < len(cells)})
        # A note may run over several lines, but not over what looks like another row.
        swallowed = (
            later.count(separator) >= len(places) - 1
            for cell in cells
            for later in cell.split("\n")[1:]
        )
        if any("\n" in cell for cell in row.cells.values()) or any(swallowed):
            raise InputError(
                f"{location}, line {line}: a cell spans several lines; is a quote left open?"
            )
        if any(row.cells.values()) and not all(
            heading(row[column]) == headings[i] for column, i in places.items()
        ):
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

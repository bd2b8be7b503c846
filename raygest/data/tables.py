"""CSV and TSV files as people save them.

They may have any of the usual separators, titles above the header, and loose spelling.
"""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from raygest.errors import InputError
from raygest.text import examples

SEPARATORS = ",;\t| "
HEADER_WITHIN_ROWS = 200
UNUSED_CELLS_KEPT = 50
INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m"  # A terminal's colour codes.
    "|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)

Columns = dict[str, Sequence[str]]  # The headings that a column may have, as `heading` spells them.


@dataclass(frozen=True)
class CsvRow:
    """One row of a table. `row[column]` is the tidied cell, or empty if there is none."""

    line: int
    cells: dict[str, str]
    """The cells by column, as they are written."""

    @property
    def place(self) -> str:
        """Where the row is, as a message says it."""
        return f"line {self.line}"

    def __getitem__(self, column: str) -> str:
        return tidy(self.cells.get(column, ""))


@dataclass(frozen=True)
class CsvTable:
    """The rows below a header, with the columns that were asked for."""

    location: str
    separator: str
    headings: dict[str, list[str]]
    """For each column, all the headings that could be it. The first is the one read."""
    rows: list[CsvRow]
    unused: dict[str, set[str]]
    """The headings of the other columns that hold anything, each with some of its cells."""

    def notes(self, also_unused: Iterable[str] = ()) -> tuple[str, ...]:
        """A note on the columns that are not read, if there are any."""
        names = [*self.unused, *also_unused]
        return (f"columns that are not used: {examples(names, most=12)}",) if names else ()

    def require_one(self, column: str, among: Collection[str]) -> None:
        """Refuses a table in which several of these headings could be the column."""
        rivals = [name for name in self.headings.get(column, []) if name in among]
        if len(rivals) > 1:
            choices = " or ".join(map(repr, rivals))
            raise InputError(f"{self.location}: the {column} could be {choices}; rename the other")

    def required(self, row: CsvRow, column: str) -> str:
        """A tidied cell, which must not be empty."""
        if not row[column]:
            raise InputError(f"{self.location}, line {row.line}: the {column} is empty")
        return row[column]


def rows_by(column: str, rows: Iterable[CsvRow]) -> dict[str, list[CsvRow]]:
    """The rows, grouped by their cell in a column."""
    groups: dict[str, list[CsvRow]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number or a time."""
    return bool(re.fullmatch(r"-?\d[\d.,:;]*", cell))


def tidy(text: str) -> str:
    """Text as it looks: composed accents, no invisible characters, single spaces."""
    composed = unicodedata.normalize("NFC", text)
    visible = INVISIBLE.sub("", composed)
    return " ".join(visible.split())


def heading(text: str) -> str:
    """A header's cell in snake case: `Start (s)` is `start_s`, and `endTime` is `end_time`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", tidy(text))
    words = re.findall(r"[^\W_]+", spaced.casefold())
    return "_".join(words)


def find_table(
    text: str, location: str, columns: Columns, optional: Collection[str] = ()
) -> CsvTable | None:
    """The rows below the first header that has the columns, or None if there is no such header."""
    required = [column for column in columns if column not in optional]
    # Most files are asked about most formats, so the answer must be quick.
    folded = text.casefold()
    if not all(_mentions(folded, columns[column]) for column in required):
        return None
    for separator in SEPARATORS:
        rows = _rows(text, separator, location)
        above: list[str] = []
        for line, cells in itertools.islice(rows, HEADER_WITHIN_ROWS):
            headings = [heading(cell) for cell in cells]
            found = _columns_among(headings, columns)
            # A sentence could hold the words of a header, so with spaces there may be no others.
            is_prose = separator == " " and len(cells) != sum(map(len, found.values()))
            if is_prose or not all(column in found for column in required):
                above = cells
                continue
            places = _places(found, headings, where=f"{location}, line {line}")
            table = CsvTable(location, separator, headings=found, rows=[], unused={})
            _fill(table, rows, header=cells, places=places)
            if _is_like_first_row(above, table, places):
                raise InputError(f"{location}, line {line}: the header stands below a row of data")
            return table
    return None


def _mentions(folded_text: str, names: Sequence[str]) -> bool:
    """Whether the first word of any of the headings occurs anywhere in the text."""
    return any(name.partition("_")[0] in folded_text for name in names)


def _columns_among(headings: list[str], columns: Columns) -> dict[str, list[str]]:
    """The columns that a header has, each with the headings that could be it."""
    found = {}
    for column, names in columns.items():
        present = [name for name in names if name in headings]
        if present:
            found[column] = present
    return found


def _places(found: dict[str, list[str]], headings: list[str], where: str) -> dict[str, int]:
    """The index in the header of each column that was found."""
    places = {}
    for column, names in found.items():
        name = names[0]
        if headings.count(name) > 1:
            raise InputError(f"{where}: the column {name!r} appears twice")
        places[column] = headings.index(name)
    return places


def _fill(
    table: CsvTable,
    rows: Iterator[tuple[int, list[str]]],
    header: list[str],
    places: dict[str, int],
) -> None:
    """Adds the rows below a header, without comments, empty rows and repeats of the header."""
    headings = [heading(cell) for cell in header]
    others = [index for index in range(len(header)) if index not in places.values()]
    for line, cells in rows:
        where = f"{table.location}, line {line}"
        is_comment = cells[0].startswith(("#", "```"))
        if is_comment and (table.separator == " " or not any(cells[1:])):
            continue
        if table.separator == " ":  # The last cell may hold spaces.
            cells = [*cells[: len(header) - 1], " ".join(cells[len(header) - 1 :])]
        if any(cells[len(header) :]):
            raise InputError(
                f"{where}: more cells than the header has; "
                f"quote text that holds {table.separator!r}"
            )
        wanted = {column: cells[index] for column, index in places.items() if index < len(cells)}
        # A note may run over several lines, but not over what looks like another row.
        spans_lines = any("\n" in cell for cell in wanted.values())
        if spans_lines or _swallows_row(cells, table.separator, columns=len(places)):
            raise InputError(f"{where}: a cell spans several lines; is a quote left open?")
        row = CsvRow(line, wanted)
        if all(heading(row[column]) == headings[index] for column, index in places.items()):
            continue
        for index in others:
            if index < len(cells) and cells[index]:
                kept = table.unused.setdefault(tidy(header[index]) or f"#{index + 1}", set())
                if len(kept) < UNUSED_CELLS_KEPT:
                    kept.add(cells[index])
        if any(wanted.values()):
            table.rows.append(row)


def _is_like_first_row(cells: list[str], table: CsvTable, places: dict[str, int]) -> bool:
    """Whether a row has numbers just where the table's first has, as after sorting a header in."""
    if not table.rows or len(cells) <= max(places.values()):
        return False
    expected = [is_number(table.rows[0][column]) for column in places]
    given = [is_number(cells[index]) for index in places.values()]
    return any(expected) and given == expected and all(cells[index] for index in places.values())


def _swallows_row(cells: list[str], separator: str, columns: int) -> bool:
    """Whether a cell runs on into a line with enough separators for so many columns."""
    for cell in cells:
        for later_line in cell.split("\n")[1:]:
            if later_line.count(separator) >= columns - 1:
                return True
    return False


def _rows(text: str, separator: str, location: str) -> Iterator[tuple[int, list[str]]]:
    """The stripped cells of each row that is not blank, with the line on which it starts."""
    if separator == " ":
        lines = enumerate(io.StringIO(text, newline=None), 1)
        yield from ((number, line.split()) for number, line in lines if line.strip())
        return
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{location}, line {line}: {error}") from None

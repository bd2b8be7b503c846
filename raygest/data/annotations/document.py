"""An annotation file whose format is yet to be told."""

import io
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from raygest import storage
from raygest.data.annotations.matching import Target
from raygest.data.annotations.segments import SPREADSHEET_ERROR, Annotation
from raygest.data.tables import Columns, CsvTable, find_table

MAX_BYTES = 64 << 20
OPENING_LINES = 20

Reader = Callable[[Target], Annotation]
"""Gives one video's annotation from a file that has been parsed."""


@dataclass(eq=False)
class Document:
    """A file's content, and the tier that is wanted of it."""

    location: str
    content: bytes
    tier: str
    _tables: dict[str, CsvTable | None] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        """The end of its name, in lower case."""
        return PurePath(self.location).suffix.lower()

    @cached_property
    def text(self) -> str:
        """Its content, which must be UTF-8."""
        return storage.as_text(self.content, self.location)

    @cached_property
    def opening(self) -> list[tuple[int, str]]:
        """The first of its `lines`."""
        return list(itertools.islice(self.lines(), OPENING_LINES))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are neither empty nor comments, with their numbers."""
        for number, written in enumerate(io.StringIO(self.text, newline=None), 1):
            # A spreadsheet adds quotes and empty cells, and its errors look like comments.
            line = written.replace('"', "").strip().strip("\x1a\ufeff").rstrip(",;")
            is_comment = line.startswith("#") and not SPREADSHEET_ERROR.match(line)
            if line and not is_comment:
                yield number, line

    def table(self, columns: Columns, optional: Collection[str]) -> CsvTable | None:
        """The table with these columns, if it has one. It is parsed only once."""
        key = repr((columns, optional))
        if key not in self._tables:
            self._tables[key] = find_table(self.text, self.location, columns, optional)
        return self._tables[key]

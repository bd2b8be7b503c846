"""Formatting for output: colours, times and escaping.

Users' text is escaped so that it stays text, whichever program opens the file.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Okabe and Ito's colours, then Paul Tol's: both sets are made for readers with any kind of
# colour blindness.
COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#F0E442", "#332288", "#882255", "#BBBBBB", "#222222", "#999933",
)  # fmt: skip
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def colour(number: int) -> str:
    """The colour at a place in the palette, which repeats when it runs out."""
    return COLOURS[number % len(COLOURS)]


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    for row in rows:
        writer.writerow([_escape_formula(cell) for cell in row])
    return file.getvalue()


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return re.sub(r"^(?=[=+\-@\t\r])", "'", cell)


def latex(text: str) -> str:
    """Text with LaTeX's special characters escaped."""
    return text.translate(str.maketrans(LATEX))


def markdown(text: str) -> str:
    """Text with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", text)


def clock(seconds: float) -> str:
    """A time as hh:mm:ss.mmm."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{milliseconds / 1000:06.3f}"


def size(count: float) -> str:
    """A number of bytes in MB or GB."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def look_ahead(seconds: float | None) -> str:
    """A mode's look-ahead as tables show it. None means that it needs the whole video."""
    return "video" if seconds is None else f"{seconds:g} s"


def flagged(label: str, is_unfamiliar: bool) -> str:
    """A predicted label as people are shown it."""
    return f"{label} (unfamiliar)" if is_unfamiliar else label


def examples(names: Iterable[object], most: int = 3) -> str:
    """The first few names in quotes, and how many more there are."""
    quoted = [repr(str(name)) for name in names]
    shown = ", ".join(quoted[:most])
    return f"{shown} and {len(quoted) - most} more" if len(quoted) > most else shown


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun, as in "1 model" and "8 models"."""
    if number == 1:
        return f"1 {singular}"
    return f"{number} {plural or singular + 's'}"

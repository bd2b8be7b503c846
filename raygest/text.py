"""Users' text stays text, whichever program opens the file."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Okabe and Ito's colours, then Paul Tol's: both sets are made for readers with any kind of colour blindness.
COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#F0E442", "#332288", "#882255", "#BBBBBB", "#222222", "#999933",
)  # fmt: skip
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
}
LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    file = io.StringIO()
    safe = (
        [re.sub(r"^(?=[=+\-@\t\r])", "'", cell) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    csv.writer(file, lineterminator="\n").writerows(safe)
    return file.getvalue()


def latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", text)


def clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def look_ahead(seconds: float | None) -> str:
    return "video" if seconds is None else f"{seconds:g} s"

"""The names of users and gestures: their order, and which of them may be one name spelt twice."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

STROKES = str.maketrans("øłıđħ", "olidh")  # Unicode keeps these letters whole.


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names by the value of the numbers in them, so that G2 comes before G10."""

    def key(name: str) -> tuple[str, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
        return padded, name

    return sorted(names, key=key)


def loosely(name: str) -> str:
    """A name without its case, Latin or Greek accents, separators and leading zeros."""
    text = unicodedata.normalize("NFKD", name).casefold().translate(STROKES)
    text = re.sub(r"(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+", "", text)
    text = re.sub(r"^(\d+)\.0+$", r"\1", text)  # As a spreadsheet writes a whole number.
    text = re.sub(r"(?<![\d.])0+(?=\d)", "", text)
    # A separator does count between digits, and so does a sign at either end.
    text = re.sub(r"(?<=\d)[\s_.,:/-]+(?=\d)", "|", text)
    text = re.sub(r"(?<=.)[\u2010-\u2015-](?=.)|[\s_.,:/()'\u2019]|#(?=\d)", "", text)
    return text or name


def spelling_clashes(kind: str, places: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A problem for each name that may be another spelling of an earlier one.

    `places` pairs names with where they are written. `kind` is what a message calls a name.
    """
    first_places: dict[str, str] = {}
    for name, place in places:
        first_places.setdefault(name, place)
    first_spellings: dict[str, str] = {}
    for name, place in first_places.items():
        first = first_spellings.setdefault(loosely(name), name)
        if first == name:
            continue
        difference = "case" if first.casefold() == name.casefold() else "spelling"
        yield (
            f"{place}: the {kind} {name!r} differs only in {difference} from {first!r} "
            f"({first_places[first]}); spell them alike, or clearly apart"
        )

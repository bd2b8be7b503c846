"""Files that list the videos of each fold: JIGSAWS's, and MS-TCN's bundles."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from raygest import storage
from raygest.data.entries import visible_files
from raygest.data.recording import Recording
from raygest.data.tables import tidy
from raygest.errors import InputError
from raygest.text import examples

BUNDLE = re.compile(r"(?P<side>train|val|test)(?:\.(?P<fold>.+))?\.bundle", re.IGNORECASE)
LISTING = re.compile(r"(?P<side>train|val|test)\.txt", re.IGNORECASE)
LATER_ITERATION = re.compile(r"itr_(?!1$)\d+")

Sides = dict[str, list[Recording]]
"""The recordings under `train`, `val` and `test`."""


def find_split_files(
    folder: str, note: Callable[[str], None], *, with_validation: bool
) -> dict[str, dict[str, str]]:
    """The location of each split file, by fold and then by side.

    They are JIGSAWS's `<fold>/itr_1/{Train,Test}.txt`, or MS-TCN's `{train,test}.<fold>.bundle`.
    """
    files: dict[str, dict[str, str]] = {}
    unused = []
    for path in visible_files(folder):
        match = BUNDLE.fullmatch(path.name) or LISTING.fullmatch(path.name)
        # A fold is read from its first iteration.
        is_unwanted = match and match["side"].lower() == "val" and not with_validation
        if not match or is_unwanted or LATER_ITERATION.fullmatch(path.parent.name):
            unused.append(path)
            continue
        name = match.groupdict().get("fold") or str(path.parent).removesuffix("/itr_1")
        side = match["side"].lower()
        location = storage.join(folder, str(path))
        first = files.setdefault(name, {}).setdefault(side, location)
        if first != location:
            raise InputError(f"{first} and {location}: two {side} lists of the fold {name}")
    if files and unused:
        note(f"{folder}: not used: {examples(unused)}")
    return files


def read_sides(files: dict[str, str], recordings: Sequence[Recording]) -> Sides:
    """One fold, from its files by side. Without its file, `train` or else `test` gets the rest."""
    sides: Sides = {"train": [], "val": [], "test": []}
    side_of: dict[str, str] = {}
    for side in [side for side in sides if side in files]:
        sides[side] = _listed(files[side], recordings)
        for recording in sides[side]:
            first = side_of.setdefault(recording.name, side)
            if first != side:
                listing = "training" if first == "train" else "validation"
                raise InputError(
                    f"{files[side]}: {recording.name} is also in the fold's {listing} list"
                )
    rest = [recording for recording in recordings if recording.name not in side_of]
    if "train" not in files:
        sides["train"] = rest
    elif "test" not in files:
        sides["test"] = rest
    return sides


def listed_paths(location: str) -> Iterator[tuple[int, PurePath]]:
    """The path on each line of a split file, with the line's number."""
    lines = storage.read_text(location).splitlines()
    for number, line in enumerate(map(tidy, lines), 1):
        if line and not line.startswith("#"):
            path = re.sub(r"^\S+\.txt ", "", line)  # JIGSAWS puts another name before the path.
            yield number, PurePath(path.replace("\\", "/"))


def _listed(location: str, recordings: Sequence[Recording]) -> list[Recording]:
    """The recordings that a split file names by path, by file name or by stem."""
    known = {recording.name for recording in recordings}
    names = set()
    for number, path in listed_paths(location):
        found = [name for name in (str(path), path.name, path.stem) if name in known]
        if not found:
            raise InputError(
                f"{location}, line {number}: DATA has no annotated video {path.stem!r}"
            )
        names.add(found[0])
    return [recording for recording in recordings if recording.name in names]

"""Which recordings a model learns from, and which it is scored on."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from raygest import storage
from raygest.data.catalog import visible_files
from raygest.data.dataset import Dataset, Recording, natural_order
from raygest.data.tables import tidy
from raygest.errors import InputError

BUNDLE = re.compile(r"(?P<side>train|test)\.(?P<fold>.+)\.bundle", re.IGNORECASE)
LISTING = re.compile(r"(?P<side>train|test)\.txt", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]

    def members(self) -> dict[str, list[str]]:
        return {"train": [r.name for r in self.train], "test": [r.name for r in self.test]}


def make_folds(dataset: Dataset, split: str = "user") -> list[Fold]:
    """`split` is `user`, `trial`, a number of groups of users, or a folder of split files."""
    recordings = dataset.annotated
    if split == "user":
        folds = _holding_out(recordings, lambda recording: recording.user)
    elif split == "trial":
        if lacking := [recording.video for recording in recordings if not recording.trial]:
            raise InputError(
                f"--split trial: {lacking[0]} has no trial; add a `trial` column to the manifest"
            )
        folds = _holding_out(recordings, lambda recording: recording.trial)
    elif split.isdecimal():
        if not 2 <= int(split) <= len(dataset.users):
            raise InputError(
                f"--split {split}: the number of folds must be from 2 to the {len(dataset.users)} users"
            )
        folds = grouped_folds(recordings, int(split))
    else:
        return _from_files(recordings, storage.absolute(split))
    if len(folds) < 2:
        raise InputError(
            f"{dataset.location}: leaving one {split} out needs at least two, but all are {folds[0].name!r}"
        )
    return folds


def grouped_folds(recordings: Sequence[Recording], count: int) -> list[Fold]:
    """Users are dealt in turn into at most `count` folds, which are named from 1."""
    users = natural_order({recording.user for recording in recordings})
    names = {user: str(number % count + 1) for number, user in enumerate(users)}
    return _holding_out(recordings, lambda recording: names[recording.user])


def choose_folds(folds: list[Fold], wanted: Sequence[str]) -> list[Fold]:
    """The folds with the wanted names, or all if none is named."""
    names = [fold.name for fold in folds]
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(
            f"--folds: there is no fold {unknown[0]!r}; the folds are {', '.join(names)}"
        )
    return [fold for fold in folds if not wanted or fold.name in wanted]


def _holding_out(recordings: Sequence[Recording], group: Callable[[Recording], str]) -> list[Fold]:
    return [
        Fold(
            name,
            tuple(r for r in recordings if group(r) != name),
            tuple(r for r in recordings if group(r) == name),
        )
        for name in natural_order(set(map(group, recordings)))
    ]


def _from_files(recordings: Sequence[Recording], folder: str) -> list[Fold]:
    """JIGSAWS's `<fold>/itr_1/{Train,Test}.txt`, or MS-TCN's `{train,test}.<fold>.bundle`."""
    files: dict[str, dict[str, str]] = {}
    for path in visible_files(folder):
        match = BUNDLE.fullmatch(path.name) or LISTING.fullmatch(path.name)
        if match and not re.fullmatch(
            r"itr_(?!1$)\d+", path.parent.name
        ):  # A fold is read from its first iteration.
            name = match.groupdict().get("fold") or str(path.parent).removesuffix("/itr_1")
            files.setdefault(name, {})[match["side"].lower()] = storage.join(folder, str(path))
    folds = []
    for name in natural_order(files):
        sides = {side: _listed(location, recordings) for side, location in files[name].items()}
        if len(sides) == 1:
            ((side, listed),) = sides.items()
            taken = _names(listed)
            sides["test" if side == "train" else "train"] = tuple(
                r for r in recordings if r.name not in taken
            )
        if both := _names(sides["train"]) & _names(sides["test"]):
            raise InputError(
                f"{files[name]['test']}: {min(both)} is also in the fold's training list"
            )
        if sides["test"] and not sides["train"]:
            raise InputError(f"{folder}: the fold {name} has nothing to train on")
        if sides["test"]:  # One of JIGSAWS's tasks has a user with no trials.
            folds.append(Fold(name, sides["train"], sides["test"]))
    if not folds:
        raise InputError(
            f"--split {folder}: not `user`, `trial`, a number, or a folder of split files with test videos"
        )
    return folds


def listed_paths(location: str) -> Iterator[tuple[int, PurePath]]:
    """The path on each line of a split file, with the line's number. JIGSAWS puts another name before it."""
    for number, line in enumerate(map(tidy, storage.read_text(location).splitlines()), 1):
        if line and not line.startswith("#"):
            yield number, PurePath(re.sub(r"^\S+\.txt ", "", line).replace("\\", "/"))


def _listed(location: str, recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    known, names = _names(recordings), set()
    for number, path in listed_paths(location):
        if not (found := [name for name in (str(path), path.name, path.stem) if name in known]):
            raise InputError(
                f"{location}, line {number}: DATA has no annotated video {path.stem!r}"
            )
        names.add(found[0])
    return tuple(recording for recording in recordings if recording.name in names)


def _names(recordings: Sequence[Recording]) -> set[str]:
    return {recording.name for recording in recordings}

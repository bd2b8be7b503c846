"""Which recordings a model learns from, and which it is scored on."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from raygest import storage
from raygest.data.dataset import Dataset
from raygest.data.entries import visible_files
from raygest.data.names import natural_order, spelling_clashes
from raygest.data.recording import Recording
from raygest.data.tables import tidy
from raygest.errors import InputError
from raygest.text import examples

BUNDLE = re.compile(r"(?P<side>train|test)\.(?P<fold>.+)\.bundle", re.IGNORECASE)
LISTING = re.compile(r"(?P<side>train|test)\.txt", re.IGNORECASE)
LATER_ITERATION = re.compile(r"itr_(?!1$)\d+")


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the recordings into a training set and a test set."""

    name: str
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]

    def members(self) -> dict[str, list[str]]:
        """The names of the recordings under `train` and `test`."""
        return {
            "train": [recording.name for recording in self.train],
            "test": [recording.name for recording in self.test],
        }


def make_folds(
    dataset: Dataset, split: str = "user", note: Callable[[str], None] = lambda text: None
) -> list[Fold]:
    """The cross-validation folds of the annotated recordings.

    `split` is `user`, `trial`, a number of groups of users, or a folder of split files. `note` is
    told what those leave unused.
    """
    recordings = dataset.annotated
    if split == "user":
        folds = _holding_out(recordings, lambda recording: recording.user)
    elif split == "trial":
        lacking = [recording.video for recording in recordings if not recording.trial]
        if lacking:
            raise InputError(
                f"--split trial: {lacking[0]} has no trial; add a `trial` column to the manifest"
            )
        trials = [(recording.trial, recording.video) for recording in recordings]
        clash = next(spelling_clashes("trial", trials), None)
        if clash:
            raise InputError(clash)
        folds = _holding_out(recordings, lambda recording: recording.trial)
        for fold in folds:
            _require_other_trials(fold)
    elif split.isdecimal():
        count = int(split)
        user_count = len(dataset.users)
        if count < 2 or count > user_count:
            raise InputError(
                f"--split {split}: the number of folds must be from 2 to the {user_count} users"
            )
        folds = grouped_folds(recordings, count)
    else:
        return _from_files(recordings, storage.absolute(split), note)
    if len(folds) < 2:
        raise InputError(
            f"{dataset.location}: leaving one {split} out needs at least two, "
            f"but all are {folds[0].name!r}"
        )
    return folds


def grouped_folds(recordings: Sequence[Recording], count: int) -> list[Fold]:
    """At most `count` folds, named from 1, into which the users are dealt in turn."""
    users = natural_order({recording.user for recording in recordings})
    names = {user: str(number % count + 1) for number, user in enumerate(users)}
    return _holding_out(recordings, lambda recording: names[recording.user])


def choose_folds(folds: list[Fold], wanted: Sequence[str]) -> list[Fold]:
    """The folds with the wanted names, or all if none is named."""
    names = [fold.name for fold in folds]
    unknown = [name for name in wanted if name not in names]
    if unknown:
        raise InputError(
            f"--folds: there is no fold {unknown[0]!r}; the folds are {', '.join(names)}"
        )
    return [fold for fold in folds if not wanted or fold.name in wanted]


def _holding_out(recordings: Sequence[Recording], group: Callable[[Recording], str]) -> list[Fold]:
    """A fold for each group, which tests on that group and trains on the others."""
    folds = []
    for name in natural_order(set(map(group, recordings))):
        train = tuple(recording for recording in recordings if group(recording) != name)
        test = tuple(recording for recording in recordings if group(recording) == name)
        folds.append(Fold(name, train, test))
    return folds


def _from_files(
    recordings: Sequence[Recording], folder: str, note: Callable[[str], None]
) -> list[Fold]:
    """The folds that a folder of split files defines."""
    files = _split_files(folder, note)
    folds = []
    for name in natural_order(files):
        fold = _read_fold(name, files[name], recordings)
        if not fold.test:  # One of JIGSAWS's tasks has a user with no trials.
            note(f"{folder}: the fold {name} has no test video, so is left out")
            continue
        if not fold.train:
            raise InputError(f"{folder}: the fold {name} has nothing to train on")
        _require_other_trials(fold)
        folds.append(fold)
    if not folds:
        raise InputError(
            f"--split {folder}: not `user`, `trial`, a number, "
            "or a folder of split files with test videos"
        )
    unlisted = _without(recordings, [each for fold in folds for each in fold.train + fold.test])
    if unlisted:
        note(f"{folder}: no fold lists {examples(recording.name for recording in unlisted)}")
    return folds


def _require_other_trials(fold: Fold) -> None:
    """Refuses a fold that trains on another camera's video of a trial that it holds out."""
    trained = {hashed: each for each in fold.train for hashed in each.trial_hashes}
    for recording in fold.test:
        shared = recording.trial_hashes.intersection(trained)
        if shared:
            raise InputError(
                f"fold {fold.name}: holds out {recording.video}, "
                f"but trains on {trained[min(shared)].video}, which shows the same trial"
            )


def _split_files(folder: str, note: Callable[[str], None]) -> dict[str, dict[str, str]]:
    """The location of each split file, by fold and then by side, which is `train` or `test`.

    They are JIGSAWS's `<fold>/itr_1/{Train,Test}.txt`, or MS-TCN's `{train,test}.<fold>.bundle`.
    """
    files: dict[str, dict[str, str]] = {}
    unused = []
    for path in visible_files(folder):
        match = BUNDLE.fullmatch(path.name) or LISTING.fullmatch(path.name)
        # A fold is read from its first iteration.
        if not match or LATER_ITERATION.fullmatch(path.parent.name):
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


def _read_fold(name: str, files: dict[str, str], recordings: Sequence[Recording]) -> Fold:
    """One fold, from its split files by side. A side without a file gets all other recordings."""
    sides = {side: _listed(location, recordings) for side, location in files.items()}
    if "train" not in sides:
        sides["train"] = _without(recordings, sides["test"])
    if "test" not in sides:
        sides["test"] = _without(recordings, sides["train"])
    in_both = _names(sides["train"]) & _names(sides["test"])
    if in_both:
        raise InputError(f"{files['test']}: {min(in_both)} is also in the fold's training list")
    return Fold(name, train=sides["train"], test=sides["test"])


def listed_paths(location: str) -> Iterator[tuple[int, PurePath]]:
    """The path on each line of a split file, with the line's number."""
    lines = storage.read_text(location).splitlines()
    for number, line in enumerate(map(tidy, lines), 1):
        if line and not line.startswith("#"):
            path = re.sub(r"^\S+\.txt ", "", line)  # JIGSAWS puts another name before the path.
            yield number, PurePath(path.replace("\\", "/"))


def _listed(location: str, recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """The recordings that a split file names by path, by file name or by stem."""
    known = _names(recordings)
    names = set()
    for number, path in listed_paths(location):
        found = [name for name in (str(path), path.name, path.stem) if name in known]
        if not found:
            raise InputError(
                f"{location}, line {number}: DATA has no annotated video {path.stem!r}"
            )
        names.add(found[0])
    return tuple(recording for recording in recordings if recording.name in names)


def _without(recordings: Sequence[Recording], taken: Sequence[Recording]) -> tuple[Recording, ...]:
    names = _names(taken)
    return tuple(recording for recording in recordings if recording.name not in names)


def _names(recordings: Sequence[Recording]) -> set[str]:
    return {recording.name for recording in recordings}

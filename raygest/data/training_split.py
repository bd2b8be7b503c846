"""The one split of `raygest train`, into training, validation and test videos."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from raygest import storage
from raygest.data.dataset import Dataset
from raygest.data.folds import (
    Fold,
    choose_folds,
    from_split_files,
    grouped_folds,
    require_other_trials,
    scorable,
)
from raygest.data.names import natural_order
from raygest.data.provenance import Provenance
from raygest.data.recording import Recording
from raygest.data.split_files import Sides
from raygest.errors import InputError

FINAL = "final"
CALIBRATION = "calibration"
CALIBRATION_GROUPS = 3  # One in so many training users is set aside for it.
COUNTS = re.compile(r"(\d{1,6}):(\d{1,6}):(\d{1,6})")
SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def training_split(
    dataset: Dataset, split: str, wanted: Sequence[str], note: Callable[[str], None]
) -> Fold:
    """The split that `--split` gives, or else DATA itself. With none, all is trained on.

    `split` is a folder of split files, of whose folds one is `wanted`, or counts like `32:8:40`.
    """
    recordings = dataset.annotated
    split = split or dataset.split_files or ""
    counts = COUNTS.fullmatch(split)
    if split and not counts:
        fold = _from_files(recordings, storage.absolute(split), wanted, note)
    elif wanted:
        raise InputError("--fold chooses among split files, but --split names no folder of them")
    else:
        sides = _by_counts(recordings, counts) if counts else _by_column(dataset)
        fold = Fold(FINAL, tuple(sides["train"]), scorable(sides["test"]), scorable(sides["val"]))
    if not fold.train:
        raise InputError(f"{dataset.location}: the split has nothing to train on")
    require_other_trials(fold)
    return replace(fold, name=FINAL, is_final=True)


def calibration_fold(fold: Fold, inherited: Provenance) -> Fold | None:
    """A fold within the training videos, whose held-out users are new to the initial weights."""
    known = inherited.training_users(fold.train)
    new = [recording for recording in scorable(fold.train) if recording.user not in known]
    if not new:
        return None
    held_out = grouped_folds(new, CALIBRATION_GROUPS)[-1].test
    users = {recording.user for recording in held_out}
    trials = frozenset().union(*(recording.trial_hashes for recording in held_out))
    train = tuple(
        recording
        for recording in fold.train
        if recording.user not in users and trials.isdisjoint(recording.trial_hashes)
    )
    return Fold(CALIBRATION, train, held_out) if train else None


def _from_files(
    recordings: Sequence[Recording], folder: str, wanted: Sequence[str], note: Callable[[str], None]
) -> Fold:
    folds = from_split_files(recordings, folder, note, with_validation=True)
    if not folds:
        raise InputError(
            f"--split {folder}: neither counts like 32:8:40 nor a folder of split files"
        )
    first, *others = choose_folds(folds, wanted)
    if others:
        note(f"{folder}: holds {len(folds)} folds, of which {first.name} is used; see --fold")
    return first


def _by_counts(recordings: Sequence[Recording], counts: re.Match[str]) -> Sides:
    train, val, test = map(int, counts.groups())
    if train + val + test != len(recordings):
        raise InputError(
            f"--split {counts[0]}: DATA has {len(recordings)} annotated videos, "
            f"not {train + val + test}"
        )
    by_name = {recording.name: recording for recording in recordings}
    ordered = [by_name[name] for name in natural_order(by_name)]
    return {
        "train": ordered[:train],
        "val": ordered[train : train + val],
        "test": ordered[train + val :],
    }


def _by_column(dataset: Dataset) -> Sides:
    sides: Sides = {side: [] for side in SPELLINGS}
    side_of = {spelling: side for side, spellings in SPELLINGS.items() for spelling in spellings}
    if not any(recording.split for recording in dataset.annotated):
        side_of[""] = "train"
    for recording in dataset.annotated:
        side = side_of.get(recording.split.casefold())
        if side is None:
            found = repr(recording.split) if recording.split else "empty"
            raise InputError(
                f"{dataset.location}: the split of {recording.name} is {found}, "
                "but should be train, val or test"
            )
        sides[side].append(recording)
    return sides

"""Which recordings a model learns from, and which it is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raygest import storage
from raygest.data.dataset import Dataset
from raygest.data.names import natural_order, spelling_clashes
from raygest.data.recording import Recording
from raygest.data.split_files import find_split_files, read_sides
from raygest.errors import InputError
from raygest.text import examples


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the recordings into a training set and a test set."""

    name: str
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]
    validation: tuple[Recording, ...] = ()
    is_final: bool = False
    """Whether its model is the one for use."""

    @property
    def held_out(self) -> tuple[Recording, ...]:
        """The recordings that it predicts, and does not train on."""
        return self.validation + self.test

    @property
    def shared_users(self) -> list[str]:
        """The users who are on more than one side."""
        train, validation, test = (
            {recording.user for recording in side}
            for side in (self.train, self.validation, self.test)
        )
        return natural_order(train & (validation | test) | validation & test)

    def members(self) -> dict[str, list[str]]:
        """The names of the recordings under `train`, `test` and, if there are any, `val`."""
        sides = {"train": self.train, "test": self.test}
        if self.validation:
            sides["val"] = self.validation
        return {name: [recording.name for recording in side] for name, side in sides.items()}


def make_folds(
    dataset: Dataset, split: str = "user", note: Callable[[str], None] = lambda text: None
) -> list[Fold]:
    """The cross-validation folds of the annotated recordings.

    `split` is `user`, `trial`, a number of groups of users, or a folder of split files. `note` is
    told what those leave unused.
    """
    recordings = dataset.annotated
    if not scorable(recordings):
        raise InputError(f"{dataset.location}: all labels are a model's, so nothing can be scored")
    if split == "user" and dataset.split_files:
        split = dataset.split_files
    if split == "user":
        if not dataset.has_users and dataset.layout == "manifest":
            raise InputError(
                f"{dataset.location}: no user is given; add a column `user`, "
                "or hold out groups of videos with --split 5, or use `raygest train`"
            )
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
    elif split.isdecimal():
        count = int(split)
        user_count = len(dataset.users)
        if count < 2 or count > user_count:
            raise InputError(
                f"--split {split}: the number of folds must be from 2 to the {user_count} users"
            )
        folds = grouped_folds(recordings, count)
    else:
        folder = storage.absolute(split)
        folds = _tested(from_split_files(recordings, folder, note), folder, note)
    if not folds[0].train:
        raise InputError(
            f"{dataset.location}: leaving one {split} out needs at least two, "
            f"but all are {folds[0].name!r}"
        )
    is_by_user = dataset.has_users and (split == "user" or split.isdecimal())
    if not is_by_user:  # Otherwise the check of the data has ruled this out.
        for fold in folds:
            require_other_trials(fold)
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


def scorable(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """Those of some held-out recordings that may be scored. The others are not used at all."""
    return tuple(recording for recording in recordings if recording.is_scorable)


def _holding_out(recordings: Sequence[Recording], group: Callable[[Recording], str]) -> list[Fold]:
    """A fold for each group that can be scored, which trains on the other groups."""
    folds = []
    for name in natural_order(set(map(group, scorable(recordings)))):
        train = tuple(recording for recording in recordings if group(recording) != name)
        test = scorable([recording for recording in recordings if group(recording) == name])
        folds.append(Fold(name, train, test))
    return folds


def from_split_files(
    recordings: Sequence[Recording],
    folder: str,
    note: Callable[[str], None],
    *,
    with_validation: bool = False,
) -> list[Fold]:
    """The folds that a folder of split files defines."""
    files = find_split_files(folder, note, with_validation=with_validation)
    folds = []
    listed = set()
    for name in natural_order(files):
        sides = read_sides(files[name], recordings)
        listed |= {recording.name for side in sides.values() for recording in side}
        fold = Fold(name, tuple(sides["train"]), scorable(sides["test"]), scorable(sides["val"]))
        if not fold.train:
            raise InputError(f"{folder}: the fold {name} has nothing to train on")
        folds.append(fold)
    unlisted = [recording.name for recording in recordings if recording.name not in listed]
    if folds and unlisted:
        note(f"{folder}: no fold lists {examples(unlisted)}")
    return folds


def _tested(folds: list[Fold], folder: str, note: Callable[[str], None]) -> list[Fold]:
    """Those folds of split files that have test videos."""
    for fold in folds:
        if not fold.test:  # One of JIGSAWS's tasks has a user with no trials.
            note(f"{folder}: the fold {fold.name} has no test video, so is left out")
    tested = [fold for fold in folds if fold.test]
    if not tested:
        raise InputError(
            f"--split {folder}: not `user`, `trial`, a number, "
            "or a folder of split files with test videos"
        )
    return tested


def require_other_trials(fold: Fold) -> None:
    """Refuses a fold that learns from another camera's video of a trial that it holds out."""
    pairs = {"trains": (fold.train, fold.held_out), "validates": (fold.validation, fold.test)}
    for use, (seen, held_out) in pairs.items():
        by_hash = {hashed: each for each in seen for hashed in each.trial_hashes}
        for recording in held_out:
            shared = recording.trial_hashes.intersection(by_hash)
            if shared:
                raise InputError(
                    f"fold {fold.name}: holds out {recording.video}, "
                    f"but {use} on {by_hash[min(shared)].video}, which shows the same trial"
                )

"""Which recordings a model learns from, and which it is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass

from raygest.data.dataset import Dataset, Recording
from raygest.errors import InputError


@dataclass(frozen=True)
class Fold:
    name: str
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]


def user_folds(dataset: Dataset) -> list[Fold]:
    """A fold for each user, who is held out of it."""
    if len(dataset.users) < 2:
        raise InputError(f"{dataset.location}: leaving one user out needs two users or more, not {dataset.users}")
    return [
        Fold(
            user,
            tuple(recording for recording in dataset.annotated if recording.user != user),
            tuple(recording for recording in dataset.annotated if recording.user == user),
        )
        for user in dataset.users
    ]


def choose_folds(folds: list[Fold], wanted: Sequence[str]) -> list[Fold]:
    """The folds with the wanted names, or all if none is named."""
    names = [fold.name for fold in folds]
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(f"--folds: there is no fold {unknown[0]!r}; the folds are {', '.join(names)}")
    return [fold for fold in folds if not wanted or fold.name in wanted]

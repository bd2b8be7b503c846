"""A study that goes on to more folds or repeats keeps what a smaller one has finished."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.training.status import RECORD

EXTENT = ("folds", "repeats", "users_on_both_sides")  # The last follows from the folds.
VERDICT = "failed.txt"  # Stands for the record of a fold that its candidate cannot train.
SEARCH_FOLDERS = ("search", "winners")


def differ_in_extent_alone(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two runs' settings differ, but only in which folds they name and in the repeats."""
    if one == other or "folds" not in one:
        return False
    others = (one.keys() | other.keys()) - set(EXTENT)
    if any(one.get(key) != other.get(key) for key in others):
        return False
    common = one["folds"].keys() & other["folds"].keys()
    return all(one["folds"][name] == other["folds"][name] for name in common)


def is_part(smaller: Mapping[str, Any], larger: Mapping[str, Any]) -> bool:
    """Whether two runs' settings differ only in that the second has more folds or repeats."""
    if not differ_in_extent_alone(smaller, larger):
        return False
    has_its_folds = smaller["folds"].keys() <= larger["folds"].keys()
    return has_its_folds and smaller["repeats"] <= larger["repeats"]


def copy_finished_work(source: str, target: str) -> bool:
    """Copies a run's searches, and its finished folds that the target lacks. Says if there are any.

    What marks a fold as finished goes last, so a copy that breaks off only loses time.
    """
    names = [PurePath(name) for name in storage.list_files(source)]
    names = [name for name in names if name.parts[0] in ("folds", "final", *SEARCH_FOLDERS)]
    present = set(map(PurePath, storage.list_files(target)))
    records = [name for name in names if name.name in (RECORD, VERDICT) and name not in present]
    marks = set(records)
    finished = {record.parent for record in records}
    searches = [name for name in names if str(name.parent) in SEARCH_FOLDERS]
    work = [name for name in names if finished.intersection(name.parents) and name not in marks]
    for name in [*searches, *work, *records]:
        if not name.name.startswith("."):
            storage.duplicate(storage.join(source, str(name)), storage.join(target, str(name)))
    return bool(records)

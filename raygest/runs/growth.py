"""A study that goes on to more folds or repeats keeps what a smaller one has finished."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.training.status import RECORD

EXTENT = ("folds", "repeats", "users_on_both_sides")  # The last follows from the folds.
VERDICT = "failed.txt"  # Stands for the record of a fold that its candidate cannot train.
SEARCH_FOLDERS = ("search", "winners")


def is_part(smaller: Mapping[str, Any], larger: Mapping[str, Any]) -> bool:
    """Whether two runs' settings differ only in that the second has more folds or repeats."""
    if smaller == larger or "folds" not in smaller:
        return False
    others = (smaller.keys() | larger.keys()) - set(EXTENT)
    if any(smaller.get(key) != larger.get(key) for key in others):
        return False
    has_its_folds = all(
        larger["folds"].get(name) == fold for name, fold in smaller["folds"].items()
    )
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

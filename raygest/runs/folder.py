"""The run folder is a job's record. It belongs to one set of settings, and to one job at a time."""

import hashlib
import itertools
import json
import platform
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygest import __version__, storage
from raygest.config import with_later_keys, without_later_keys
from raygest.errors import InputError
from raygest.metrics.scores import TITLES
from raygest.metrics.tables import SCHEMA, means_by, score_sequences
from raygest.report.findings import Findings
from raygest.report.page import render
from raygest.runs import growth
from raygest.training.version import Maker, describe, maker_of, this_maker, trains_alike

if TYPE_CHECKING:
    from raygest.tracking.runs import Run

FORMAT = 1
IDENTITY = "run.json"
RESULTS = "results.json"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
TO_CORRECT = "to_correct.csv"
PACKAGES = ("torch", "ray", "mlflow", "av", "numpy", "pyarrow")
FOLDERS = ("folds", "final", "search", "winners", "ray")
EVALUATION_FOLDERS = ("model", "videos", "segments", TO_CORRECT)
EARLIER = "earlier"
MARKS_OF_DONE = (RESULTS, "fold.json")
LONGEST_DIFFERENCE_SHOWN = 60


@dataclass(frozen=True)
class RunFolder:
    """A run folder that this job holds."""

    location: str
    key: str
    """Ties the folder to its MLflow runs."""
    settings: dict[str, Any]
    begun_by: Maker

    @property
    def name(self) -> str:
        """The folder's own name."""
        return PurePath(self.location).name

    def path(self, *parts: str) -> str:
        """A location within the folder."""
        return storage.join(self.location, *parts)

    def results(self) -> dict[str, Any] | None:
        """The content of `results.json`, if the run is finished."""
        return read_results(self.location) if storage.is_file(self.path(RESULTS)) else None

    def write_results(
        self, results: Mapping[str, Any], predictions: Iterable[pa.Table]
    ) -> dict[str, Any]:
        """Writes the predictions, the report and last `results.json`, whose content it returns."""
        versions = {"python": platform.python_version(), "raygest": __version__}
        versions |= {name: version(name) for name in PACKAGES}
        whole = {"format": FORMAT, **results, "settings": self.settings, "versions": versions}
        location = self.path(PREDICTIONS)
        storage.write_tables(location, itertools.chain([SCHEMA.empty_table()], predictions))
        page = render([Findings(self.name, whole, partial(storage.read_tables, location))])
        storage.write_bytes(self.path(REPORT), page.encode())
        storage.write_json(self.path(RESULTS), whole)
        return whole

    def record(self, run: "Run", results: Mapping[str, Any], status: str = "FINISHED") -> None:
        """Completes the MLflow run of a folder that has its results."""
        if run.finished:
            return
        run.log_entries(results["videos"])
        run.log_calibration(results.get("calibration", {}))
        run.client.set_tag(run.id, "selection_score", results["selection_score"])
        for name in (RESULTS, PREDICTIONS, REPORT):
            run.log_file(self.path(name))
        run.end(status)


def read_results(folder: str) -> dict[str, Any]:
    """The content of a finished run's `results.json`."""
    location = storage.join(folder, RESULTS)
    if not storage.is_file(location):
        raise InputError(f"{folder}: has no {RESULTS}, so is no run folder or an unfinished one")
    results = _read_record(location, ("summary", "folds", "settings"))
    if any(TITLES.keys() - scores.keys() for scores in results["summary"].values()):
        _add_later_metrics(results, storage.join(folder, PREDICTIONS))
    return results


def read_settings(folder: str) -> dict[str, Any] | None:
    """The settings that a folder belongs to, if it is a run folder."""
    location = storage.join(folder, IDENTITY)
    if not storage.is_file(location):
        return None
    settings: dict[str, Any] = _read_record(location, ("key", "settings"))["settings"]
    return settings


def began_under_0_1(folder: str) -> bool:
    """Whether a run folder is one of release 0.1.0, whose recipes had no `region`."""
    record = storage.read_json(storage.join(folder, IDENTITY), FORMAT, ("settings",))
    return "region" not in record["settings"].get("recipe", {})


@contextmanager
def claim(
    out: str | None,
    title: str,
    settings: Mapping[str, Any],
    *,
    fresh: bool = False,
    say: Callable[[str], None] = lambda text: None,
) -> Iterator[RunFolder]:
    """The folder for these settings: new, or as an earlier attempt with the same ones left it.

    A run of fewer folds or repeats is carried on. For a `fresh` one, an earlier run is moved aside.
    `say` is told of either.
    """
    location = storage.absolute(out) if out else _default_folder(title, settings)
    storage.require_reachable(location)
    names = [name for name in storage.list_files(location) if not name.startswith(".")]
    if names and IDENTITY not in names:
        raise InputError(f"{location}: the folder holds other files; give --out a new or empty one")
    identity = storage.join(location, IDENTITY)
    wanted = as_stored(settings)
    with storage.locked(location):
        if fresh and storage.is_file(identity):
            say(f"The earlier run is kept in {_set_aside(location)}.")
        if fresh or not storage.is_file(identity):
            _begin(location, wanted, this_maker())
            if not fresh and not out:
                _take_over_parts(location, title, wanted, say)
        earlier = _read_record(identity, ("key", "settings"))
        if growth.is_part(earlier["settings"], wanted):
            require_same_training(location, [maker_of(earlier)])
            kept = _set_aside(location, only_results=True)
            say(f"The run grows to more folds or repeats. What it reported is kept in {kept}.")
            _begin(location, wanted, maker_of(earlier))
            earlier = _read_record(identity, ("key", "settings"))
        if growth.differ_in_extent_alone(earlier["settings"], wanted):
            folds = ",".join(earlier["settings"]["folds"])
            raise InputError(
                f"{location}: holds a run of --folds {folds} and --repeats "
                f"{earlier['settings']['repeats']}; ask for at least those to keep its work, "
                "or give --out another folder"
            )
        differences = list(_differences(earlier["settings"], wanted))
        if differences:
            raise InputError(
                f"{location}: holds a run with other settings ({'; '.join(differences[:3])}); "
                "give --out another folder, or add --fresh"
            )
        storage.remove_partial(location)
        yield RunFolder(location, earlier["key"], wanted, maker_of(earlier))


def default_folders(title: str) -> list[str]:
    """The folders of the runs that had this title and no `--out`."""
    runs = storage.join(storage.home(), "runs")
    prefix = f"{storage.safe_name(title)}-"
    names = [name for name in storage.list_folders(runs) if name.startswith(prefix)]
    return [storage.join(runs, name) for name in names]


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as they come back from a JSON file, where tuples are lists."""
    stored: dict[str, Any] = json.loads(json.dumps(settings))
    return stored


def _begin(location: str, settings: Mapping[str, Any], maker: Maker) -> None:
    """Gives a folder to these settings, under a key that MLflow does not know yet."""
    record = {"format": FORMAT, "key": uuid.uuid4().hex, "made_by": maker, "settings": settings}
    storage.write_json(storage.join(location, IDENTITY), record)


def require_same_training(location: str, makers: Iterable[Maker]) -> None:
    """Refuses to go on with work that was done when training computed something else."""
    for maker in makers:
        if not trains_alike(maker):
            raise InputError(
                f"{location}: holds work of {describe(maker)}, which trained differently; "
                "add --fresh to start anew, which keeps that work, or go on with that release"
            )


def _take_over_parts(
    location: str, title: str, settings: Mapping[str, Any], say: Callable[[str], None]
) -> None:
    """Gives a new run the finished work of those default folders that hold a part of it."""
    for folder in default_folders(title):
        try:
            record = _read_record(storage.join(folder, IDENTITY), ("key", "settings"))
        except InputError:  # Another run's damaged folder.
            continue
        is_usable = trains_alike(maker_of(record)) and growth.is_part(record["settings"], settings)
        if is_usable and growth.copy_finished_work(folder, location):
            say(f"Finished work is taken from {folder}.")
            if "search" in settings:  # Another run's models may be of other winners.
                return


def _set_aside(location: str, *, only_results: bool = False) -> str:
    """Moves a run's work to a folder within its own, which it returns. Other files stay.

    It is whole there before anything is removed here, and what marks work as done goes first.
    """
    job = _read_record(storage.join(location, IDENTITY), ("key", "settings"))["settings"].get("job")
    own = [RESULTS, PREDICTIONS, REPORT]
    if not only_results:
        own += EVALUATION_FOLDERS if job == "evaluate" else FOLDERS
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    kept = storage.join(location, EARLIER, stamp)
    names = [name for name in storage.list_files(location) if PurePath(name).parts[0] in own]
    for name in [IDENTITY, *names]:
        storage.duplicate(storage.join(location, name), storage.join(kept, name))
    storage.remove_files(location, [name for name in names if name.endswith(MARKS_OF_DONE)])
    storage.remove_files(location, names)
    return kept


def _default_folder(title: str, settings: Mapping[str, Any]) -> str:
    identity = dict(settings)
    if "recipe" in identity:
        identity["recipe"] = without_later_keys(identity["recipe"])
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return storage.join(storage.home(), "runs", f"{storage.safe_name(title)}-{digest[:10]}")


def _read_record(location: str, keys: tuple[str, ...]) -> dict[str, Any]:
    """A file that holds a run's settings, with its recipe as this release spells it."""
    record = storage.read_json(location, FORMAT, keys)
    settings = record["settings"]
    if "recipe" in settings:
        settings["recipe"] = with_later_keys(settings["recipe"])
    return record


def _add_later_metrics(results: dict[str, Any], predictions: str) -> None:
    """Scores a run of release 0.1.0 again, for the metrics that it did not have."""
    results["videos"] = score_sequences(storage.read_tables(predictions))
    for mode, means in means_by("mode", results["videos"]).items():
        results["summary"][mode] = means | results["summary"][mode]


def _differences(earlier: Any, now: Any, path: str = "") -> Iterator[str]:
    if isinstance(earlier, dict) and isinstance(now, dict):
        for key in earlier | now:
            yield from _differences(earlier.get(key), now.get(key), f"{path}.{key}".lstrip("."))
    elif earlier == now:
        return
    elif len(f"{earlier}{now}") > LONGEST_DIFFERENCE_SHOWN:
        yield f"{path} differs"
    else:
        yield f"{path} was {earlier}, not {now}"

"""The run folder is a job's record. It belongs to one set of settings, and to one job at a time."""

import hashlib
import json
import platform
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygest import storage
from raygest.errors import InputError
from raygest.report.findings import Findings
from raygest.report.page import render

if TYPE_CHECKING:
    from raygest.tracking.runs import Run

FORMAT = 1
IDENTITY = "run.json"
RESULTS = "results.json"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
PACKAGES = ("raygest", "torch", "ray", "mlflow", "av", "numpy", "pyarrow")


@dataclass(frozen=True)
class RunFolder:
    location: str
    key: str  # Ties the folder to its MLflow runs.
    settings: dict[str, Any]

    @property
    def name(self) -> str:
        return PurePath(self.location).name

    def path(self, *parts: str) -> str:
        return storage.join(self.location, *parts)

    def results(self) -> dict[str, Any] | None:
        return read_results(self.location) if storage.is_file(self.path(RESULTS)) else None

    def write_results(self, results: Mapping[str, Any], predictions: pa.Table) -> dict[str, Any]:
        """`results.json` comes last: a folder that has it is complete."""
        versions = {"python": platform.python_version()} | {
            name: version(name) for name in PACKAGES
        }
        whole = {"format": FORMAT, **results, "settings": self.settings, "versions": versions}
        storage.write_table(self.path(PREDICTIONS), predictions)
        storage.write_bytes(
            self.path(REPORT), render([Findings(self.name, whole, predictions)]).encode()
        )
        storage.write_json(self.path(RESULTS), whole)
        return whole

    def record(self, run: "Run", results: Mapping[str, Any], status: str = "FINISHED") -> None:
        """Completes the MLflow run of a folder that has its results."""
        if not run.finished:
            run.log_entries(results["videos"])
            run.client.set_tag(run.id, "selection_score", results["selection_score"])
            for name in (RESULTS, PREDICTIONS, REPORT):
                run.log_file(self.path(name))
            run.end(status)


def read_results(folder: str) -> dict[str, Any]:
    if not storage.is_file(storage.join(folder, RESULTS)):
        raise InputError(f"{folder}: has no {RESULTS}, so is no run folder or an unfinished one")
    return storage.read_json(
        storage.join(folder, RESULTS), FORMAT, ("summary", "folds", "settings")
    )


@contextmanager
def claim(out: str | None, title: str, settings: Mapping[str, Any]) -> Iterator[RunFolder]:
    """The folder for these settings: new, or as an earlier attempt with the same settings left it."""
    text = json.dumps(settings, sort_keys=True)
    default_name = f"{storage.safe_name(title)}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"
    location = storage.absolute(out) if out else storage.join(storage.home(), "runs", default_name)
    identity, wanted = storage.join(location, IDENTITY), json.loads(json.dumps(settings))
    storage.require_reachable(location)
    others = [name for name in storage.list_files(location) if not name.startswith(".")]
    if others and IDENTITY not in others:
        raise InputError(f"{location}: the folder holds other files; give --out a new or empty one")
    with storage.locked(location):
        if not storage.is_file(identity):
            storage.write_json(
                identity, {"format": FORMAT, "key": uuid.uuid4().hex, "settings": wanted}
            )
        earlier = storage.read_json(identity, FORMAT, ("key", "settings"))
        if differences := "; ".join(list(_differences(earlier["settings"], wanted))[:3]):
            raise InputError(
                f"{location}: holds a run with other settings ({differences}); give --out another folder"
            )
        storage.remove_partial(location)
        yield RunFolder(location, earlier["key"], wanted)


def _differences(earlier: Any, now: Any, path: str = "") -> Iterator[str]:
    if isinstance(earlier, dict) and isinstance(now, dict):
        for key in earlier | now:
            yield from _differences(earlier.get(key), now.get(key), f"{path}.{key}".lstrip("."))
    elif earlier != now:
        yield (
            f"{path} differs" if len(f"{earlier}{now}") > 60 else f"{path} was {earlier}, not {now}"
        )

"""A job's record in MLflow: a parent run, and a child for each fold.

Only the job's driver writes, and every write can be repeated, so a record that an outage or a kill left
incomplete is completed from the run folder by the next attempt.
"""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from raygest import storage
from raygest.errors import without_passwords
from raygest.metrics.tables import VideoScores, means_by
from raygest.tracking.pyfunc import save_pyfunc

KEY = "raygest.key"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_own_store()}"


def shown_uri() -> str:
    return without_passwords(tracking_uri())


def connect() -> MlflowClient:
    storage.local_home().mkdir(parents=True, exist_ok=True)
    with FileLock(
        storage.local_home() / "mlflow.lock"
    ):  # Processes race to create a new SQLite store's tables.
        if tracking_uri() == f"sqlite:///{_own_store()}" and not _own_store().exists():
            with storage.writing(
                str(_own_store())
            ) as path:  # A store that was killed half made would never open.
                MlflowClient(f"sqlite:///{path}")
        return MlflowClient(tracking_uri(), tracking_uri())


def metric_name(*parts: str) -> str:
    """A name that MLflow accepts for any parts. Different parts give different names."""
    return "/".join(map(storage.safe_name, parts))


def flatten(scores: Mapping[str, Any], *prefix: str) -> dict[str, float]:
    """Nested numbers as metrics."""
    flat: dict[str, float] = {}
    for name, value in scores.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, *prefix, name)
        elif value is not None:
            flat[metric_name(*prefix, name)] = value
    return flat


class Run:
    """The MLflow run that has a key, created if there is none."""

    def __init__(
        self,
        client: MlflowClient,
        key: str,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
    ) -> None:
        self.client, self._key, self._params = client, key, params
        experiment = _experiment(client)
        found = client.search_runs([experiment], f"tags.`{KEY}` = '{key}'", max_results=1)
        run = (
            found[0]
            if found
            else client.create_run(experiment, tags={KEY: key, **tags}, run_name=name)
        )
        self.id: str = run.info.run_id
        self.artifact_uri: str = run.info.artifact_uri
        self.finished: bool = run.info.status == "FINISHED"
        self._logged = {
            name: max(m.step for m in client.get_metric_history(self.id, name))
            for name in run.data.metrics
            if not self.finished
        }
        if not self.finished:
            client.update_run(self.id, "RUNNING")
            client.log_batch(
                self.id,
                params=[Param(k, str(v)) for k, v in params.items() if k not in run.data.params],
            )

    def child(self, name: str, params: Mapping[str, Any]) -> "Run":
        key = hashlib.sha256(f"{self._key}/{name}".encode()).hexdigest()
        return Run(
            self.client, key, name, {**self._params, **params}, {"mlflow.parentRunId": self.id}
        )

    def log_curves(self, curves: Mapping[str, Sequence[Sequence[float]]]) -> None:
        """Logs the (step, value) points that lie past those already there."""
        now = int(time.time() * 1000)
        points = [
            Metric(name, value, now, int(step))
            for name, curve in curves.items()
            for step, value in curve
            if step > self._logged.get(name, -1)
        ]
        if points and not self.finished:
            self.client.log_batch(self.id, points)
            self._logged |= {point.key: point.step for point in points}

    def log_scores(self, scores: Mapping[str, float]) -> None:
        self.log_curves({name: [(0, value)] for name, value in scores.items()})

    def log_entries(self, entries: Sequence[VideoScores]) -> None:
        """The mean scores of some videos, and their F1 for each gesture."""
        self.log_scores(
            flatten(means_by("mode", entries))
            | flatten(means_by("mode", entries, "gestures"), "gesture_f1")
        )

    def log_file(self, location: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            storage.copy(location, copy := storage.join(scratch, Path(location).name))
            self.client.log_artifact(self.id, copy)

    def log_model(self, folder: str) -> None:
        """Logs a model's folder as the pyfunc `model`."""
        with tempfile.TemporaryDirectory() as scratch:
            save_pyfunc(folder, packed := os.path.join(scratch, "model"))
            self.client.log_artifacts(self.id, packed, "model")

    def end(self, status: str = "FINISHED") -> None:
        if not self.finished:
            self.client.set_terminated(self.id, status)
            self.finished = status == "FINISHED"


def _own_store() -> Path:
    return storage.local_home() / "mlflow.db"


def _experiment(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "raygest")
    # A server decides where artifacts go. A bare database would put them in the working directory.
    is_server = not re.match(r"(sqlite|postgresql|mysql|mssql)\b", tracking_uri())
    with FileLock(storage.local_home() / "mlflow.lock"):
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
        return str(
            client.create_experiment(
                name, None if is_server else storage.join(storage.home(), "artifacts")
            )
        )

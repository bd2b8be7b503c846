"""A job's record in MLflow: a parent run, and a child for each fold.

Only the job's driver writes, and every write can be repeated, so a record that an outage or a kill
left incomplete is completed from the run folder by the next attempt.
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
from raygest.metrics.tables import VideoScores, means_by
from raygest.tracking.connection import ARTIFACTS, tracking_uri
from raygest.tracking.pyfunc import save_pyfunc

KEY = "raygest.key"


def metric_name(*parts: str) -> str:
    """A name that MLflow accepts for any parts. Different parts give different names."""
    return "/".join(map(storage.safe_name, parts))


def flatten(scores: Mapping[str, Any], *prefix: str) -> dict[str, float]:
    """Nested scores as a flat dictionary of MLflow metrics. Those that are None are left out."""
    flat: dict[str, float] = {}
    for name, value in scores.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, *prefix, name)
        elif value is not None:
            flat[metric_name(*prefix, name)] = value
    return flat


class Run:
    """An MLflow run, which is found by its key, or created if no run has that key."""

    def __init__(
        self,
        client: MlflowClient,
        key: str,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
    ) -> None:
        self.client = client
        self.key = key
        self._params = params
        experiment = _experiment(client)
        found = client.search_runs([experiment], f"tags.`{KEY}` = '{key}'", max_results=1)
        if found:
            run = found[0]
        else:
            run = client.create_run(experiment, tags={KEY: key, **tags}, run_name=name)
        self.id: str = run.info.run_id
        self.artifact_uri: str = run.info.artifact_uri
        self.finished: bool = run.info.status == "FINISHED"
        self._last_steps: dict[str, int] = {}  # The last step that each metric has been logged at.
        if not self.finished:
            self._resume(run)

    def _resume(self, run: Any) -> None:
        """Notes what the run already holds, marks it as running and logs the params it lacks."""
        for metric in run.data.metrics:
            history = self.client.get_metric_history(self.id, metric)
            self._last_steps[metric] = max(point.step for point in history)
        self.client.update_run(self.id, "RUNNING")
        missing_params = [
            Param(name, str(value))
            for name, value in self._params.items()
            if name not in run.data.params
        ]
        self.client.log_batch(self.id, params=missing_params)

    def child(self, name: str, params: Mapping[str, Any]) -> "Run":
        """The run of this name under this one. It has this run's params as well as its own."""
        key = hashlib.sha256(f"{self.key}/{name}".encode()).hexdigest()
        return Run(
            client=self.client,
            key=key,
            name=name,
            params={**self._params, **params},
            tags={"mlflow.parentRunId": self.id},
        )

    def log_curves(self, curves: Mapping[str, Sequence[Sequence[float]]]) -> None:
        """Logs the (step, value) points that lie past those already there."""
        now_milliseconds = int(time.time() * 1000)
        points = []
        for name, curve in curves.items():
            last_step = self._last_steps.get(name, -1)
            for step, value in curve:
                if step > last_step:
                    points.append(Metric(name, value, timestamp=now_milliseconds, step=int(step)))
        if points and not self.finished:
            self.client.log_batch(self.id, points)
            self._last_steps |= {point.key: point.step for point in points}

    def log_scores(self, scores: Mapping[str, float]) -> None:
        """Logs each score at step 0, unless it is there already."""
        self.log_curves({name: [(0, value)] for name, value in scores.items()})

    def log_entries(self, entries: Sequence[VideoScores]) -> None:
        """Logs the mean scores of some videos, and their F1 for each gesture."""
        scores = flatten(means_by("mode", entries))
        gesture_scores = flatten(means_by("mode", entries, "gestures"), "gesture_f1")
        self.log_scores(scores | gesture_scores)

    def log_calibration(self, calibration: Mapping[str, Any]) -> None:
        """Logs each mode's temperature and calibration errors."""
        self.log_scores(flatten(calibration, "calibration"))

    def log_file(self, location: str) -> None:
        """Logs a file, on disk or on S3, as an artifact."""
        with tempfile.TemporaryDirectory() as scratch:
            local_copy = storage.join(scratch, Path(location).name)
            storage.copy(location, local_copy)
            self.client.log_artifact(self.id, local_copy)

    def log_model(self, folder: str) -> None:
        """Logs a model's folder as the pyfunc `model`."""
        with tempfile.TemporaryDirectory() as scratch:
            packed = os.path.join(scratch, "model")
            save_pyfunc(folder, packed)
            self.client.log_artifacts(self.id, packed, "model")

    def end(self, status: str = "FINISHED") -> None:
        """Ends the run with a status. One that has finished stays finished."""
        if not self.finished:
            self.client.set_terminated(self.id, status)
            self.finished = status == "FINISHED"


def _experiment(client: MlflowClient) -> str:
    """The id of the experiment, which is created or restored if need be."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "raygest")
    # A server decides where artifacts go. A bare database would put them in the working directory.
    is_server = not re.match(r"(sqlite|postgresql|mysql|mssql)\b", tracking_uri())
    with FileLock(storage.local_home() / "mlflow.lock"):
        experiment = client.get_experiment_by_name(name)
        if experiment is not None:
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
        artifacts = None if is_server else storage.join(storage.home(), ARTIFACTS)
        return str(client.create_experiment(name, artifact_location=artifacts))

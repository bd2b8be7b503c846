"""A fold's status on its way through `ray.train.report` to Tune."""

import copy
import json
import math
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import ray.train
from ray.train.collective import broadcast_from_rank_zero

from raygest.training.status import Status

REPORT_SECONDS = 3
POINTER = "location.txt"


class Reports:
    """Reports the leader's newest status every few seconds, and once more at the end.

    `train.report` waits for all workers and for Train's controller, so each worker calls it from a
    thread beside the training. `costs` are those of the fold's stages.
    """

    def __init__(self, folder: str, costs: Mapping[str, float]) -> None:
        context = ray.train.get_context()
        self._is_leader = context.get_world_rank() == 0
        self._is_alone = context.get_world_size() == 1
        self._costs = costs
        self._status = Status(folder)
        self._reported_checkpoint: str | None = None
        self._ended = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self._reporting = self._thread.submit(self._report_until_the_end)
        self._thread.shutdown(wait=False)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._ended.set()
        if error_type is None:  # Otherwise the other workers may never answer.
            self._reporting.result()

    def notify(self, status: Status) -> None:
        """Takes this worker's newest status. It raises what ended the reports, if anything did."""
        if self._reporting.done():
            self._reporting.result()
        self._status = copy.copy(status)
        self._status.shares = dict(status.shares)
        self._status.curves = dict(status.curves)

    def _report_until_the_end(self) -> None:
        while True:
            is_last = self._ended.is_set()
            if not self._is_alone:
                is_last = broadcast_from_rank_zero(is_last if self._is_leader else None)
            self._report(self._status)
            if is_last:
                return
            if self._is_leader:
                self._ended.wait(REPORT_SECONDS)

    def _report(self, status: Status) -> None:
        metrics = metrics_of(status, self._costs)
        if not self._is_leader or status.checkpoint in (None, self._reported_checkpoint):
            ray.train.report(metrics)
            return
        # The weights are in the run folder already, so Train's checkpoint only points there.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, POINTER).write_text(str(status.checkpoint), errors="surrogateescape")
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))
        self._reported_checkpoint = status.checkpoint


def metrics_of(status: Status, costs: Mapping[str, float]) -> dict[str, Any]:
    """A status as a result of Tune's. `loss` is that of the frame network."""
    curve = status.curves.get("loss")
    _, loss = curve[-1] if curve else (0, math.nan)
    validation = {
        name: each[-1][1] for name, each in status.curves.items() if name.startswith("val_")
    }
    return {
        **validation,
        "loss": loss,
        "progress": status.cost_done(costs) / sum(costs.values()),
        "snippets_per_second": status.snippets_per_second or math.nan,
        "checkpoint": status.checkpoint,
        "status": json.dumps(asdict(status)),
    }


def status_in(result: Mapping[str, Any]) -> Status:
    """The status that a result of Tune's holds."""
    return Status(**json.loads(result["status"]))

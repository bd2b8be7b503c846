"""Folds as independent Ray Tune trials."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune
from ray.util.queue import Queue

from raygest import storage
from raygest.distributed.nodes import this_node
from raygest.distributed.placement import Placement
from raygest.distributed.workers import ATTEMPTS, fit_fold
from raygest.engine.fold import Status, finished_fold
from raygest.engine.job import FoldJob
from raygest.errors import RaygestError

DRIVER_RESOURCES = {"cpu": 0.0, "memory": 1 << 20}  # Tune refuses a trial that asks for nothing at all.


def run_folds(jobs: Sequence[FoldJob], placement: Placement, scratch: str, watch: Callable[[Status], None]) -> None:
    """Finishes every job, or raises. The first error that a retry cannot cure stops the others."""
    stopper = _StopOnError()
    with watched(watch) as statuses:
        trial = tune.with_parameters(
            _trial, jobs=[ray.put(job) for job in jobs], placement=placement, statuses=statuses
        )
        results = tune.Tuner(
            tune.with_resources(trial, DRIVER_RESOURCES),
            param_space={"job": tune.grid_search(list(range(len(jobs))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=placement.trials, reuse_actors=True),
            run_config=run_config(scratch, stop=stopper),
        ).fit()
    storage.remove(scratch)
    if stopper.error:
        raise RaygestError(stopper.error)
    if missing := [job.name for job in jobs if not finished_fold(job.folder)]:
        reason = str(results.errors[0]).strip().splitlines()[-1] if results.errors else "the trial was stopped"
        raise RaygestError(f"fold {', '.join(missing)} did not finish: {reason}")


def run_config(scratch: str, **options: Any) -> tune.RunConfig:
    filesystem, path = storage.arrow_filesystem(scratch)
    return tune.RunConfig(
        name=uuid.uuid4().hex,
        storage_path=path,
        storage_filesystem=filesystem,
        failure_config=tune.FailureConfig(max_failures=ATTEMPTS - 1),
        verbose=0,
        **options,
    )


@contextmanager
def watched(watch: Callable[[Status], None]) -> Iterator[Queue]:
    """A queue for workers to report to, which a thread here empties. `train.report` would make them wait."""
    statuses = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})

    def relay() -> None:
        while (status := statuses.get()) is not None:
            watch(status)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    yield statuses
    statuses.put(None)
    thread.join()
    statuses.shutdown()


def _trial(config: dict[str, int], jobs: list[ray.ObjectRef], placement: Placement, statuses: Queue) -> None:
    try:
        fit_fold(ray.get(jobs[config["job"]]), placement, statuses)
    except RaygestError as error:
        tune.report({"error": str(error)})
    else:
        tune.report({"error": ""})


class _StopOnError(tune.Stopper):
    error = ""

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.error = self.error or result.get("error", "")
        return False

    def stop_all(self) -> bool:
        return bool(self.error)

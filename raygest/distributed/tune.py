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
from raygest.distributed.train import ATTEMPTS, fit_fold
from raygest.errors import InputError, RaygestError, one_line
from raygest.training.fold import Status, finished_fold
from raygest.training.job import FoldJob

DRIVER_RESOURCES = {
    "cpu": 0.0,
    "memory": 1 << 20,
}  # Tune refuses a trial that asks for nothing at all.


def run_folds(
    jobs: Sequence[FoldJob], placement: Placement, scratch: str, watch: Callable[[Status], None]
) -> None:
    """Finishes every job, or raises. The first error that a retry cannot cure stops the others."""
    stopper = StopOnFatal()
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
    stopper.raise_error()
    if missing := [job.name for job in jobs if not finished_fold(job.folder)]:
        reason = one_line(results.errors[0]) if results.errors else "the trial was stopped"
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
    try:
        yield statuses
    finally:
        # Without waiting, as Ray itself may be what has failed.
        statuses.actor.put.remote(None)  # type: ignore[attr-defined]
        thread.join(timeout=5)


def fatal(error: RaygestError) -> dict[str, Any]:
    """What a trial reports to end the whole job."""
    return {"fatal": str(error), "exit_status": error.exit_status}


class StopOnFatal(tune.Stopper):
    """Tune would retry a trial that raised, so trials report errors that no retry can cure."""

    _result: dict[str, Any] | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self._result = self._result or (result if "fatal" in result else None)
        return False

    def stop_all(self) -> bool:
        return self._result is not None

    def raise_error(self) -> None:
        if self._result:
            is_input = self._result["exit_status"] == InputError.exit_status
            raise (InputError if is_input else RaygestError)(self._result["fatal"])


def _trial(
    config: dict[str, int], jobs: list[ray.ObjectRef], placement: Placement, statuses: Queue
) -> None:
    try:
        fit_fold(ray.get(jobs[config["job"]]), placement, statuses)
    except RaygestError as error:
        tune.report(fatal(error))

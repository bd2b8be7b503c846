"""Ray Tune: folds as independent trials."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from ray import tune
from ray.util.queue import Queue

from raygest import storage
from raygest.distributed.nodes import this_node
from raygest.distributed.placement import Placement
from raygest.distributed.train import ATTEMPTS, FoldFunction, run_on_workers
from raygest.errors import InputError, RaygestError, one_line
from raygest.training.job import JobMaker
from raygest.training.status import Notify, finished_fold

DRIVER_RESOURCES = {"cpu": 0.0, "memory": 1 << 20}  # Tune refuses a trial that asks for nothing.


def run_as_trials(
    function: FoldFunction,
    jobs: Mapping[str, JobMaker],
    placement: Placement,
    *,
    scratch: str,
    watch: Notify,
) -> None:
    """Finishes every job, each by a trial whose Ray Train workers call `function`, or raises.

    `jobs` are by their folders. The first error that a retry cannot cure stops the other trials.
    """
    stopper = StopOnFatal()
    with _relayed_to(watch) as statuses:
        trainable = tune.with_parameters(
            _trial,
            function=function,
            jobs=list(jobs.values()),
            placement=placement,
            statuses=statuses,
        )
        tuner = tune.Tuner(
            tune.with_resources(trainable, DRIVER_RESOURCES),
            param_space={"job": tune.grid_search(list(range(len(jobs))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=placement.trials, reuse_actors=True),
            run_config=run_config(scratch, stop=stopper),
        )
        results = tuner.fit()
    storage.remove(scratch)
    stopper.raise_error()
    missing = [PurePath(folder).name for folder in jobs if not finished_fold(folder)]
    if missing:
        reason = one_line(results.errors[0]) if results.errors else "the trial was stopped"
        raise RaygestError(f"fold {', '.join(missing)} did not finish: {reason}")


def run_config(scratch: str, **options: Any) -> tune.RunConfig:
    """The settings of a quiet Tune run that keeps its files in a scratch folder."""
    filesystem, path = storage.arrow_filesystem(scratch)
    return tune.RunConfig(
        name=uuid.uuid4().hex,
        storage_path=path,
        storage_filesystem=filesystem,
        failure_config=tune.FailureConfig(max_failures=ATTEMPTS - 1),
        verbose=0,
        **options,
    )


def fatal(error: RaygestError) -> dict[str, Any]:
    """What a trial reports to end the whole job."""
    return {"fatal": str(error), "exit_status": error.exit_status}


class StopOnFatal(tune.Stopper):
    """Stops all trials once one reports an error. Tune would retry a trial that raised it."""

    _result: dict[str, Any] | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Notes the first fatal result. No single trial is stopped."""
        if self._result is None and "fatal" in result:
            self._result = result
        return False

    def stop_all(self) -> bool:
        """Whether a fatal error was reported."""
        return self._result is not None

    def raise_error(self) -> None:
        """Raises the error that was reported, if any."""
        if self._result is None:
            return
        if self._result["exit_status"] == InputError.exit_status:
            raise InputError(self._result["fatal"])
        raise RaygestError(self._result["fatal"])


def _trial(
    config: dict[str, int],
    function: FoldFunction,
    jobs: list[JobMaker],
    placement: Placement,
    statuses: Queue,
) -> None:
    try:
        run_on_workers(function, jobs[config["job"]](), placement, statuses)
    except RaygestError as error:
        tune.report(fatal(error))


@contextmanager
def _relayed_to(watch: Notify) -> Iterator[Queue]:
    """A queue for workers to report to, which a thread here empties. `train.report` would block."""
    statuses = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})

    def relay() -> None:
        for status in iter(statuses.get, None):
            watch(status)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield statuses
    finally:
        # Without waiting, as Ray itself may be what has failed.
        statuses.actor.put.remote(None)  # type: ignore[attr-defined]
        thread.join(timeout=5)

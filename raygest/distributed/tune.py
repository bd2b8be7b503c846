"""Ray Tune: folds as independent trials."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback

from raygest import storage
from raygest.distributed.nodes import WAITING_NOTICE_SECONDS, has_room
from raygest.distributed.placement import Placement
from raygest.distributed.reports import status_in
from raygest.distributed.train import ATTEMPTS, FoldWork, run_on_workers
from raygest.errors import InputError, RaygestError, one_line
from raygest.training.status import Notify, finished_fold

if TYPE_CHECKING:  # Ray imports this module in each trial, which has no use for torch.
    from raygest.distributed.worker import FoldFunction
    from raygest.training.job import JobMaker

DRIVER_RESOURCES = {"cpu": 0.0, "memory": 1 << 20}  # Tune refuses a trial that asks for nothing.
ROOM_CHECK_SECONDS = 60
ROOM_CHECKS = 3  # So many in a row must fail, which gives an autoscaler time to replace a node.


def run_as_trials(
    function: "FoldFunction",
    jobs: Mapping[str, "JobMaker"],
    placement: Placement,
    *,
    scratch: str,
    watch: Notify,
    say: Callable[[str], None],
    callbacks: Sequence[tune.Callback] = (),
) -> None:
    """Finishes every job, each by a trial whose Ray Train workers call `function`, or raises.

    `jobs` are by their folders. The first error that a retry cannot cure stops the other trials.
    """
    works = {work.name: work for work in fold_works(function, jobs)}
    stopper = StopOnFatal(placement)
    trainable = tune.with_parameters(train_fold_trial, works=works, placement=placement)
    tuner = tune.Tuner(
        tune.with_resources(trainable, DRIVER_RESOURCES),
        param_space={"fold": tune.grid_search(list(works))},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=placement.trials,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["fold"],
        ),
        run_config=run_config(scratch, stop=stopper, callbacks=[_Watch(watch, say), *callbacks]),
    )
    results = tuner.fit()
    storage.remove(scratch)
    stopper.raise_error()
    missing = [work.name for work in works.values() if not finished_fold(work.folder)]
    if missing:
        reason = one_line(results.errors[0]) if results.errors else "the trial was stopped"
        raise RaygestError(f"fold {', '.join(missing)} did not finish: {reason}")


def fold_works(function: "FoldFunction", jobs: Mapping[str, "JobMaker"]) -> list[FoldWork]:
    """The work of each job, which is named for its folder."""
    shared_function = ray.put(function)
    makers = ray.put(dict(jobs))
    return [FoldWork(PurePath(folder).name, folder, shared_function, makers) for folder in jobs]


def train_fold_trial(
    config: dict[str, str], works: Mapping[str, FoldWork], placement: Placement
) -> None:
    """A Tune trial: one fold under Ray Train, whose reports become the trial's results."""
    try:
        run_on_workers(works[config["fold"]], placement, [TuneReportCallback()])
    except RaygestError as error:
        tune.report(fatal(error))


def run_config(scratch: str, **options: Any) -> tune.RunConfig:
    """The settings of a Tune run that keeps its files in a scratch folder."""
    filesystem, path = storage.arrow_filesystem(scratch)
    return tune.RunConfig(
        name=uuid.uuid4().hex,
        storage_path=path,
        storage_filesystem=filesystem,
        failure_config=tune.FailureConfig(max_failures=ATTEMPTS - 1),
        verbose=1,
        **options,
    )


def fatal(error: RaygestError) -> dict[str, Any]:
    """What a trial reports to end the whole job."""
    return {"fatal": str(error), "exit_status": error.exit_status}


class StopOnFatal(tune.Stopper):
    """Stops all trials once one reports an error, or once the cluster has no room for any.

    Tune would retry a trial that raised its error.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._result: dict[str, Any] | None = None
        self._checked_at = time.monotonic()
        self._failed_checks = 0

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Notes the first fatal result. No single trial is stopped."""
        if self._result is None and "fatal" in result:
            self._result = result
        return False

    def stop_all(self) -> bool:
        """Whether the job cannot go on."""
        if time.monotonic() - self._checked_at >= ROOM_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._failed_checks = 0 if has_room(self._placement) else self._failed_checks + 1
        return self._result is not None or self._failed_checks >= ROOM_CHECKS

    def raise_error(self) -> None:
        """Raises the error that stopped the trials, if any."""
        if self._failed_checks >= ROOM_CHECKS:
            raise RaygestError(
                f"the cluster has lost the room for one fold ({self._placement}); "
                "repeat the command to go on"
            )
        if self._result is None:
            return
        if self._result["exit_status"] == InputError.exit_status:
            raise InputError(self._result["fatal"])
        raise RaygestError(self._result["fatal"])


class _Watch(tune.Callback):
    """Passes on each fold's status, and says when one has been without workers for long."""

    def __init__(self, watch: Notify, say: Callable[[str], None]) -> None:
        self._watch = watch
        self._say = say
        self._heard_at: dict[str, float] = {}  # By the name of each running fold.

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its callbacks, but the run folder is what a job resumes from.

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._heard_at[trial.config["fold"]] = time.monotonic()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._heard_at[trial.config["fold"]] = time.monotonic()
        if "status" in result:
            self._watch(status_in(result))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._heard_at.pop(trial.config["fold"], None)

    on_trial_error = on_trial_complete

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        for name, heard_at in self._heard_at.items():
            if time.monotonic() - heard_at > WAITING_NOTICE_SECONDS:
                self._say(f"Fold {name} is waiting for CPUs or GPUs to come free.")
                self._heard_at[name] = time.monotonic()

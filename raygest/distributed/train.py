"""Ray Train: one fold on its data-parallel workers.

Ray imports this module in each trial and each controller, so it does without torch.
"""

import os
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raygest import storage
from raygest.distributed import environment
from raygest.distributed.placement import Placement
from raygest.errors import GpuInUse, OutOfMemory, RaygestError, one_line
from raygest.training.status import finished_fold

ATTEMPTS = 4
RETRY_PAUSE_SECONDS = 5


class Crashed(RaygestError):
    """A fold failed again and again, for a reason that raygest does not know."""


@dataclass(frozen=True)
class FoldWork:
    """What a fold's workers are to do. Only they open the references, which takes torch."""

    name: str
    folder: str
    function: ray.ObjectRef
    """A `FoldFunction`."""
    makers: ray.ObjectRef
    """The `JobMaker` of each fold by its folder, in one object as they share their videos."""


def run_on_workers(
    work: FoldWork, placement: Placement, callbacks: Sequence[ray.train.UserCallback] = ()
) -> None:
    """Runs a fold unless it is finished. If a share of a GPU is too small, it takes a whole one."""
    is_sharing = placement.workers == 1 and 0 < placement.gpus < 1
    try:
        _fit(work, placement, callbacks)
    except OutOfMemory:
        if not is_sharing:
            raise
        _fit(work, replace(placement, gpus=1), callbacks)
    storage.remove(storage.join(work.folder, "ray"))


def _fit(work: FoldWork, placement: Placement, callbacks: Sequence[ray.train.UserCallback]) -> None:
    if finished_fold(work.folder):
        return
    for name, value in environment.TRAIN.items():  # Train hands these on to its controller.
        os.environ.setdefault(name, value)
    try:
        _trainer(work, placement, callbacks).fit()
    except ray.train.TrainingFailedError as error:
        cause = _cause_of(error)
        if isinstance(cause, RaygestError):
            raise cause from None
        if not finished_fold(work.folder):
            raise Crashed(
                f"fold {work.name} crashed {ATTEMPTS} times, the last with {one_line(cause)}"
            ) from None
    if not finished_fold(work.folder):
        raise RaygestError(
            f"{work.folder}: the fold's results are not there; do all nodes share it?"
        )


def _cause_of(error: BaseException) -> BaseException:
    if isinstance(error, ray.train.ControllerError):
        return error.controller_failure
    if isinstance(error, ray.train.WorkerGroupError):
        return next(iter(error.worker_failures.values()), error)
    return error


def _trainer(
    work: FoldWork, placement: Placement, callbacks: Sequence[ray.train.UserCallback]
) -> DataParallelTrainer:
    filesystem, path = storage.arrow_filesystem(storage.join(work.folder, "ray"))
    failures = ray.train.FailureConfig(  # type: ignore[call-arg]
        max_failures=ATTEMPTS - 1, controller_failure_limit=ATTEMPTS - 1
    )
    return DataParallelTrainer(
        _train_loop,
        train_loop_config={"work": work, "placement": placement},
        backend_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=ray.train.RunConfig(
            name=f"{storage.safe_name(work.name)}-{uuid.uuid4().hex[:8]}",
            storage_path=path,
            storage_filesystem=filesystem,
            failure_config=failures,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            callbacks=[_BeforeRetry(), *callbacks],  # type: ignore[list-item]
        ),
    )


def _train_loop(config: dict[str, Any]) -> None:
    """The body of each Ray Train worker."""
    placement: Placement = config["placement"]
    # By default, each worker would compile in as many processes as its node has cores.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(placement.cpus))
    with environment.importing():
        from raygest.distributed.worker import work_on

    work_on(config["work"], placement)


class _BeforeRetry(ray.train.UserCallback):
    """Ends a run whose worker raised one of raygest's errors, which a retry would repeat."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            may_pass = isinstance(error, GpuInUse)
            if isinstance(error, RaygestError) and not may_pass:
                raise error
        # If the whole job is dying, a retry at once would reserve its GPUs anew, and for ever.
        time.sleep(RETRY_PAUSE_SECONDS)


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OwnRendezvous(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup

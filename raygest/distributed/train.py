"""Ray Train: one fold on its data-parallel workers."""

import os
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.util.queue import Queue

from raygest import storage
from raygest.device import Hardware
from raygest.distributed.data import load_blocks
from raygest.distributed.nodes import require_room
from raygest.distributed.placement import Placement
from raygest.errors import RaygestError, one_line
from raygest.training.job import FoldJob
from raygest.training.status import Notify, Status, finished_fold
from raygest.training.worker import ProcessGroup, Worker

ATTEMPTS = 4

FoldFunction = Callable[[FoldJob, Worker, Notify], None]
"""What each worker of a fold runs."""


class Crashed(RaygestError):
    """A fold failed again and again, for a reason that raygest does not know."""


def run_on_workers(
    function: FoldFunction, job: FoldJob, placement: Placement, statuses: Queue | None = None
) -> None:
    """Runs a fold unless it is finished. After a crash it resumes, a few times at most."""
    crashes = 0
    while not finished_fold(job.folder):
        cause: BaseException
        try:
            _trainer(function, job, placement, statuses).fit()
            cause = FileNotFoundError(
                f"its results are not in {job.folder}; do all nodes share it?"
            )
        except ray.train.TrainingFailedError as error:
            if _found_no_workers(error):
                # If there is room, others are using it, or its nodes are still starting.
                require_room(placement)
                if statuses is not None:
                    statuses.put_nowait(Status(job.folder, waiting=True))
                continue
            cause = _cause_of(error)
        if isinstance(cause, RaygestError):
            raise cause
        crashes += 1
        if crashes == ATTEMPTS and not finished_fold(job.folder):
            raise Crashed(
                f"fold {job.name} crashed {ATTEMPTS} times, the last with {one_line(cause)}"
            )
    storage.remove(storage.join(job.folder, "ray"))


def _found_no_workers(error: BaseException) -> bool:
    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def _cause_of(error: BaseException) -> BaseException:
    """The worker's error that says most: one of raygest's own, if there is one."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    own = [cause for cause in causes if isinstance(cause, RaygestError)]
    return (own or causes)[0]


def _trainer(
    function: FoldFunction, job: FoldJob, placement: Placement, statuses: Queue | None
) -> TorchTrainer:
    filesystem, path = storage.arrow_filesystem(storage.join(job.folder, "ray"))
    no_retries = ray.train.FailureConfig(controller_failure_limit=0)  # type: ignore[call-arg]
    return TorchTrainer(
        _work,
        train_loop_config={
            "function": function,
            "job": ray.put(job),
            "placement": placement,
            "statuses": statuses,
        },
        torch_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=path,
            storage_filesystem=filesystem,
            failure_config=no_retries,
        ),
    )


def _work(config: dict[str, Any]) -> None:
    """The body of each Ray Train worker."""
    job: FoldJob = ray.get(config["job"])
    placement: Placement = config["placement"]
    statuses: Queue | None = config["statuses"]
    torch.set_num_threads(placement.cpus)
    if placement.workers > 1:
        _form_process_group(placement.backend)
    worker = Worker(
        hardware=Hardware.best(get_device(), job.recipe.precision),
        group=ProcessGroup.current(),
        loader=partial(load_blocks, tasks=placement.loader_tasks),
    )

    def notify(status: Status) -> None:
        if worker.group.is_leader and statuses is not None:
            statuses.put_nowait(status)

    config["function"](job, worker, notify)


def _form_process_group(backend: str) -> None:
    """Meets on the address that Ray uses. torch's own rendezvous listens on all addresses."""
    context = ray.train.get_context()
    rank = context.get_world_rank()
    size = context.get_world_size()
    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    if rank == 0:
        listener = socket.create_server((address, 0))
        host, port = broadcast_from_rank_zero(listener.getsockname())
        store = dist.TCPStore(host, port, size, is_master=True, master_listen_fd=listener.detach())
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, size, is_master=False)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OwnRendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup

"""One fold as a Ray Train run of data-parallel workers."""

import os
import socket
import uuid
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
from raygest.distributed.data import feed
from raygest.distributed.nodes import require_room
from raygest.distributed.placement import Placement
from raygest.errors import RaygestError, one_line
from raygest.training.fold import Status, finished_fold, run_fold
from raygest.training.job import FoldJob
from raygest.training.loop import Worker
from raygest.training.process_group import ProcessGroup

ATTEMPTS = 4


class Crashed(RaygestError):
    """Again and again, for a reason that raygest does not know."""


def fit_fold(job: FoldJob, placement: Placement, statuses: Queue | None = None) -> None:
    """Runs a fold unless it is finished. After a crash it goes on from its checkpoint, a few times at most."""
    crashes = 0
    while not finished_fold(job.folder):
        try:
            _trainer(job, placement, statuses).fit()
            cause: BaseException = FileNotFoundError(
                f"its results are not in {job.folder}; do all nodes share it?"
            )
        except ray.train.TrainingFailedError as error:
            if isinstance(
                getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError
            ):
                require_room(
                    placement
                )  # If there is room, others are using it, or its nodes are still starting.
                if statuses is not None:
                    statuses.put_nowait(Status(job.folder, waiting=True))
                continue
            causes = list(getattr(error, "worker_failures", {}).values()) or [error]
            cause = next((cause for cause in causes if isinstance(cause, RaygestError)), causes[0])
        if isinstance(cause, RaygestError):
            raise cause
        if (crashes := crashes + 1) == ATTEMPTS and not finished_fold(job.folder):
            raise Crashed(
                f"fold {job.name} crashed {ATTEMPTS} times, the last with {one_line(cause)}"
            )
    storage.remove(storage.join(job.folder, "ray"))


def _trainer(job: FoldJob, placement: Placement, statuses: Queue | None) -> TorchTrainer:
    filesystem, path = storage.arrow_filesystem(storage.join(job.folder, "ray"))
    return TorchTrainer(
        _work,
        train_loop_config={"job": ray.put(job), "placement": placement, "statuses": statuses},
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
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
        ),
    )


def _work(config: dict[str, Any]) -> None:
    job: FoldJob = ray.get(config["job"])
    placement: Placement = config["placement"]
    torch.set_num_threads(placement.cpus)
    if placement.workers > 1:
        _meet(placement.backend)
    group = ProcessGroup.current()
    tasks = max(1, placement.cpus - 1 if placement.gpus else placement.cpus // 8)
    worker = Worker(
        Hardware.best(get_device(), job.recipe.precision), group, partial(feed, tasks=tasks)
    )

    def notify(status: Status) -> None:
        if group.is_leader and config["statuses"] is not None:
            config["statuses"].put_nowait(status)

    run_fold(job, worker, notify)


def _meet(backend: str) -> None:
    """Forms the process group on the address that Ray uses. torch's own rendezvous listens on all of them."""
    context, address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    store = dist.TCPStore(
        host, port, size, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OwnRendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup

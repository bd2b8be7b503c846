"""A Ray Train worker: its device, its process group, its loader and its reports."""

import logging
import os
import socket
from collections.abc import Callable
from functools import partial

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from raygest.device.hardware import Hardware
from raygest.distributed.data import load_blocks
from raygest.distributed.placement import Placement
from raygest.distributed.reports import Reports
from raygest.distributed.train import FoldWork
from raygest.training.job import FoldJob
from raygest.training.status import Notify
from raygest.training.worker import ProcessGroup, Worker

FoldFunction = Callable[[FoldJob, Worker, Notify], None]
"""What each worker of a fold runs."""


def work_on(work: FoldWork, placement: Placement) -> None:
    """Does this worker's part of a fold."""
    logging.getLogger().setLevel(logging.WARNING)  # Train would log each report whole.
    function: FoldFunction = ray.get(work.function)
    job: FoldJob = ray.get(work.makers)[work.folder]()
    torch.set_num_threads(placement.cpus)
    device = _take_gpu(placement.gpus) if placement.gpus else torch.device("cpu")
    if placement.workers > 1:
        _form_process_group(placement.backend)
    worker = Worker(
        hardware=Hardware.best(device, job.recipe.precision),
        group=ProcessGroup.current(),
        loader=partial(load_blocks, tasks=placement.loader_tasks),
    )
    with Reports(work.folder, job.stage_costs()) as reports:
        function(job, worker, reports.notify)


def _take_gpu(share: float) -> torch.device:
    """Makes this worker's card the current one, and keeps it to its share of the card's memory."""
    from ray.train.torch import get_device  # Slow to import, and of no use on a CPU.

    device = get_device()
    torch.cuda.set_device(device)
    torch.cuda.set_per_process_memory_fraction(float(share), device)
    return device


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

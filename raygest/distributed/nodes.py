"""What the cluster's nodes offer, counting those that an autoscaler can still start."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import ray
import torch

from raygest import storage
from raygest.device import has_usable_gpu
from raygest.distributed.autoscaler import HEAD, Resources, startable_workers
from raygest.distributed.placement import GIB, Node, Placement
from raygest.errors import InputError, RaygestError

NODE_ID = "ray.io/node-id"
WAITING_NOTICE_SECONDS = 120
UNSHARED = "on several nodes, DATA, RAYGEST_HOME and --out must be s3:// or on a shared disk"

T = TypeVar("T")


def survey(folders: Sequence[str], files: Sequence[str], say: Callable[[str], None]) -> list[Node]:
    """The nodes that may run trials. Those that are up must all see the folders and the files.

    If the cluster can have GPUs, this waits for the first of them rather than settle for the
    head's CPUs.
    """
    nodes = _largest_cluster()
    gpu_memory = 0
    if any(node.gpus for node in nodes):
        gpu_memory = _run_on_node_with("GPU", _gpu_memory_bytes, say)
        if not gpu_memory:
            raise InputError(
                "Ray reports a GPU that torch cannot use; "
                "install a CUDA build of torch for the driver"
            )
    elif any(node.cpus for node in nodes) and not ray.cluster_resources().get("CPU"):
        _run_on_node_with("CPU", lambda: None, say)
    alive = [node for node in ray.nodes() if node["Alive"]]
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in alive}
    if len(addresses) > 1:
        _require_shared(folders, files, addresses)
    return [replace(node, gpu_memory_bytes=gpu_memory) for node in nodes]


def require_room(placement: Placement) -> None:
    """Raises if so many nodes have been lost since the placement was made that no fold fits."""
    room = sum(placement.workers_on(node) for node in _largest_cluster())
    if room < placement.workers:
        raise RaygestError(
            f"the cluster has lost the room for one fold ({placement}); repeat the command to go on"
        )


def this_node() -> dict[str, str]:
    """A label selector for the node that this process is on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _largest_cluster() -> list[Node]:
    """The nodes that are up, or the head and all startable workers, whichever offers more."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    head = [resources for resources in alive if HEAD in resources]
    nodes_now = [_node(resources) for resources in alive]
    nodes_when_grown = [_node(resources) for resources in head + startable_workers()]
    return max(nodes_now, nodes_when_grown, key=_gpus_and_cpus)


def _gpus_and_cpus(nodes: Sequence[Node]) -> tuple[int, float]:
    gpus = sum(node.gpus for node in nodes)
    cpus = sum(node.cpus for node in nodes)
    return gpus, cpus


def _node(resources: Resources) -> Node:
    cpus = resources.get("CPU", 0)
    return Node(
        cpus=cpus,
        memory_bytes=resources.get("memory", 4 * GIB * cpus),
        gpus=int(resources.get("GPU", 0)),
    )


def _run_on_node_with(resource: str, function: Callable[[], T], say: Callable[[str], None]) -> T:
    """Calls a function on a node that has a "GPU" or a "CPU", and waits for one if need be.

    The pending task is what makes an autoscaler start such a node.
    """
    if resource == "GPU":
        as_task = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)
    else:
        as_task = ray.remote(num_cpus=0.01, num_gpus=0, max_calls=1)
    result = as_task(function).remote()
    seconds_until_notice = 30 if ray.available_resources().get(resource) else 0
    while True:
        ready, _ = ray.wait([result], timeout=seconds_until_notice)
        if ready:
            return ray.get(result)
        say(
            f"Waiting for a {resource}: the cluster has been asked for one, "
            "and none is up and free yet."
        )
        seconds_until_notice = WAITING_NOTICE_SECONDS


def _gpu_memory_bytes() -> int:
    if not has_usable_gpu():
        return 0
    return int(torch.cuda.get_device_properties(0).total_memory)


def _require_shared(
    folders: Sequence[str], files: Sequence[str], addresses: Mapping[str, str]
) -> None:
    """Raises unless every node sees the files, and a marker that is written to each folder."""
    markers = {folder: storage.join(folder, f".seen-{uuid.uuid4().hex}") for folder in folders}
    expected_files = markers | {file: file for file in files}
    look = ray.remote(num_cpus=0)(_first_unseen)
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        tasks = [
            look.options(label_selector={NODE_ID: node_id}).remote(expected_files)
            for node_id in addresses
        ]
        unseen_by_node = ray.get(tasks)
    finally:
        for marker in markers.values():
            storage.remove(marker)
    for address, unseen in zip(addresses.values(), unseen_by_node, strict=True):
        if unseen:
            location, reason = unseen
            raise InputError(f"{location}: the node {address} cannot see this ({reason})")


def _first_unseen(expected_files: Mapping[str, str]) -> tuple[str, str] | None:
    """The first location whose file this node cannot see, and the reason."""
    for location, file in expected_files.items():
        try:
            if not storage.is_file(file):
                return location, UNSHARED
        except InputError as error:
            return location, str(error).removeprefix(f"{file}: ")
    return None

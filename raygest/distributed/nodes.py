"""What the cluster's nodes offer, counting those that an autoscaler can still start."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import ray
from ray._private.state import state

from raygest import storage
from raygest.distributed.placement import GIB, Node, Placement
from raygest.errors import InputError, RaygestError

NODE_ID = "ray.io/node-id"
WAITING_NOTICE_SECONDS = 120
MOST_NODES_OF_A_KIND = 256


def survey(shared: Sequence[str], say: Callable[[str], None]) -> list[Node]:
    """The nodes that may run trials. Those that are up must all see the `shared` folders.

    If the cluster can have GPUs, this waits for the first of them rather than settle for the head's CPUs.
    """
    planned = _planned_nodes()
    has_gpus = any(node.gpus for node in planned) or ray.cluster_resources().get("GPU")
    gpu_memory = _ask_a_gpu(say) if has_gpus else 0
    alive = [node for node in ray.nodes() if node["Alive"]]
    if len(alive) > 1:
        for folder in shared:
            _require_shared(folder, {node["NodeID"]: node["NodeManagerAddress"] for node in alive})
    nodes = planned or [_node(node["Resources"]) for node in alive]
    return [replace(node, gpu_memory_bytes=gpu_memory) for node in nodes]


def require_room(placement: Placement) -> None:
    """For when nodes have been lost since the placement was made."""
    nodes = _planned_nodes() or [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    if sum(map(placement.workers_on, nodes)) < placement.workers:
        raise RaygestError(f"the cluster has lost the room for one fold ({placement}); repeat the command to go on")


def this_node() -> dict[str, str]:
    """A label selector for the node that this process is on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _planned_nodes() -> list[Node]:
    """An autoscaling cluster at its largest, and nothing for any other."""
    config = state.get_cluster_config()
    return [
        _node({"memory": 4 * GIB * group.resources.get("CPU", 0), **group.resources})
        for group in (config.node_group_configs if config else ())
        for _ in range(min(group.max_count % (1 << 32), MOST_NODES_OF_A_KIND))  # -1 stands for no limit.
    ]


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("memory", 0), int(resources.get("GPU", 0)))


def _ask_a_gpu(say: Callable[[str], None]) -> int:
    """The memory of one GPU. The pending task is also what makes an autoscaler start a node."""
    answer = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(_gpu_memory_bytes).remote()
    patience = 30 if ray.available_resources().get("GPU") else 0
    while not ray.wait([answer], timeout=patience)[0]:
        say("Waiting for a GPU: the cluster has been asked for one, and none is up and free yet.")
        patience = WAITING_NOTICE_SECONDS
    if not (memory := ray.get(answer)):
        raise InputError("Ray reports a GPU that torch cannot use; install a CUDA build of torch that suits the driver")
    return int(memory)


def _gpu_memory_bytes() -> int:
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def _require_shared(folder: str, addresses: Mapping[str, str]) -> None:
    marker = storage.join(folder, f".seen-{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    try:
        look = ray.remote(num_cpus=0)(_why_unseen)
        reasons = ray.get([look.options(label_selector={NODE_ID: node}).remote(marker) for node in addresses])
    finally:
        storage.remove(marker)
    for address, reason in zip(addresses.values(), reasons, strict=True):
        if reason:
            raise InputError(f"{folder}: the node {address} cannot see this folder ({reason})")


def _why_unseen(marker: str) -> str:
    try:
        return (
            "" if storage.is_file(marker) else "on several nodes, RAYGEST_HOME and --out must be s3:// or a shared disk"
        )
    except InputError as error:
        return str(error).removeprefix(f"{marker}: ")

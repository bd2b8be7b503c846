"""What the cluster's nodes offer, counting those that an autoscaler can still start."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import ray

from raygest import storage
from raygest.distributed.autoscaler import HEAD, Resources, startable_workers
from raygest.distributed.placement import GIB, Node, Placement
from raygest.errors import InputError, RaygestError

NODE_ID = "ray.io/node-id"
WAITING_NOTICE_SECONDS = 120
UNSHARED = "on several nodes, DATA, RAYGEST_HOME and --out must be s3:// or on a shared disk"

T = TypeVar("T")


def survey(folders: Sequence[str], files: Sequence[str], say: Callable[[str], None]) -> list[Node]:
    """The nodes that may run trials. Those that are up must all see the folders and the files.

    If the cluster can have GPUs, this waits for the first of them rather than settle for the head's CPUs.
    """
    nodes, gpu_memory = _largest_cluster(), 0
    if any(node.gpus for node in nodes):
        if not (gpu_memory := _once_there_is("GPU", _gpu_memory_bytes, say)):
            raise InputError(
                "Ray reports a GPU that torch cannot use; install a CUDA build of torch for the driver"
            )
    elif any(node.cpus for node in nodes) and not ray.cluster_resources().get("CPU"):
        _once_there_is("CPU", lambda: None, say)
    if (
        len(
            addresses := {
                node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]
            }
        )
        > 1
    ):
        _require_shared(folders, files, addresses)
    return [replace(node, gpu_memory_bytes=gpu_memory) for node in nodes]


def require_room(placement: Placement) -> None:
    """For when nodes have been lost since the placement was made."""
    if sum(map(placement.workers_on, _largest_cluster())) < placement.workers:
        raise RaygestError(
            f"the cluster has lost the room for one fold ({placement}); repeat the command to go on"
        )


def this_node() -> dict[str, str]:
    """A label selector for the node that this process is on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _largest_cluster() -> list[Node]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    grown = [resources for resources in alive if HEAD in resources] + startable_workers()
    clusters = (list(map(_node, cluster)) for cluster in (alive, grown))
    return max(
        clusters,
        key=lambda nodes: (sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)),
    )


def _node(resources: Resources) -> Node:
    cpus = resources.get("CPU", 0)
    return Node(cpus, resources.get("memory", 4 * GIB * cpus), int(resources.get("GPU", 0)))


def _once_there_is(resource: str, question: Callable[[], T], say: Callable[[str], None]) -> T:
    """The answer from a node that has the resource. The pending task is what makes an autoscaler start one."""
    cpus, gpus = (0, 0.01) if resource == "GPU" else (0.01, 0)
    answer = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(question).remote()
    patience = 30 if ray.available_resources().get(resource) else 0
    while not ray.wait([answer], timeout=patience)[0]:
        say(
            f"Waiting for a {resource}: the cluster has been asked for one, and none is up and free yet."
        )
        patience = WAITING_NOTICE_SECONDS
    return ray.get(answer)


def _gpu_memory_bytes() -> int:
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def _require_shared(
    folders: Sequence[str], files: Sequence[str], addresses: Mapping[str, str]
) -> None:
    markers = {folder: storage.join(folder, f".seen-{uuid.uuid4().hex}") for folder in folders}
    look, signs = ray.remote(num_cpus=0)(_first_unseen), markers | {file: file for file in files}
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        answers = ray.get(
            [look.options(label_selector={NODE_ID: node}).remote(signs) for node in addresses]
        )
    finally:
        for marker in markers.values():
            storage.remove(marker)
    for address, answer in zip(addresses.values(), answers, strict=True):
        if answer:
            raise InputError(f"{answer[0]}: the node {address} cannot see this ({answer[1]})")


def _first_unseen(signs: Mapping[str, str]) -> tuple[str, str] | None:
    """A location whose file is not there for this node, and why."""
    for location, file in signs.items():
        try:
            if not storage.is_file(file):
                return location, UNSHARED
        except InputError as error:
            return location, str(error).removeprefix(f"{file}: ")
    return None

"""What the cluster's nodes offer, counting those that it is said to be able to start."""

import math
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import ray

from raygest import storage
from raygest.device.choice import fastest_path_allowed, is_cpu_only
from raygest.distributed import environment
from raygest.distributed.placement import GIB, Node, Placement
from raygest.errors import InputError
from raygest.own_code import source_sha256

NODE_ID = "ray.io/node-id"
MOST_GPUS = 10_000
WAITING_NOTICE_SECONDS = 120
UNSHARED = "on several nodes, DATA, RAYGEST_HOME and --out must be s3:// or on a shared disk"


def survey(folders: Sequence[str], files: Sequence[str], say: Callable[[str], None]) -> list[Node]:
    """The nodes that may run trials. Those that are up must all see the folders and the files.

    If the cluster can have GPUs, this waits for the first of them rather than settle for the
    head's CPUs.
    """
    fastest_path_allowed()  # A misspelt one is refused before any GPU is taken.
    if not stated_gpus() and not ray.cluster_resources().get("CPU"):
        _run_on_node_with("CPU", lambda: None, say)
    gpu_memory = 0
    if stated_gpus() or (any(node.gpus for node in _nodes_up()) and not is_cpu_only()):
        gpu_memory, why_not = _run_on_node_with("GPU", _probe_gpu, say)
        if why_not:
            say(f"Ray reports a GPU, but {why_not}; the job runs on CPUs.")
    alive = [node for node in ray.nodes() if node["Alive"]]
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in alive}
    if len(addresses) > 1:
        _require_shared(folders, files, addresses)
    if not gpu_memory:
        return [replace(node, gpus=0) for node in _nodes_up()]
    nodes = grown(_nodes_up(), stated_gpus())
    return [replace(node, gpu_memory_bytes=gpu_memory) for node in nodes]


def require_same_code(own_classes: Sequence[str]) -> None:
    """Raises unless every node that is up finds the very source of the user's own classes."""
    look = ray.remote(num_cpus=0)(_source_sha256_if_any)
    tasks = {
        node["NodeManagerAddress"]: look.options(label_selector={NODE_ID: node["NodeID"]}).remote(
            own_classes
        )
        for node in ray.nodes()
        if node["Alive"]
    }
    for address, task in tasks.items():
        if ray.get(task) != source_sha256(own_classes):
            raise InputError(
                f"{' and '.join(own_classes)}: the node {address} lacks this code, or has another "
                "version; install it there, or submit the job with its folder as --working-dir"
            )


def stated_gpus() -> int:
    """How many GPUs an autoscaler can give the cluster, as RAYGEST_GPUS says. Ray does not tell."""
    written = os.environ.get("RAYGEST_GPUS", "").strip() or "0"
    if not written.isdecimal() or int(written) > MOST_GPUS:
        raise InputError(f"RAYGEST_GPUS={written}: expected a whole number up to {MOST_GPUS:,}")
    if is_cpu_only() or not environment.has_cluster():
        return 0
    return int(written)


def grown(nodes: Sequence[Node], gpus: int) -> list[Node]:
    """The nodes, and as many more like the smallest one with a GPU as make up so many GPUs."""
    with_gpus = [node for node in nodes if node.gpus]
    if not with_gpus:
        return list(nodes)
    typical = min(with_gpus, key=lambda node: node.cpus / node.gpus)
    lacking = max(0, gpus - sum(node.gpus for node in nodes))
    return [*nodes, *[typical] * math.ceil(lacking / typical.gpus)]


def has_room(placement: Placement) -> bool:
    """Whether one fold still fits on the nodes that are up, or on those that can be started."""
    if placement.gpus and stated_gpus():
        return True
    return sum(placement.workers_on(node) for node in _nodes_up()) >= placement.workers


def this_node() -> dict[str, str]:
    """A label selector for the node that this process is on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _nodes_up() -> list[Node]:
    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def _node(resources: Mapping[str, float]) -> Node:
    cpus = resources.get("CPU", 0)
    return Node(
        cpus=cpus,
        memory_bytes=resources.get("memory", 4 * GIB * cpus),
        gpus=int(resources.get("GPU", 0)),
    )


def _run_on_node_with[T](resource: str, function: Callable[[], T], say: Callable[[str], None]) -> T:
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


def _probe_gpu() -> tuple[int, str]:
    """The free bytes of this task's GPU, or else why torch cannot use it."""
    import torch  # Most processes that import this module have no use for it.

    from raygest.device.hardware import why_no_gpu

    why_not = why_no_gpu()
    if why_not:
        return 0, why_not
    free_bytes, _ = torch.cuda.mem_get_info()
    return free_bytes, ""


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


def _source_sha256_if_any(own_classes: Sequence[str]) -> str | None:
    try:
        return source_sha256(own_classes)
    except InputError:
        return None


def _first_unseen(expected_files: Mapping[str, str]) -> tuple[str, str] | None:
    """The first location whose file this node cannot see, and the reason."""
    for location, file in expected_files.items():
        try:
            if not storage.is_file(file):
                return location, UNSHARED
        except InputError as error:
            return location, str(error).removeprefix(f"{file}: ")
    return None

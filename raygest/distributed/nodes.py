"""What the cluster's nodes offer."""

from typing import Any

import ray

from raygest.distributed.placement import Node
from raygest.errors import InputError

NODE_ID = "ray.io/node-id"


def survey() -> list[Node]:
    alive = [node for node in ray.nodes() if node["Alive"]]
    probe = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(_gpu_memory_bytes)
    memories = {
        node["NodeID"]: probe.options(label_selector={NODE_ID: node["NodeID"]}).remote()
        for node in alive
        if node["Resources"].get("GPU")
    }
    return [
        _node(node["Resources"], ray.get(memories[key]) if (key := node["NodeID"]) in memories else 0) for node in alive
    ]


def this_node() -> dict[str, str]:
    """A label selector for the node that this process is on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _node(resources: dict[str, Any], gpu_memory_bytes: float) -> Node:
    return Node(resources.get("CPU", 0), resources.get("memory", 0), int(resources.get("GPU", 0)), gpu_memory_bytes)


def _gpu_memory_bytes() -> int:
    import torch

    if not torch.cuda.is_available():
        raise InputError("Ray reports a GPU that torch cannot use; install a CUDA build of torch that suits the driver")
    return int(torch.cuda.get_device_properties(0).total_memory)

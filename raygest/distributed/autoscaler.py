"""The nodes that a cluster's autoscaler can start.

Ray's API only knows the nodes that are up, so this reads what the autoscaler itself reads: the
launcher's file or KubeRay's RayCluster, both of which the head alone can see.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from raygest.distributed import environment
from raygest.errors import RaygestError, one_line

HEAD = "node:__internal_head__"  # A resource that only the head has.
MOST_NODES_OF_A_KIND = 256  # KubeRay's default stands for no limit.

Resources = Mapping[str, float]


def startable_workers() -> list[Resources]:
    """The resources of each worker node of the cluster at its largest, GPUs first.

    Without an autoscaler there are none.
    """
    node_id = ray.get_runtime_context().get_node_id()
    is_head = any(node["NodeID"] == node_id and HEAD in node["Resources"] for node in ray.nodes())
    if not is_head:
        task_on_head = ray.remote(num_cpus=0, resources={HEAD: 0.001})(startable_workers)
        return ray.get(task_on_head.remote())
    return workers_of(_launcher_config() or kuberay_config())


def workers_of(config: Mapping[str, Any]) -> list[Resources]:
    """The resources of each worker node that an autoscaler's config allows, GPUs first."""
    node_types = config.get("available_node_types", {}).values()
    cluster_limit = config.get("max_workers", 0)
    workers: list[Resources] = []
    for node_type in sorted(node_types, key=_gpus_of, reverse=True):
        count = min(node_type.get("max_workers", cluster_limit), MOST_NODES_OF_A_KIND)
        workers += [node_type.get("resources", {})] * count
    return workers[:cluster_limit]


def kuberay_config() -> dict[str, Any]:
    """The autoscaler's config for this KubeRay cluster. It is empty if the cluster cannot grow.

    KubeRay lets the head's pod read its RayCluster if it autoscales.
    """
    if "RAY_CLUSTER_NAME" not in os.environ or not environment.has_cluster():
        return {}
    import requests
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    try:
        namespace = Path(node_provider.IN_CLUSTER_TOKEN_PATH).with_name("namespace").read_text()
        kubernetes = node_provider.KubernetesHttpApiClient(namespace)
        cluster = kubernetes.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
    except FileNotFoundError:
        return {}
    except requests.RequestException as error:
        if error.response is not None and error.response.status_code == requests.codes.forbidden:
            return {}
        raise RaygestError(
            f"Kubernetes did not say whether the cluster can grow ({one_line(error)})"
        ) from None
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return {}
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def _gpus_of(node_type: Mapping[str, Any]) -> float:
    return node_type.get("resources", {}).get("GPU", 0)


def _launcher_config() -> dict[str, Any]:
    """The config that this cluster's monitor was started with. It is empty if there is none."""
    session = ray.get_runtime_context().get_session_name()
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        options = dict(word.split("=", 1) for word in words if "=" in word)
        if "--autoscaling-config" not in options:
            continue
        logs_folder = Path(options.get("--logs-dir", ""))
        if session in logs_folder.parts:
            config_file = Path(options["--autoscaling-config"]).expanduser()
            return yaml.safe_load(config_file.read_text())
    return {}

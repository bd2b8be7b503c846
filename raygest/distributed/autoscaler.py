"""The nodes that a cluster's autoscaler can start.

Ray's API only knows the nodes that are up, so this reads what the autoscaler itself reads: the launcher's
file or KubeRay's RayCluster, both of which the head alone can see.
"""

import itertools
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
    """The worker nodes of the cluster at its largest, GPUs first. Without an autoscaler there are none."""
    here = ray.get_runtime_context().get_node_id()
    if not any(node["NodeID"] == here and HEAD in node["Resources"] for node in ray.nodes()):
        return ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(startable_workers).remote())
    return workers_of(_launcher_config() or kuberay_config())


def workers_of(config: Mapping[str, Any]) -> list[Resources]:
    kinds = sorted(
        config.get("available_node_types", {}).values(),
        key=lambda k: -k.get("resources", {}).get("GPU", 0),
    )
    most = config.get("max_workers", 0)
    nodes = (
        [kind.get("resources", {})] * min(kind.get("max_workers", most), MOST_NODES_OF_A_KIND)
        for kind in kinds
    )
    return list(itertools.chain(*nodes))[:most]


def kuberay_config() -> dict[str, Any]:
    """KubeRay lets the head's pod read its RayCluster if it autoscales."""
    if "RAY_CLUSTER_NAME" not in os.environ or not environment.has_cluster():
        return {}
    import requests
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    try:
        namespace = Path(node_provider.IN_CLUSTER_TOKEN_PATH).with_name("namespace").read_text()
        cluster = node_provider.KubernetesHttpApiClient(namespace).get(
            f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}"
        )
    except FileNotFoundError:
        return {}
    except requests.RequestException as error:
        if error.response is not None and error.response.status_code == requests.codes.forbidden:
            return {}
        raise RaygestError(
            f"Kubernetes did not say whether the cluster can grow ({one_line(error)})"
        ) from None
    grows = cluster["spec"].get("enableInTreeAutoscaling")
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster) if grows else {}


def _launcher_config() -> dict[str, Any]:
    """The file that this cluster's monitor was started with."""
    session = ray.get_runtime_context().get_session_name()
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if (
            "--autoscaling-config" in options
            and session in Path(options.get("--logs-dir", "")).parts
        ):
            return yaml.safe_load(Path(options["--autoscaling-config"]).expanduser().read_text())
    return {}

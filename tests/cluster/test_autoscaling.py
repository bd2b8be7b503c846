"""Clusters that start with a head alone."""

from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml
from ray.autoscaler._private.fake_multi_node import node_provider as fake

from tests.support.pretended_gpus import with_pretended_gpus
from tests.support.servers import free_ports, ray_head
from tests.support.training import TINY_OPTIONS

COMMANDS = (
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
)


@contextmanager
def autoscaling_head(folder, cpus, worker):
    """Ray's own autoscaler, with its provider that starts each node as local processes."""
    (port,) = free_ports(1)
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= {
        "gcs_address": f"127.0.0.1:{port}",
        "launch_multiple": True,
        "use_node_id_as_ip": True,
    }
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    kinds = {
        "ray.head.default": {"resources": {"CPU": cpus}, "max_workers": 0, "node_config": {}},
        "worker": {
            "resources": worker | {"object_store_memory": 1 << 29},
            "max_workers": 2,
            "node_config": {},
        },
    }
    config = {
        "cluster_name": "test",
        "provider": provider,
        "max_workers": 2,
        "idle_timeout_minutes": 10,
    }
    config |= {
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "upscaling_speed": 2,
    }
    config |= {f"{part}_commands": [] for part in COMMANDS} | {
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    options = f"--num-cpus={cpus}", f"--autoscaling-config={folder}/cluster.yaml"
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    variables |= dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], fake.FAKE_HEAD_NODE_ID
    )
    with ray_head(folder, *options, port=port, **variables) as head:
        try:
            yield head
        finally:  # The nodes that the autoscaler started would outlive their head.
            for process in psutil.Process(int((folder / ".raygest/head/pid").read_text())).children(
                recursive=True
            ):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.slow
def test_a_job_has_a_node_started_when_the_head_has_no_cpu(manifest, tmp_path):
    with autoscaling_head(tmp_path, 0, {"CPU": 1}) as head:
        printed = head.submit("--", "jobs/louo.py", manifest, *TINY_OPTIONS, "--folds=A")
        assert "Waiting for a CPU" in printed and "Results: " in printed


@pytest.mark.slow
def test_folds_spread_over_gpu_nodes_that_are_not_up_yet(manifest, tmp_path):
    """The head has CPUs, which the job does not settle for."""
    with autoscaling_head(tmp_path, 2, {"CPU": 1, "GPU": 1}) as head:
        variables = head.variables | {"RAYGEST_GPUS": "2"}
        job = "louo", manifest, *TINY_OPTIONS, "--folds=A,B"
        printed = with_pretended_gpus(*job, env=variables)
        assert "Waiting for a GPU" in printed and "Results: " in printed
        assert "2 at a time, each with 1 worker of 1 CPU and 1 GPU" in printed
        assert "2 worker" in head.ray("status").stdout

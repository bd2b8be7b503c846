"""Clusters that start with a head alone."""

import json
import threading
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest
import torch
import yaml
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.autoscaler._private.kuberay import node_provider
from werkzeug import Response
from werkzeug.serving import make_server, make_ssl_devcert

from raygest.distributed.autoscaler import kuberay_config, workers_of
from raygest.errors import RaygestError
from tests.support.commands import raygest_process
from tests.support.servers import ROOT, free_ports, ray_head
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
def test_folds_spread_over_nodes_that_are_not_up_yet(manifest, tmp_path):
    with autoscaling_head(tmp_path, 0, {"CPU": 1}) as head:
        printed = head.submit("--", "jobs/louo.py", manifest, *TINY_OPTIONS, "--folds=A,B")
        assert (
            "Waiting for a CPU" in printed and "2 at a time" in printed and "Results: " in printed
        )
        assert "2 worker" in head.ray("status").stdout


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the node would have a real GPU")
def test_a_job_has_a_gpu_node_started_rather_than_use_the_head(manifest, tmp_path):
    """The node that comes only claims to have a GPU, which is where the job then stops."""
    with autoscaling_head(tmp_path, 2, {"CPU": 2, "GPU": 1}) as head:
        printed = raygest_process("louo", manifest, *TINY_OPTIONS, status=2, env=head.variables)
        assert (
            "Waiting for a GPU" in printed and "Ray reports a GPU that torch cannot use" in printed
        )
        assert not list(head.home.glob("runs/*/folds"))


def test_the_limit_on_all_workers_keeps_the_gpus():
    kinds = {
        "cpu": {"resources": {"CPU": 4}},
        "gpu": {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 2},
    }
    workers = workers_of({"available_node_types": kinds, "max_workers": 3})
    assert [worker.get("GPU") for worker in workers] == [1, 1, None] and workers_of({}) == []


def test_the_shipped_raycluster_is_read_from_kubernetes(tmp_path, monkeypatch):
    """A stand-in for Kubernetes' API serves it to Ray's own client and parser."""
    cluster, status = yaml.safe_load((ROOT / "cluster/raycluster.yaml").read_text()), 200
    cluster["metadata"]["namespace"] = "lab"

    def api(request, respond):
        assert request["PATH_INFO"] == "/apis/ray.io/v1/namespaces/lab/rayclusters/raygest"
        return Response(json.dumps(cluster), status)(request, respond)

    certificate, key = make_ssl_devcert(str(tmp_path / "api"), "localhost")
    server = make_server("localhost", 0, api, ssl_context=(certificate, key))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (tmp_path / "token").write_text("a-token")
    (tmp_path / "namespace").write_text("lab")
    address = partial(node_provider.url_from_resource, kubernetes_host=f"localhost:{server.port}")
    monkeypatch.setattr(node_provider, "url_from_resource", address)
    monkeypatch.setattr(node_provider, "IN_CLUSTER_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(node_provider, "IN_CLUSTER_CA_CERT_PATH", certificate)
    monkeypatch.setenv("RAY_CLUSTER_NAME", "raygest")
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    assert workers_of(kuberay_config()) == [{"CPU": 14, "GPU": 1, "memory": 56 << 30}] * 8
    cluster["spec"]["enableInTreeAutoscaling"] = False
    assert kuberay_config() == {}
    status = 403
    assert kuberay_config() == {}
    status = 503
    with pytest.raises(RaygestError, match="Kubernetes did not say whether the cluster can grow"):
        kuberay_config()
    server.shutdown()

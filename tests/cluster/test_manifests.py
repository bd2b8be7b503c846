import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.resources import files

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.support.servers import BIN, ROOT


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file_fits_rays_schema_and_opens_nothing():
    config = read("aws.yaml")
    jsonschema.validate(
        config, json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text())
    )
    profiles = [
        r["Properties"]["InstanceProfileName"]
        for r in read("aws-account.yaml")["Resources"].values()
        if "InstanceProfile" in r["Type"]
    ]
    for node in config["available_node_types"].values():
        assert (
            node["node_config"]["SecurityGroupIds"]
            and node["node_config"]["IamInstanceProfile"]["Name"] in profiles
        )
    assert "dashboard-host" not in str(config) and "AWS_SECRET" not in str(config)


def test_the_account_template_fits_cloudformations_schema():
    subprocess.run([BIN / "cfn-lint", ROOT / "cluster/aws-account.yaml"], check=True)


def test_the_pods_fit_kubernetes_schema_and_need_a_token():
    cluster, job = read("raycluster.yaml"), read("rayjob.yaml")
    for group in [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]:
        kubernetes_validate.validate(
            {"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.33", strict=True
        )
    assert cluster["spec"]["authOptions"] == {"mode": "token"}
    assert job["spec"]["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}


def test_what_the_image_copies_is_enough_to_build_raygest(tmp_path):
    for line in (ROOT / "cluster/Dockerfile").read_text().splitlines():
        for name in line.split()[1:-1] if line.startswith("COPY") else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, tmp_path / name
            )
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True
    )
    assert (
        "raygest/recipes/fast.toml" in zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    )
    assert os.access(
        tmp_path / read("rayjob.yaml")["spec"]["entrypoint"].removeprefix("/opt/raygest/"), os.X_OK
    )


def closed(schema):
    """KubeRay's schemas allow unknown keys, which would let a misspelt one pass."""
    if not isinstance(schema, dict):
        return schema
    parts = {key: closed(part) for key, part in schema.items()}
    has_keys = schema.get("type") == "object" and "properties" in schema
    return parts | {"additionalProperties": False} if has_keys else parts


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_the_manifests_fit_kuberays_schemas(reference, kind):
    schema = closed(json.loads((reference / f"kuberay/{kind}.v1.schema.json").read_text()))
    manifest = read(f"{kind}.yaml")
    del manifest["metadata"]  # Kubernetes checks that itself.
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(manifest)
    assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"misspelt": 1}})


def test_the_users_secret_leaves_the_clusters_name_to_kuberays_token():
    cluster = read("raycluster.yaml")
    manual = (ROOT / "docs/clusters.md").read_text()
    (created,) = re.findall(r"kubectl create secret generic (\S+)", manual)
    for group in [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]:
        (container,) = group["template"]["spec"]["containers"]
        assert container["envFrom"] == [{"secretRef": {"name": created}}]
    assert created != cluster["metadata"]["name"]


def test_the_nodes_find_their_driver_and_wait_for_apt():
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (ROOT / "cluster/Dockerfile").read_text()
    install = read("aws.yaml")["setup_commands"][0]
    assert "apt-get update && break" in install and "DPkg::Lock::Timeout" in install
    subprocess.run(["bash", "-n", "-c", install], check=True)
    manual = (ROOT / "docs/clusters.md").read_text()
    assert "driver 580" in manual
    assert manual.index("--for jsonpath={.status.ready}=1") < manual.index("kubectl logs")

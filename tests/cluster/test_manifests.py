import json
import subprocess
from importlib.resources import files

import jsonschema
import kubernetes_validate
import yaml

from tests.support.servers import BIN, ROOT


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file_fits_rays_schema_and_opens_nothing():
    config = read("aws.yaml")
    jsonschema.validate(config, json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text()))
    profiles = [
        r["Properties"]["InstanceProfileName"]
        for r in read("aws-account.yaml")["Resources"].values()
        if "InstanceProfile" in r["Type"]
    ]
    for node in config["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"] and node["node_config"]["IamInstanceProfile"]["Name"] in profiles
    assert "dashboard-host" not in str(config) and "AWS_SECRET" not in str(config)


def test_the_account_template_fits_cloudformations_schema():
    subprocess.run([BIN / "cfn-lint", ROOT / "cluster/aws-account.yaml"], check=True)


def test_the_pods_fit_kubernetes_schema_and_need_a_token():
    cluster, job = read("raycluster.yaml"), read("rayjob.yaml")
    for group in [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]:
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.33", strict=True)
    assert cluster["spec"]["authOptions"] == {"mode": "token"}
    assert job["spec"]["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}
    assert (ROOT / job["spec"]["entrypoint"].removeprefix("/opt/raygest/")).is_file()


def test_the_image_copies_only_what_exists():
    copies = [
        line.split()[1:-1] for line in (ROOT / "cluster/Dockerfile").read_text().splitlines() if line.startswith("COPY")
    ]
    assert copies and all((ROOT / name).exists() for names in copies for name in names)

import os
import shutil
import uuid
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from raygest.distributed import environment

# Nothing that a test starts may reach the developer's own cluster, store or cloud.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_"))]:
    del os.environ[name]
for name in ("RAY_ADDRESS", "RAYGEST_DATA", "RAYGEST_RECIPE"):
    os.environ.pop(name, None)
os.environ.update(
    environment.QUIET | environment.MLFLOW, AWS_EC2_METADATA_DISABLED="true", HF_HUB_OFFLINE="1"
)
os.environ["OMP_WAIT_POLICY"] = (
    "passive"  # Tests declare more CPUs than there are, so threads must not spin.
)
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

INTEGRATION_FIXTURES = {"head", "reference", "s3_server", "trained", "without_ray"}


def pytest_itemcollected(item):
    if INTEGRATION_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.integration)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGEST_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def real_videos_are_checked_once(request, tmp_path_factory, monkeypatch):
    if "reference" in request.fixturenames:
        folder = str(tmp_path_factory.getbasetemp().parent / "checked")
        monkeypatch.setattr("raygest.data.inspection.inspections_folder", lambda: folder)


@pytest.fixture(scope="session")
def reference():
    """The folder of real data and schemas, which are not shipped. See docs/architecture.md."""
    from tests.support.servers import require

    require("RAYGEST_TEST_REFERENCE" in os.environ, "RAYGEST_TEST_REFERENCE is not set")
    return Path(os.environ["RAYGEST_TEST_REFERENCE"])


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Generated videos of the users A to D, one each."""
    from raygest.data import synthetic

    return synthetic.generate(str(tmp_path_factory.mktemp("videos")), trials=1, rounds=1)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.support.servers import s3_server

    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        os.environ.update(variables)
        yield variables


@pytest.fixture
def bucket(s3_server):
    """A new prefix on a real S3 server."""
    return f"s3://raygest/{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def head(s3_server, tmp_path_factory):
    """A Ray head from cluster/local.sh, which declares four CPUs."""
    from tests.support.servers import ray_head

    with ray_head(tmp_path_factory.mktemp("head"), "--num-cpus=4") as head:
        yield head


@pytest.fixture
def s3_proxy(s3_server, monkeypatch):
    """This process and its children reach S3 through a relay that can misbehave."""
    from raygest.storage import s3
    from tests.support.proxy import Proxy

    with Proxy(s3_server["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setattr(s3, "client", cache(s3.client.__wrapped__))
        monkeypatch.setattr(s3, "arrow_filesystem", cache(s3.arrow_filesystem.__wrapped__))
        yield proxy


@pytest.fixture(scope="session")
def trained(manifest, tmp_path_factory):
    """The finished fold of user A, with a model that is small but tells gestures apart."""
    from tests.support.training import TINY, finish, fold_job

    keys = {
        "size": 24,
        "epochs": 20,
        "snippets_per_epoch": 24,
        "jitter": 0,
        "mixup": 0,
        "store_fps": 10,
    }
    return finish(
        fold_job(manifest, tmp_path_factory.mktemp("trained") / "fold", TINY.updated(keys))
    )


@pytest.fixture
def without_ray(monkeypatch):
    from tests.support.without_ray import leave_out_ray

    leave_out_ray(monkeypatch)


@pytest.fixture
def study(manifest, tmp_path):
    """A copy of the generated videos' folder, to be changed."""
    return Path(shutil.copytree(Path(manifest).parent, tmp_path / "study"))

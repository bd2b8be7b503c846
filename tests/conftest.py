import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from raygest.distributed import environment

# Nothing that a test starts may reach the developer's own cluster, store or cloud.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_"))]:
    del os.environ[name]
for name in ("RAY_ADDRESS", "RAYGEST_DATA", "RAYGEST_RECIPE"):
    os.environ.pop(name, None)
os.environ.update(environment.QUIET, AWS_EC2_METADATA_DISABLED="true", HF_HUB_OFFLINE="1")
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGEST_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def reference():
    """A folder of files that cannot be shipped: jigsaws/, formats/ and metric_vectors.json."""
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

"""Proxies, CPU limits, other people's servers and other systems."""

import http.server
import os
import pickle
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from unittest.mock import Mock, patch

import pytest
import requests

from raygest import storage
from raygest.cli import main
from raygest.distributed import environment
from raygest.distributed.cluster import connected
from raygest.distributed.search import ensure_ray
from raygest.errors import InputError
from raygest.storage import lock, s3
from raygest.tracking.connection import connect
from raygest.tracking.recorder import Recorder
from tests.support.commands import raygest, raygest_json
from tests.support.servers import BIN, ROOT, free_ports, listening, running, wait_for
from tests.support.without_ray import run_louo


@pytest.mark.parametrize("given", [{}, {"NO_PROXY": "intranet"}, {"no_proxy": "intranet"}])
def test_loopback_never_goes_through_a_proxy(given):
    with patch.dict(os.environ, {"http_proxy": "http://127.0.0.1:9"} | given, clear=True):
        environment.prepare()
        environment.prepare()
        assert not requests.utils.get_environ_proxies("http://127.0.0.1:8265")
        assert bool(requests.utils.get_environ_proxies("http://intranet")) != bool(given)
        assert os.environ["no_proxy"].count("localhost") == 1


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs CPU affinity")
def test_ray_is_started_with_the_cpus_that_are_allowed(monkeypatch):
    monkeypatch.setattr("ray.init", init := Mock())
    everything = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(everything)])
    try:
        with connected():
            ensure_ray()
        assert [call.kwargs["num_cpus"] for call in init.call_args_list] == [1, 1]
    finally:
        os.sched_setaffinity(0, everything)


@contextmanager
def answering(status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "refused the login"), (403, "denied permission"), (503, "503")]
)
def test_what_mlflow_answers_is_passed_on(monkeypatch, status, cause):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with answering(status) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        said = [raygest("models", status=1)]
        with Recorder("key", "name", {}, {}) as recorder, recorder.finishing(said.append):
            recorder.parent()
    assert [cause in each for each in said] == [True, True]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_ports(1)[0]}")
    assert "did not answer" in raygest("models", status=1)


def test_other_programs_models_are_listed():
    client = connect()
    client.create_registered_model("theirs")
    tags = {"score/f1": "0.9", "score/a/b/c": "1", "score/test/accuracy": "90", "score/x/edit": "?"}
    client.create_model_version("theirs", "s3://theirs/model", tags=tags)
    assert raygest_json("models")[0]["scores"] == {"test": {"accuracy": 90}}
    assert "theirs" in raygest("models")


@pytest.mark.usefixtures("without_ray")
def test_a_registry_apart_from_the_runs_is_used(study, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
    run_louo(study, register="knots")
    assert "Start" in raygest("predict", "models:/knots@champion", study / "A1.mp4")
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    assert raygest_json("models") == []


@pytest.fixture
def new_clients(monkeypatch):
    monkeypatch.setattr(s3, "client", cache(s3.client.__wrapped__))
    monkeypatch.setattr(s3, "arrow_filesystem", cache(s3.arrow_filesystem.__wrapped__))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-real-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")


@pytest.mark.usefixtures("new_clients")
def test_a_hospitals_own_certificate_serves_both_s3_clients(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=s3"
    request += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(request.split(), check=True, capture_output=True)
    (port,) = free_ports(1)
    server = [BIN / "moto_server", "--host=127.0.0.1", f"--port={port}"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{port}")
    with running([*server, f"--ssl-cert={certificate}", f"--ssl-key={key}"], tmp_path / "log"):
        wait_for(lambda: listening(port))
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        s3.client().create_bucket(Bucket="ward")
        storage.write_bytes("s3://ward/file", b"whole")
        filesystem, path = storage.arrow_filesystem("s3://ward/file")
        assert pickle.loads(pickle.dumps(filesystem)).open_input_file(path).read() == b"whole"


@pytest.mark.parametrize(
    ("endpoint", "is_passed_on"),
    [
        ("https://s3.eu-west-1.amazonaws.com", False),
        ("https://bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com", True),
    ],
)
def test_a_private_link_reaches_pyarrow(monkeypatch, endpoint, is_passed_on):
    """Both clients are stand-ins, so nothing is sent."""
    client = Mock()
    client.head_bucket.return_value = {"ResponseMetadata": {"HTTPHeaders": {}}}
    client.meta.endpoint_url, client.meta.region_name = endpoint, "eu-west-1"
    monkeypatch.setattr(s3, "client", lambda: client)
    monkeypatch.setattr("pyarrow.fs.S3FileSystem", dict)
    options = s3.arrow_filesystem.__wrapped__("bucket")
    assert options["endpoint_override"] == (endpoint if is_passed_on else None)


@pytest.fixture
def refusing(bucket, s3_proxy, monkeypatch):
    """Makes the server refuse each If-Match of which `rule[0]` is true."""
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.05)
    rule = [lambda etag: False]

    def spoil(params, **_):
        if "IfMatch" in params and rule[0](params["IfMatch"]):
            params["IfMatch"] = '"another"'

    s3.client().meta.events.register("before-parameter-build.s3.PutObject", spoil)
    return rule


def test_a_server_that_wants_bare_etags_frees_a_dead_jobs_lock(bucket, refusing, caplog):
    refusing[0] = lambda etag: '"' in etag
    storage.write_bytes(f"{bucket}/.lock", b"dead 0")
    with storage.locked(bucket):
        first = storage.read_bytes(f"{bucket}/.lock")
        wait_for(lambda: storage.read_bytes(f"{bucket}/.lock") != first, 10)
    assert "not renewed" not in caplog.text


def test_renewals_that_fail_are_not_hidden(bucket, refusing, caplog):
    with storage.locked(bucket):
        refusing[0] = lambda etag: True
        wait_for(lambda: "The lock was not renewed" in caplog.text, 10)
    with pytest.raises(InputError, match="conditional writes"), storage.locked(bucket):
        pass


def test_windows_is_told_at_once_to_use_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="on Windows, install it in WSL"):
        main(["check", "anything"])


def test_the_scripts_need_no_more_than_the_bash_of_macos():
    for script in (ROOT / "cluster").glob("*.sh"):
        text = script.read_text()
        newer = ["wait -n", "mapfile", "readarray", "declare -A", "&>>", "|&", ",,}", "^^}"]
        assert not [feature for feature in newer if feature in text], script.name

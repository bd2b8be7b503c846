"""Real servers on loopback, each ended by its own process id."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
RIGHTS = {"tester": ["Admin"], "reader": ["Read", "List"]}  # By access key.


def require(condition, reason):
    """Skips a test for want of something, except where everything is meant to be there."""
    if not condition:
        (pytest.fail if os.environ.get("RAYGEST_TEST_EVERYTHING") else pytest.skip)(reason)


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def _heed_ctrl_c():
    """A shell has its background jobs ignore Ctrl-C, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def running(command, log, **options):
    with open(log, "ab") as file:
        process = subprocess.Popen(
            command,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=_heed_ctrl_c,
            **options,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """SeaweedFS, or moto for those who lack it.

    Yields the AWS variables; the bucket `raygest` exists.
    """
    port, *others = free_ports(8)
    variables = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
    }
    if shutil.which("weed") or os.environ.get("RAYGEST_TEST_EVERYTHING"):
        names = ["s3.port.grpc"] + [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        command = [
            "weed",
            "server",
            "-s3",
            f"-dir={folder}",
            f"-ip={host}",
            f"-ip.bind={host}",
            f"-s3.port={port}",
        ]
        command += [f"-{name}={number}" for name, number in zip(names, others, strict=True)]
        command += ["-s3.port.iceberg=0", "-master.peers=none", "-master.telemetry=false"]
        command += [
            "-master.volumeSizeLimitMB=256",
            "-volume.max=0",
            f"-s3.config={folder}/users.json",
        ]
        secret = variables["AWS_SECRET_ACCESS_KEY"]
        users = [
            {
                "name": name,
                "credentials": [{"accessKey": name, "secretKey": secret}],
                "actions": actions,
            }
            for name, actions in RIGHTS.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": users}))
    else:
        command = [BIN / "moto_server", "--host", host, "--port", str(port)]
    with running(command, folder / "log", env=os.environ | variables, cwd=folder):
        wait_for(lambda: listening(port, host))
        keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
        boto3.Session(*keys).client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"]).create_bucket(
            Bucket="raygest"
        )
        yield variables


@dataclass
class Head:
    variables: dict
    home: Path

    def ray(self, *arguments):
        command = [BIN / "ray", *map(str, arguments)]
        return subprocess.run(command, env=self.variables, cwd=ROOT, capture_output=True, text=True)

    def submit(self, *arguments, status=0):
        done = self.ray("job", "submit", *arguments)
        assert (done.returncode == 0) == (status == 0), done.stdout + done.stderr
        assert status == 0 or f"exit code {status}" in done.stdout + done.stderr
        return done.stdout


@contextmanager
def ray_head(folder, *options, port=None, **variables):
    spare, dashboard, agent = free_ports(3)
    port = port or spare
    ports = (
        f"--port={port}",
        f"--dashboard-port={dashboard}",
        f"--dashboard-agent-listen-port={agent}",
    )
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        variables = {
            k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")
        } | variables
        variables |= {
            "HOME": str(folder),
            "RAYGEST_HOME": str(folder / "home"),
            "RAY_TMPDIR": scratch,
        }
        variables |= {"PATH": f"{BIN}:{os.environ['PATH']}"}
        subprocess.run(
            [ROOT / "cluster/local.sh", "start", *ports, *options], env=variables, check=True
        )
        try:
            yield Head(variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}, folder / "home")
        finally:
            subprocess.run([ROOT / "cluster/local.sh", "stop"], env=variables, check=True)


@contextmanager
def mlflow_server(folder, artifacts, host="127.0.0.1", variables=()):
    (port,) = free_ports(1)
    command = [
        BIN / "mlflow",
        "server",
        f"--host={host}",
        f"--port={port}",
        "--workers=1",
        "--allowed-hosts=*",
    ]
    command += [
        f"--backend-store-uri=sqlite:///{folder}/server.db",
        f"--artifacts-destination={artifacts}",
    ]
    variables = os.environ | dict(variables) | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(command, folder / "mlflow.log", env=variables, cwd=folder):
        wait_for(lambda: listening(port, host))
        yield f"http://{host}:{port}"

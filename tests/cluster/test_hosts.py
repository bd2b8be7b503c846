"""A head and two workers on separate hosts, which share only S3 and MLflow.

The tests run in order.
"""

import os
import re
import shutil
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from mlflow import MlflowClient

from raygest import storage
from raygest.storage import s3
from tests.support.hosts import DISK, GATEWAY, bridge, ray_hosts
from tests.support.proxy import Proxy
from tests.support.servers import mlflow_server, require, running, s3_server, wait_for
from tests.support.training import TINY, TINY_OPTIONS, finish, fold_job, on_workers, weights_of

pytestmark = pytest.mark.slow
HOME, DATA = "s3://raygest/home", "s3://raygest/data"


@pytest.fixture(scope="module")
def lab(manifest, tmp_path_factory):
    require(os.geteuid() == 0 and shutil.which("ip"), "separate hosts need root and iproute2")
    folder = tmp_path_factory.mktemp("lab")
    with (
        bridge(),
        s3_server(folder, GATEWAY) as variables,
        Proxy(variables["AWS_ENDPOINT_URL"]) as s3_relay,
        mlflow_server(folder, "s3://raygest/artifacts", GATEWAY, variables) as uri,
        Proxy(uri) as mlflow_relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(s3, "client", cache(s3.client.__wrapped__))
        for path in Path(manifest).parent.iterdir():
            storage.copy(str(path), f"{DATA}/{path.name}")
        variables = {
            "AWS_ENDPOINT_URL": s3_relay.url,
            "MLFLOW_TRACKING_URI": mlflow_relay.url,
            "RAYGEST_HOME": HOME,
        }
        small = "--object-store-memory=600000000"
        options = ["--num-cpus=0", small], ["--num-cpus=1", small], ["--num-cpus=1", small]
        with ray_hosts(folder, variables | {"RAYGEST_CHECKPOINT_SECONDS": "1"}, *options) as (
            head,
            *workers,
        ):
            yield SimpleNamespace(
                head=head,
                workers=workers,
                s3=s3_relay,
                mlflow=mlflow_relay,
                client=MlflowClient(uri),
            )


def louo(*options):
    return "ray", "job", "submit", "--", "jobs/louo.py", DATA, *TINY_OPTIONS, *options


def test_a_path_that_only_the_head_sees_is_refused(lab, manifest):
    done = lab.head.run(*louo("--out", f"{DISK}/run"))
    assert (
        f"{DISK}/run: the node 10.213.0." in done.stdout
        and "exit code 2" in done.stdout + done.stderr
    )
    lab.head.run("cp", "-r", Path(manifest).parent, f"{DISK}/data").check_returncode()
    done = lab.head.run("raygest", "louo", f"{DISK}/data", *TINY_OPTIONS)
    assert done.returncode == 2 and re.match(
        rf"error: {DISK}/data/\w+\.mp4: the node 10\.213\.0\.", done.stderr
    )


def test_one_folds_workers_span_two_hosts(lab, manifest, tmp_path):
    done = lab.head.run(*louo("--folds=A", "--workers=2", f"--out={HOME}/spanning"))
    assert done.returncode == 0, done.stdout
    expected = weights_of(on_workers(2, finish, fold_job(manifest, tmp_path / "fold"))[0])
    assert storage.read_bytes(f"{HOME}/spanning/folds/A-0/model/weights.safetensors") == expected


def test_pixels_cross_to_a_host_once_and_not_once_a_snippet(lab):
    before = [worker.received_bytes() for worker in lab.workers]
    options = "--set=size=64", "--set=epochs=40", "--folds=A,B", f"--out={HOME}/counted"
    assert lab.head.run(*louo(*options)).returncode == 0
    stored = sum(
        size for name, size in storage.list_files(f"{HOME}/frames").items() if "-64px-" in name
    )
    snippets = 40 * 12 * 16 * 64 * 64 * 3
    for worker, earlier in zip(lab.workers, before, strict=True):
        received = worker.received_bytes() - earlier
        print(
            f"{worker.address} received {received:,} bytes in 80 steps; "
            f"store {stored:,}, snippets {snippets:,}"
        )
        assert stored < received < 2 * stored < snippets / 5


def test_a_study_outlasts_lost_workers_hosts_and_servers(lab, manifest, tmp_path):
    run, recipe = f"{HOME}/battered", TINY.updated({"epochs": 250})
    job = louo("--set=epochs=250", "--folds=A,B", f"--out={run}")

    def steps():
        names = [name for name in storage.list_files(f"{run}/folds") if "/step-" in name]
        return [
            max((int(name[-24:-12]) for name in names if name.startswith(fold)), default=0)
            for fold in "AB"
        ]

    with running(lab.head.command(*job), tmp_path / "printed") as process:
        wait_for(lambda: min(steps()))
        assert [len(worker.training_workers()) for worker in lab.workers] == [1, 1]
        lab.mlflow.away, lab.s3.away = True, True
        time.sleep(30)
        lab.s3.away, lab.s3.refuses_every, reached = False, 23, steps()
        wait_for(lambda: all(now > then for now, then in zip(steps(), reached, strict=True)))
        lab.workers[0].training_workers()[0].kill()
        lab.workers[1].process.kill()
        assert process.wait(600) == 0, (tmp_path / "printed").read_text()
    assert "repeat the command to complete the record" in (tmp_path / "printed").read_text()
    torch.set_num_threads(1)
    for user in "AB":
        undisturbed = finish(fold_job(manifest, tmp_path / user, recipe, user))
        for name in ("model/weights.safetensors", "predictions.parquet"):
            assert (
                storage.read_bytes(f"{run}/folds/{user}-0/{name}")
                == Path(undisturbed.folder, name).read_bytes()
            )

    lab.mlflow.away = False
    assert "2 of 2 models were finished earlier" in lab.head.run(*job).stdout
    experiment = [lab.client.get_experiment_by_name("raygest").experiment_id]
    (parent,) = lab.client.search_runs(experiment, f"tags.folder = '{run}'")
    children = lab.client.search_runs(
        experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    )
    assert [
        (c.info.status, len(lab.client.get_metric_history(c.info.run_id, "loss"))) for c in children
    ] == [("FINISHED", 100)] * 2

    written = [storage.read_bytes(f"{run}/{name}") for name in storage.list_files(run)] + [
        str([parent, *children]).encode()
    ]
    written += [
        lab.head.run("sh", "-c", f"cat {DISK}/.raygest/logs/*").stdout.encode(),
        (tmp_path / "printed").read_bytes(),
    ]
    assert not any(
        secret in content
        for content in written
        for secret in (b"not-a-real-secret", b"a-token-of-the-tests")
    )

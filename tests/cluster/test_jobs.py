"""Jobs that are stopped or killed on a cluster that stays up."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import requests
import torch

from raygest.training.status import finished_fold
from tests.support.commands import command, raygest_process
from tests.support.servers import ROOT, listening, ray_head, require, running, wait_for
from tests.support.training import TINY, TINY_OPTIONS, finish, fold_job, weights_of
from tests.workflows.test_louo import mlflow_runs

POISONED = """
import json, os, sys
from raygest.data.dataset import read_dataset
from raygest.distributed.cluster import connected
from raygest.distributed.placement import Placement
from raygest.distributed.data import map_videos

def work(recording):
    return os._exit(1) if recording.user == "B" else 1 / 0 if recording.user == "C" else {"done": 1}

with connected():
    results = map_videos(work, read_dataset(sys.argv[1]).recordings, %s)
    outcomes = {r.name: repr(outcome) for r, outcome in results}
print(json.dumps(outcomes))
"""


@pytest.mark.slow
def test_a_job_that_is_stopped_then_killed_ends_as_an_undisturbed_one(manifest, tmp_path):
    run = tmp_path / "run"
    job = [manifest, *TINY_OPTIONS, "--set=epochs=60", "--folds=A,B", "--out", run]
    with ray_head(tmp_path, "--num-cpus=1", RAYGEST_CHECKPOINT_SECONDS="0.5") as head:
        head.submit("--no-wait", "--submission-id=first", "--", "jobs/louo.py", *job)
        wait_for(lambda: (run / "run.json").exists())
        assert "another job is using this folder" in raygest_process(
            "louo", *job, status=2, env=head.variables
        )
        wait_for(lambda: list(run.glob("folds/A-0/checkpoints/*/step-*")))
        assert head.ray("job", "stop", "first").returncode == 0
        assert not (run / "results.json").exists()

        with running(command("louo", *job), tmp_path / "printed", env=head.variables) as driver:
            wait_for(lambda: list(run.glob("folds/B-0/checkpoints/*/step-*")))
            driver.kill()
        finished = (run / "folds/A-0/fold.json").stat().st_mtime
        assert "1 of 2 models were finished earlier" in head.submit("--", "jobs/louo.py", *job)
        assert (run / "folds/A-0/fold.json").stat().st_mtime == finished

    torch.set_num_threads(1)
    for user in "AB":
        undisturbed = finish(
            fold_job(manifest, tmp_path / user, TINY.updated({"epochs": 60}), user)
        )
        assert (run / f"folds/{user}-0/model/weights.safetensors").read_bytes() == weights_of(
            undisturbed
        )
    _, parent, children = mlflow_runs(head.home, run)
    assert [each.info.status for each in (parent, *children)] == ["FINISHED"] * 3


@pytest.fixture
def small_disk(tmp_path):
    require(os.geteuid() == 0, "mounting a disk needs root")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "disk", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_job_whose_disk_fills_says_so_and_ends_as_an_undisturbed_one(
    manifest, tmp_path, small_disk, monkeypatch
):
    """The run folder, the frame store, the log and the SQLite store are all on that disk."""
    monkeypatch.setenv("RAYGEST_HOME", str(small_disk))
    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0.5")
    run = small_disk / "run"
    job = ["louo", manifest, *TINY_OPTIONS, "--set=epochs=100", "--folds=A", "--out", run]
    with (
        running(command(*job), tmp_path / "printed") as driver,
        open(small_disk / "filler", "wb", 0) as filler,
    ):
        wait_for(lambda: list(run.glob("folds/A-0/checkpoints/*/step-*")))
        while driver.poll() is None:
            with suppress(OSError):
                filler.write(bytes(64 << 20))
            with suppress(subprocess.TimeoutExpired):
                driver.wait(0.05)
    printed = (tmp_path / "printed").read_text()
    assert driver.returncode == 1 and "Traceback" not in printed, printed
    last = printed.splitlines()[-1]
    assert last.startswith(f"error: {small_disk}/") and "no space left" in last.lower(), printed

    (small_disk / "filler").unlink()
    assert "Decoded 0 videos" in raygest_process(*job)
    torch.set_num_threads(int(finished_fold(f"{run}/folds/A-0")["hardware"].split()[0]))
    undisturbed = finish(
        fold_job(manifest, tmp_path / "undisturbed", TINY.updated({"epochs": 100}))
    )
    assert (run / "folds/A-0/model/weights.safetensors").read_bytes() == weights_of(undisturbed)
    _, parent, (child,) = mlflow_runs(small_disk, run)
    assert parent.info.status == child.info.status == "FINISHED"


@pytest.mark.ray
@pytest.mark.parametrize("how", ["tasks=1", "actors=Placement(1, 1, 1)"])
def test_a_video_that_kills_its_process_is_named_and_the_others_are_done(head, manifest, how):
    printed = subprocess.check_output(
        [sys.executable, "-c", POISONED % how, manifest], env=head.variables, text=True
    )
    outcomes = json.loads(printed.splitlines()[-1])
    assert outcomes["B1"].startswith("RaygestError")  # Not the user's bad input.
    assert "B1.mp4: the process that read it died 3 times" in outcomes.pop("B1")
    assert "C1.mp4: failed with ZeroDivisionError" in outcomes.pop("C1")
    assert outcomes == {"A1": "{'done': 1}", "D1": "{'done': 1}"}


@pytest.mark.slow
def test_the_local_services_start_and_stop(tmp_path):
    require(shutil.which("weed"), "SeaweedFS is not installed")
    with running([ROOT / "cluster/services.sh", tmp_path], tmp_path / "printed") as script:
        wait_for(lambda: "Ready" in (tmp_path / "printed").read_text() and listening(5000))
        assert requests.get("http://127.0.0.1:5000/health").ok
        assert requests.get("http://127.0.0.1:8333/raygest").status_code == 403
        assert (tmp_path / "env").stat().st_mode & 0o077 == 0
        script.terminate()
        script.wait(90)
    assert not listening(5000) and not listening(8333)

"""The main job, on a real Ray."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from mlflow import MlflowClient

from raygest import storage
from raygest.inference.model_folder import read_model
from raygest.metrics.scores import TITLES
from tests.support.commands import command, raygest_process
from tests.support.servers import running, wait_for
from tests.support.training import TINY, TINY_OPTIONS, finish, fold_job, weights_of

pytestmark = pytest.mark.ray


def mlflow_runs(home, folder):
    """The parent run of a run folder, and its children."""
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    experiment = [client.get_experiment_by_name("raygest").experiment_id]
    (parent,) = client.search_runs(experiment, f"tags.folder = '{folder}'")
    return (
        client,
        parent,
        client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'"),
    )


def test_the_bare_job_runs_the_demo_with_four_folds_at_once(head):
    printed = head.submit("jobs/louo.py")
    assert "4 at a time" in printed and "synthetic" in printed and "pid=" not in printed
    (run,) = head.home.glob("runs/demo-*")
    results = json.loads((run / "results.json").read_text())
    assert results["synthetic"] and results["summary"]["window"]["accuracy"] >= 90
    assert {mode: scores["look_ahead_seconds"] for mode, scores in results["summary"].items()} == {
        "snippet": 0,
        "window": 3,
    }
    assert [fold["user"] for fold in results["folds"]] == list("ABCD")
    assert read_model(str(run / results["folds"][0]["model"])).gestures == [
        "down",
        "left",
        "right",
        "up",
    ]

    rows = (
        storage.read_table(str(run / "predictions.parquet")).to_pandas().query("mode == 'window'")
    )
    accuracy = 100 * (rows.truth == rows.predicted).groupby(rows.video).mean().mean()
    assert accuracy == pytest.approx(results["summary"]["window"]["accuracy"])
    assert rows.frame[:3].tolist() == [0, 3, 6]

    client, parent, children = mlflow_runs(head.home, run)
    assert parent.data.metrics["window/accuracy"] == pytest.approx(accuracy)
    assert sorted(child.data.params["fold"] for child in children) == list("ABCD")
    for child in children:
        assert child.info.status == "FINISHED" and child.data.params["size"] == "32"
        assert {f"window/{metric}" for metric in TITLES} < set(child.data.metrics)
        assert len(client.get_metric_history(child.info.run_id, "loss")) == 100
        assert client.list_artifacts(child.info.run_id, "model")


@pytest.mark.slow
def test_temporal_models_and_a_bootstrap_run_through_ray(head, manifest, tmp_path):
    small = [
        "size=16",
        "epochs=1",
        "snippets_per_epoch=4",
        "batch_size=4",
        "init=random",
        "temporal_effort=0.002",
    ]
    options = ["--folds=A", *(f"--set={setting}" for setting in small)]
    jobs = {"paper": "window_5fps", "tcn_rl": "tcn_75,tcn_rl,lstm_lag,ms_tcn"}

    def run(recipe):
        chosen = f"--recipe={recipe}", f"--set=modes={jobs[recipe]}", f"--out={tmp_path / recipe}"
        raygest_process("louo", manifest, *options, *chosen, env=head.variables)
        return json.loads((tmp_path / recipe / "results.json").read_text())

    with ThreadPoolExecutor(2) as pool:  # Two jobs at once, on the same data.
        paper, temporal = pool.map(run, jobs)
    assert set(paper["folds"][0]["curves"]) == {"loss_2d", "loss"}
    delays = {
        mode: scores["look_ahead_seconds"]
        for mode, scores in (paper["summary"] | temporal["summary"]).items()
    }
    assert delays == {
        "window_5fps": 3,
        "tcn_75": 23.5,
        "tcn_rl": None,
        "lstm_lag": 4,
        "ms_tcn": None,
    }


def test_two_workers_train_with_data_and_outputs_on_s3(head, bucket, manifest):
    for path in Path(manifest).parent.iterdir():
        storage.copy(str(path), f"{bucket}/data/{path.name}")
    job = [
        "--",
        "jobs/louo.py",
        f"{bucket}/data",
        *TINY_OPTIONS,
        "--folds=B",
        "--repeats=2",
        f"--out={bucket}/run",
    ]
    variables = json.dumps(
        {"env_vars": {"RAYGEST_CACHE_GIB": "1"}}
    )  # One that raygest passes on itself.
    assert "each with 2 workers" in head.submit(
        "--runtime-env-json", variables, *job, "--workers", "2"
    )
    results = json.loads(storage.read_text(f"{bucket}/run/results.json"))
    first, second = (
        read_model(f"{bucket}/run/{fold['model']}").network for fold in results["folds"]
    )
    assert not torch.equal(first.conv1.weight, second.conv1.weight)
    assert not [
        name
        for name in storage.list_files(f"{bucket}/run")
        if "ray/" in name or "checkpoints" in name
    ]


def test_a_cluster_too_small_for_one_fold_says_what_it_needs(head, manifest):
    options = [*TINY_OPTIONS, "--set=batch_size=16", "--workers=5"]
    assert "needs 5 CPUs, but the cluster has 4" in raygest_process(
        "louo", manifest, *options, status=2, env=head.variables
    )


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_the_same_command_resumes(
    manifest, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0.5")
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # As on macOS, too long a path for Ray's sockets.
    run = tmp_path / "my run"
    job = ["louo", manifest, *TINY_OPTIONS, "--set=epochs=60", "--folds=A", "--out", run]
    with running(command(*job), tmp_path / "printed") as process:
        wait_for(
            lambda: list(run.glob("folds/A-0/checkpoints/*/step-*")) or process.poll() is not None
        )
        family = psutil.Process(process.pid).children(recursive=True)
        pids = {member.pid for member in family}
        listeners = {
            c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids
        }
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1, (tmp_path / "printed").read_text()
    assert listeners and listeners <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    wait_for(lambda: not [m for m in family if m.is_running() and m.status() != "zombie"], 20)
    assert not (run / "results.json").exists()

    assert "Decoded 0 videos" in raygest_process(*job)
    threads = int(json.loads((run / "folds/A-0/fold.json").read_text())["hardware"].split()[0])
    torch.set_num_threads(threads)
    undisturbed = finish(fold_job(manifest, tmp_path / "undisturbed", TINY.updated({"epochs": 60})))
    assert (run / "folds/A-0/model/weights.safetensors").read_bytes() == weights_of(undisturbed)

    results = (run / "results.json").read_bytes()
    assert "1 of 1 models were finished earlier" in raygest_process(*job)
    assert "recipe.seed was 0, not 1" in raygest_process(*job, "--set=seed=1", status=2)
    assert (run / "results.json").read_bytes() == results
    client, parent, (child,) = mlflow_runs(home, run)
    assert parent.info.status == child.info.status == "FINISHED"
    assert len(client.get_metric_history(child.info.run_id, "loss")) == 100

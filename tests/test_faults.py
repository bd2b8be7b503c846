"""The faults that need no Ray. Those of whole jobs are in tests/cluster."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import boto3
import pytest
import torch
from botocore.stub import Stubber

from raygest import storage
from raygest.data import store
from raygest.data.cache import cache_folder
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.distributed.cluster import connected
from raygest.errors import InputError, RaygestError, RecipeError
from raygest.models.resnet3d_sliding import SlidingResNet3D
from raygest.runs.folder import claim, read_results
from raygest.storage import lock, s3
from raygest.tracking import recorder as recording
from raygest.tracking.connection import connect
from raygest.tracking.recorder import Recorder
from raygest.training.job import FoldJob
from raygest.training.step import Step
from tests.support.commands import raygest
from tests.support.runs import write_run
from tests.support.servers import BIN, free_ports, listening, require, running, wait_for
from tests.support.training import FORKSERVER, TINY, finish, fold_job, weights_of

pytestmark = pytest.mark.integration
LONGER = TINY.updated({"epochs": 10})


@pytest.fixture(scope="module")
def undisturbed(manifest, tmp_path_factory):
    return weights_of(
        finish(fold_job(manifest, tmp_path_factory.mktemp("undisturbed") / "fold", LONGER))
    )


def job_on(store_folder, manifest, folder):
    dataset = read_dataset(manifest)
    stored = {r.sha256: store.ensure_stored(store_folder, LONGER, r)[0] for r in dataset.recordings}
    return FoldJob.of(make_folds(dataset)[0], LONGER, stored, folder=str(folder))


def die_while_writing(ending, threads, work, *arguments):
    def half_written(path, target):
        if str(target).endswith(ending):
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        os.replace(path, target)

    torch.set_num_threads(threads)
    Path.replace, os.environ["RAYGEST_CHECKPOINT_SECONDS"] = half_written, "0"
    work(*arguments)


def kill_while_writing(ending, work, *arguments):
    victim = FORKSERVER.Process(
        target=die_while_writing, args=(ending, torch.get_num_threads(), work, *arguments)
    )
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL


def longer_fold(manifest, folder):
    return finish(fold_job(manifest, folder, LONGER))


@pytest.mark.parametrize(
    "ending", [".arrow", "007.safetensors", "weights.safetensors", "fold.json"]
)
def test_a_kill_in_the_middle_of_a_write_loses_nothing(manifest, tmp_path, undisturbed, ending):
    kill_while_writing(ending, longer_fold, manifest, tmp_path / "fold")
    assert list(tmp_path.rglob("*.partial"))
    assert weights_of(longer_fold(manifest, tmp_path / "fold")) == undisturbed


def test_a_kill_in_the_middle_of_the_results_leaves_none(tmp_path):
    run = tmp_path / "run", {"one": "A", "two": "B"}, ["G1", "G2"]
    kill_while_writing("results.json", write_run, *run)
    assert list(tmp_path.rglob("*.partial")) and not (tmp_path / "run/results.json").exists()
    assert write_run(*run)["summary"] == read_results(str(tmp_path / "run"))["summary"]
    assert not list(tmp_path.rglob("*.partial"))


@contextmanager
def files_limited_to(size):
    """Writing past the limit fails as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_and_the_work_goes_on_later(manifest, tmp_path, undisturbed):
    with files_limited_to(50_000), pytest.raises(RaygestError, match=r"\.arrow: file too large"):
        fold_job(manifest, tmp_path / "fold", LONGER)
    job = fold_job(manifest, tmp_path / "fold", LONGER)
    with (
        files_limited_to(50_000),
        pytest.raises(RaygestError, match=r"\.safetensors: .*[Ff]ile too large"),
    ):
        finish(job)
    assert not list(tmp_path.rglob("*.partial"))
    assert weights_of(finish(job)) == undisturbed


def test_pixels_cross_the_network_once(manifest, tmp_path, bucket, s3_proxy, undisturbed):
    job = job_on(bucket, manifest, tmp_path / "fold")
    stored, s3_proxy.downloaded = sum(storage.list_files(bucket).values()), 0
    assert weights_of(finish(job)) == undisturbed
    assert stored <= s3_proxy.downloaded < 1.1 * stored
    store._reader.cache_clear()  # As happens when there are more videos than open files.
    s3_proxy.downloaded = 0
    assert len(list(job.train[0].stored.read([0, 20]))) == 2 and s3_proxy.downloaded == 0


def test_data_larger_than_the_cache_still_trains(
    manifest, tmp_path, bucket, undisturbed, monkeypatch
):
    job = job_on(bucket, manifest, tmp_path / "fold")
    limit = sum(storage.list_files(bucket).values()) / 2.5
    monkeypatch.setenv("RAYGEST_CACHE_GIB", str(limit / 2**30))
    assert weights_of(finish(job)) == undisturbed
    assert 0 < sum(path.stat().st_size for path in cache_folder().glob("*.arrow")) <= limit


def test_damaged_frames_in_the_cache_and_on_s3_are_replaced(
    manifest, tmp_path, bucket, undisturbed
):
    finish(job_on(bucket, manifest, tmp_path / "first"))
    for number, path in enumerate(sorted(cache_folder().glob("*.arrow"))):
        sound = path.read_bytes()
        storage.write_bytes(
            str(path) if number % 2 else f"{bucket}/{path.name}",
            sound[:9000] + bytes(9000) + sound[18000:],
        )
    assert weights_of(finish(job_on(bucket, manifest, tmp_path / "second"))) == undisturbed


def test_503s_change_nothing(manifest, bucket, s3_proxy, undisturbed):
    s3_proxy.refuses_every = 9
    job = finish(job_on(f"{bucket}/frames", manifest, f"{bucket}/fold"))
    assert weights_of(job) == undisturbed and s3_proxy.refused >= 3


def test_many_threads_outlast_an_outage(bucket, s3_proxy):
    """Between them they need more retries than boto3 grants a client."""
    assert not storage.list_files(bucket)  # Makes the client that they share.
    s3_proxy.away = True
    threading.Timer(4, setattr, [s3_proxy, "away", False]).start()
    with ThreadPoolExecutor(20) as pool:
        list(
            pool.map(lambda number: storage.write_bytes(f"{bucket}/{number}", b"whole"), range(20))
        )
    assert list(storage.list_files(bucket).values()) == [5] * 20


def test_an_outage_that_does_not_end_is_named(bucket, s3_proxy, monkeypatch):
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 0)
    s3_proxy.away = True
    with pytest.raises(
        RaygestError, match=f"{bucket}/file: the S3 server at {s3_proxy.url} does not answer"
    ):
        storage.write_bytes(f"{bucket}/file", b"")


@pytest.mark.parametrize("how", ["whole", "limited", "copied"])
def test_a_download_that_breaks_off_is_fetched_again(bucket, s3_proxy, tmp_path, how):
    storage.write_bytes(location := f"{bucket}/file", content := os.urandom(3 << 20))
    s3_proxy.downloaded, s3_proxy.breaks_at = 0, 1 << 20
    if how == "copied":
        storage.copy(location, location := str(tmp_path / "copy"))
    assert storage.read_bytes(location, 4 << 20 if how == "limited" else None) == content
    assert s3_proxy.downloaded > 4 << 20


def test_a_bucket_is_followed_to_its_region(s3_proxy, tmp_path, monkeypatch):
    """On moto, since SeaweedFS has no regions."""
    (port,) = free_ports(1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    with running([BIN / "moto_server", "--host=127.0.0.1", f"--port={port}"], tmp_path / "log"):
        wait_for(lambda: listening(port))
        place = {"LocationConstraint": "eu-central-1"}
        boto3.client("s3", "eu-central-1").create_bucket(
            Bucket="abroad", CreateBucketConfiguration=place
        )
        storage.write_bytes("s3://abroad/file", b"whole")
        filesystem, path = storage.arrow_filesystem("s3://abroad/file")
        assert (filesystem.region, filesystem.open_input_file(path).read()) == (
            "eu-central-1",
            b"whole",
        )


def test_two_jobs_can_fill_the_store_at_once(manifest, tmp_path, undisturbed):
    with ThreadPoolExecutor(2) as pool:
        jobs = list(
            pool.map(lambda name: job_on(str(tmp_path / "frames"), manifest, tmp_path / name), "ab")
        )
    assert [weights_of(finish(job)) for job in jobs] == [undisturbed] * 2


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_folder_in_use_is_refused_until_its_job_is_dead(place, tmp_path, request, monkeypatch):
    folder = str(tmp_path / "run") if place == "disk" else request.getfixturevalue("bucket")
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    code = "from raygest.storage import lock\nlock.RENEWAL_SECONDS = 0.3\n"
    code += f"with lock.locked({folder!r}): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with (
            pytest.raises(InputError, match="another job is using this folder"),
            storage.locked(folder),
        ):
            pass
        holder.kill()
    with storage.locked(folder):
        assert storage.is_file(storage.join(folder, ".lock"))


@pytest.mark.parametrize(
    ("variables", "data", "status", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "s3://raygest/data", 2, "the AWS secret key is wrong"),
        (
            {"AWS_ACCESS_KEY_ID": "nobody"},
            "s3://raygest/data",
            2,
            "the server does not know the AWS access key",
        ),
        ({}, "s3://absent/data", 2, "no such bucket"),
        (
            {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"},
            "s3://raygest/data",
            1,
            "does not answer",
        ),
    ],
)
def test_what_cannot_succeed_gets_one_line(s3_proxy, monkeypatch, variables, data, status, cause):
    if any("KEY" in name for name in variables):
        require(shutil.which("weed"), "moto accepts any key")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for arguments in (
        ["check", data],
        ["predict", "model", "clip.mp4", f"--out={data}"],
        ["report", data],
    ):
        (line,) = raygest(*arguments, status=status).splitlines()
        assert line.startswith(f"error: {data}: ") and cause in line


def test_a_read_only_bucket_is_named_and_nothing_is_said_to_be_cleared(
    manifest, bucket, s3_proxy, monkeypatch
):
    require(shutil.which("weed"), "moto accepts any key")
    storage.write_bytes(f"{bucket}/frames/{'0' * 32}-48px-5fps-v2.arrow", b"")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    monkeypatch.setenv("RAYGEST_HOME", bucket)
    s3.client.cache_clear()
    (line,) = raygest("store", "--clear", status=2).splitlines()
    assert line.startswith(f"error: {bucket}/frames") and "access was denied" in line
    with (
        pytest.raises(InputError, match=f"{bucket}/run/.lock: access was denied"),
        claim(f"{bucket}/run", "", {}),
    ):
        pass


def test_a_key_that_a_batch_does_not_delete_is_named(s3_proxy):
    """AWS's answer is given by hand, since SeaweedFS refuses the whole batch."""
    with (
        Stubber(s3.client()) as server,
        pytest.raises(InputError, match="s3://raygest/b: access was denied"),
    ):
        server.add_response("delete_objects", {"Errors": [{"Key": "b", "Code": "AccessDenied"}]})
        s3.delete("raygest", ["a", "b"])


@pytest.mark.parametrize(
    "run_out",
    [
        lambda: torch.empty(1 << 60, dtype=torch.uint8),
        Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")),
        Mock(
            side_effect=RuntimeError(
                "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
            )
        ),
    ],
)
def test_too_little_memory_gets_one_line(manifest, trained, tmp_path, monkeypatch, run_out):
    """A GPU's errors are raised by hand, so that this runs anywhere."""
    monkeypatch.setattr(Step, "__call__", lambda *_: run_out())
    with pytest.raises(
        RecipeError, match=r"^.*too little memory for batch_size=6 at size=16; lower.*$"
    ):
        finish(fold_job(manifest, tmp_path / "fold"))
    monkeypatch.setattr(SlidingResNet3D, "forward", lambda *_: run_out())
    (line,) = raygest(
        "predict", f"{trained.folder}/model", Path(manifest).with_name("A1.mp4"), status=1
    ).splitlines()
    assert "too little memory for predicting at size=24" in line


def test_a_cluster_that_is_not_there_is_not_waited_for(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{free_ports(1)[0]}")
    with (
        pytest.raises(InputError, match=f"RAY_ADDRESS={address}: no Ray cluster answers there"),
        connected(),
    ):
        pass


def test_an_output_that_cannot_be_written_is_named():
    with pytest.raises(InputError, match="/proc/run: "), storage.locked("/proc/run"):
        pass


def test_an_absent_mlflow_is_not_waited_for_and_its_password_is_not_shown(monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    said = []
    with Recorder("key", "name", {}, {}) as recorder, recorder.finishing(said.append):
        recorder.parent().end()
    assert "repeat the command" in said[0] and "MLflow failed" in caplog.text
    assert "hunter2" not in said[0] + caplog.text


def test_ctrl_c_does_not_wait_for_an_mlflow_that_hangs(monkeypatch):
    monkeypatch.setattr(recording, "GRACE_SECONDS", 0.1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(KeyboardInterrupt), Recorder("key", "name", {}, {}):
            request = server.accept()[0]
            request.recv(1 << 16)
            raise KeyboardInterrupt
        with request, pytest.raises(BlockingIOError):  # MLflow's client has not hung up.
            request.recv(1, socket.MSG_DONTWAIT)


def test_a_kill_while_the_sqlite_store_is_made_does_not_spoil_it(home):
    code = "from raygest.tracking.connection import connect; connect()"
    with subprocess.Popen([sys.executable, "-c", code]) as maker:
        wait_for(lambda: sum(storage.list_files(str(home)).values()) > 100_000)
        maker.kill()
    assert not (home / "mlflow.db").exists()
    assert [experiment.name for experiment in connect().search_experiments()] == ["Default"]


def test_a_listing_goes_past_a_thousand_keys(manifest, bucket):
    folder = Path(manifest).parent
    files = {
        f"Task_{user}001.mp4": (folder / f"{source}1.mp4").read_bytes()
        for user, source in ("AA", "ZB")
    }
    files |= {f"transcriptions/Task_{user}001.txt": b"1 9 G1" for user in "AZ"}
    files |= {f"Task_B{number:04}.log": b"" for number in range(1050)}
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda name: s3.client().put_object(
                    Bucket="raygest", Key=s3.split(f"{bucket}/{name}")[1], Body=files[name]
                ),
                files,
            )
        )
    assert len(storage.list_files(bucket)) == 1054
    assert [fold.name for fold in make_folds(read_dataset(bucket))] == ["A", "Z"]


def test_the_store_is_shown_and_cleared(manifest):
    store.ensure_stored(store.frame_store(), TINY, read_dataset(manifest).recordings[0])
    assert "frames: 1 files" in raygest("store")
    assert "cleared 1 files" in raygest("store", "--clear") and "frames: 0 files" in raygest(
        "store"
    )

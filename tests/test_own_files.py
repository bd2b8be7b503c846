"""raygest touches only its own files, and what it registered outlives its surroundings."""

import shutil
from pathlib import Path

import pytest

import raygest as api
from raygest import storage
from raygest.data.dataset import read_dataset
from raygest.data.store import ensure_stored, frame_store
from raygest.data.store_upkeep import using_the_store
from raygest.storage import lock
from raygest.tracking.connection import connect
from tests.support.commands import raygest, raygest_json
from tests.support.runs import write_run
from tests.support.training import TINY
from tests.support.without_ray import run_louo


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_clearing_spares_the_users_files_and_a_running_jobs(
    manifest, tmp_path, place, request, monkeypatch
):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)
    monkeypatch.setenv("HOME", str(tmp_path))
    if place == "s3":
        monkeypatch.setenv("RAYGEST_HOME", request.getfixturevalue("bucket"))
    stored, _ = ensure_stored(frame_store(), TINY, read_dataset(manifest).recordings[0])
    names = ["0001.png", "table.arrow", "case 1/0001.png", ".notes.partial"]
    folders = [frame_store(), storage.local_home() / "cache"]
    theirs = [f"{folder}/{name}" for folder in folders for name in names]
    for location in theirs:
        storage.write_bytes(location, b"mine")
    with using_the_store():
        assert "a job is using the store" in raygest("store", "--clear", status=2)
    assert storage.is_file(stored.location)
    storage.write_bytes(f"{frame_store()}/.jobs/dead/.lock", b"left by a job that was killed")
    assert "frames: cleared 1 files" in raygest("store", "--clear")
    assert not storage.is_file(stored.location) and all(map(storage.is_file, theirs))


def test_a_report_replaces_only_what_it_wrote(tmp_path, study):
    write_run(tmp_path / "one", {"a": "A", "b": "B"}, ["G1", "G2"])
    write_run(tmp_path / "two", {"c": "C"}, ["G1", "G3"])
    (study / "users.csv").write_text("mine")
    before = {path: path.read_bytes() for path in study.iterdir()}
    for option, name in (("--export", "users.csv"), ("--out", "manifest.csv")):
        target = study if option == "--export" else study / name
        refusal = raygest("report", tmp_path / "one", option, target, status=2)
        assert f"{name}: exists, and is not as raygest wrote it" in refusal
    assert {path: path.read_bytes() for path in study.iterdir()} == before

    tables = tmp_path / "tables"
    for run in ("one", "two"):
        raygest("report", tmp_path / run, "--export", tables, "--out", tables / "page.html")
    assert "G3" in (tables / "gestures.csv").read_text()
    (tables / "scores.tex").write_text("edited for the paper")
    raygest("report", tmp_path / "one", "--export", tables, status=2)
    assert (tables / "scores.tex").read_text() == "edited for the paper"


@pytest.mark.usefixtures("without_ray")
def test_registered_models_move_with_their_home(study, home, tmp_path, monkeypatch):
    run_louo(study, register="knots")
    segments = api.load("models:/knots@champion").predict(study / "A1.mp4")
    moved = home.rename(tmp_path / "my new home")
    monkeypatch.setenv("RAYGEST_HOME", str(moved))
    assert api.load("models:/knots@champion").predict(study / "A1.mp4") == segments
    assert Path(connect().get_model_version("knots", "1").source).is_relative_to(moved)
    run_louo(study, ["seed=1"], register="knots")
    assert not home.exists()


@pytest.mark.usefixtures("without_ray")
@pytest.mark.slow
def test_the_registry_outlives_the_head_of_a_cluster(study, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "head"))
    monkeypatch.delenv("RAYGEST_HOME")
    run_louo(study)  # MLflow now keeps this head's artifacts on its disk.
    monkeypatch.setenv("RAYGEST_HOME", bucket)
    with monkeypatch.context() as desk:
        desk.setenv("HOME", str(tmp_path / "desk"))
        assert raygest_json("models") == []
    for seed in range(2):
        run_louo(study, [f"seed={seed}"], register="knots")
    raygest("models", "knots", "--alias=champion=2")
    before = [row | {"run_id": None} for row in raygest_json("models")]
    segments = api.load("models:/knots@champion").predict(study / "A1.mp4")

    shutil.rmtree(tmp_path / "head")
    monkeypatch.setenv("HOME", str(tmp_path / "next head"))
    assert [row | {"run_id": None} for row in raygest_json("models")] == before
    assert api.load("models:/knots@champion").predict(study / "A1.mp4") == segments
    assert "models:/knots/2" in run_louo(study, ["seed=1"], register="knots").said

    monkeypatch.setenv("HOME", str(tmp_path / "desk"))  # Its store is older than the models.
    assert [row | {"run_id": None} for row in raygest_json("models")] == before
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    assert [row | {"run_id": None} for row in raygest_json("models", "--restore")] == before

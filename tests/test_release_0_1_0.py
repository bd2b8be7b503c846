"""What release 0.1.0 stored opens whole and predicts the same. See fixtures/write_0_1_0.py."""

import json
import tarfile
from pathlib import Path

import mlflow.pyfunc
import pandas
import pytest
import torch

import raygest as api
from raygest import storage
from raygest.config import LATER_KEYS, load_recipe
from raygest.data.video import decode
from raygest.runs.folder import claim
from raygest.storage.tensors import below, read_tensors
from raygest.tracking.connection import connect, tracking_uri
from tests.fixtures.write_0_1_0 import JOB, MODES
from tests.support.commands import raygest, raygest_json, raygest_process
from tests.support.numerics import relative_error
from tests.support.training import labels_at

pytestmark = pytest.mark.integration
CHAMPION = "models:/moves@champion"


@pytest.fixture(autouse=True)
def desk(tmp_path, home, monkeypatch):
    """The archive, which was written in another folder."""
    with tarfile.open(Path(__file__).parent / "fixtures/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def predicted_by_0_1_0(mode):
    return json.loads(Path("segments.json").read_text())[mode][0]["segments"]


@pytest.mark.parametrize("mode", MODES)
def test_a_registered_model_predicts_the_same(mode):
    (record,) = raygest_json("predict", CHAMPION, "study/A1.mp4", f"--mode={mode}")
    assert record["segments"] == [
        pytest.approx(each | {"unfamiliar": False}, abs=2e-4) for each in predicted_by_0_1_0(mode)
    ]


def test_a_registered_model_is_listed_served_and_exported(monkeypatch):
    assert [row["aliases"] for row in raygest_json("models")] == [["champion"], ["fold-A"]]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    videos = pandas.DataFrame({"video": [Path("study/A1.mp4").read_bytes()]})
    rows = mlflow.pyfunc.load_model(CHAMPION).predict(videos)
    assert rows.end_seconds.tolist() == [s["end_seconds"] for s in predicted_by_0_1_0("window")]
    raygest("export", CHAMPION, "moves.onnx")
    assert b"centre_crop" in Path("moves.onnx").read_bytes()


def test_a_folds_model_repeats_its_predictions_from_the_file_and_live():
    model = api.load("finished/folds/A-0/model")
    table = storage.read_table("finished/predictions.parquet").to_pandas()
    for mode, rows in table.groupby("mode"):
        assert labels_at(model.predict("study/A1.mp4", mode), rows.frame) == rows.predicted.tolist()
    stream = model.stream(mode="lag")
    updates = [stream.push(each.picture, each.seconds) for each in decode(Path("study/A1.mp4"), "")]
    settled = [
        each.label for update in [*updates, stream.finish()] for each in update.newly_settled
    ]
    assert settled == table[table["mode"] == "lag"].predicted.tolist()


def test_a_finished_run_is_reported_and_its_command_finds_it_finished():
    raygest("report", "finished", "--out=again.html")
    assert "crop_beyond_centre = true" in Path("again.html").read_text()  # To repeat it with.
    results = Path("finished/results.json").read_bytes()
    for mode, stored in json.loads(results)["summary"].items():
        opened = api.open_run("finished").summary[mode]
        assert opened.items() > stored.items() and 0 < opened["jaccard"] <= opened["recall"]
    printed = raygest_process(*JOB, "--recipe=fast", "--out=finished", "--register=moves")
    assert "2 of 2 models were finished earlier" in printed and "models:/moves/1" in printed
    assert Path("finished/results.json").read_bytes() == results


@pytest.mark.slow
def test_an_unfinished_run_is_found_and_ends_as_it_would_have(home):
    """Its command names no recipe and no folder, and would mean `light` for a new run."""
    (run,) = (home / "runs").iterdir()
    (checkpoint,) = run.glob("folds/A-0/checkpoints/3d/*")
    before = below("network", read_tensors(str(checkpoint)))
    printed = raygest_process(*JOB)
    assert "keeps region=centre" in printed and f"Results: {run}" in printed

    def change(folder):
        after = api.load(folder / "folds/A-0/model").network.state_dict()
        return torch.cat([(after[name] - before[name]).flatten() for name in before])

    # Rounding differs between machines. Other crops would give an error of about 1.
    assert relative_error(change(run), change(Path("finished"))) < 0.1
    resumed = storage.read_table(str(run / "predictions.parquet")).to_pandas()
    undisturbed = storage.read_table("finished/predictions.parquet").to_pandas()
    assert (resumed.predicted == undisturbed.predicted).mean() > 0.98
    experiment = connect().get_experiment_by_name("raygest").experiment_id
    assert [each.info.status for each in connect().search_runs([experiment])] == ["FINISHED"] * 5


def test_a_default_folder_keeps_its_name(home):
    (run,) = (home / "runs").iterdir()
    settings = json.loads((run / "run.json").read_text())["settings"]
    settings["recipe"] |= LATER_KEYS
    with claim(None, "fast", settings) as claimed:
        assert claimed.location == str(run)


def test_a_searchs_winner_keeps_the_centre_and_an_own_recipe_gets_the_new_default():
    Path("own.toml").write_text("size = 64")
    Path("winner.toml").write_text('size = 64\nchosen_on = ["0123456789ab"]')
    assert load_recipe("own.toml").region == "whole"
    assert load_recipe("winner.toml").stores_surroundings


def test_an_unfinished_run_of_best_is_looked_for_under_the_recipe_that_began_it():
    then = load_recipe("best", as_in_0_1=True)
    differences = {"epochs": 45, "temporal_effort": 0.5, "modes": then.modes}
    assert then == load_recipe("fast", as_in_0_1=True).updated(differences)
    assert then.modes[5:] == ("lstm", "lstm_lag", "ms_tcn", "ms_tcn_offline")

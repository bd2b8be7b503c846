"""From a search to a model in use, through `ray job submit`, a real MLflow server and S3."""

import json
import shutil
from pathlib import Path

import pytest

from raygest import storage
from raygest.config import load_recipe
from raygest.tracking.connection import connect
from tests.support.commands import raygest, raygest_json, raygest_process
from tests.support.servers import mlflow_server
from tests.support.training import TINY_OPTIONS
from tests.support.videos import write_numbered


def results_of(run):
    return json.loads((run / "results.json").read_text())


@pytest.mark.slow
def test_tune_register_alias_evaluate_and_predict(head, bucket, manifest, tmp_path, monkeypatch):
    (tmp_path / "space.toml").write_text("learning_rate = [1e30, 3e-3]")
    data = Path(shutil.copytree(Path(manifest).parent, tmp_path / "data"))
    with mlflow_server(tmp_path, f"{bucket}/artifacts") as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        options = "--runtime-env-json", json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": uri}}), "--"
        search = [
            "jobs/tune.py",
            data,
            "--space",
            tmp_path / "space.toml",
            "--inner-folds=2",
            "--folds=A",
            *TINY_OPTIONS,
        ]
        printed = head.submit(
            *options, *search, "--register=moves", "--out", run := tmp_path / "search"
        )
        assert (
            "2 searches of 2 candidates for window/accuracy, 8 trainings at most" in printed
            and printed.count("diverged") == 2
        )
        own, final = (load_recipe(str(run / f"winners/{name}.toml")) for name in ("A", "all-users"))
        assert (own.learning_rate, len(own.chosen_on), len(final.chosen_on)) == (3e-3, 18, 24)
        assert not results_of(run)["selection_score"]
        runs = connect().search_runs([connect().get_experiment_by_name("raygest").experiment_id])
        assert sorted(r.info.status for r in runs) == ["FAILED"] * 2 + ["FINISHED"] * 5
        assert any(
            name.endswith("weights.safetensors")
            for name in storage.list_files(f"{bucket}/artifacts")
        )

        raygest("models", "moves-folds", "--alias=champion=1")
        aliases = {row["name"]: row["aliases"] for row in raygest_json("models")}
        assert aliases == {"moves": ["champion"], "moves-folds": ["champion", "fold-A"]}

        write_numbered(data / "bare.avi", 30)
        (data / "broken.avi").write_text("no video")
        (data / "manifest.csv").write_text(
            Path(manifest).read_text() + "bare.avi,,,\nbroken.avi,,,\n"
        )
        evaluation = [
            "evaluate",
            "models:/moves-folds@champion",
            data,
            "--out",
            out := tmp_path / "evaluation",
        ]
        printed = head.submit(*options, "jobs/evaluate.py", *evaluation[1:], status=2)
        assert all(
            "broken.avi: not a readable video" in text
            for text in (printed, (out / "report.html").read_text())
        )
        assert storage.read_table(str(out / "predictions.parquet")) == storage.read_table(
            str(run / "predictions.parquet")
        )
        assert {entry["video"] for entry in results_of(out)["trained_on"]["videos"]} == {
            "B1",
            "C1",
            "D1",
        }
        assert (
            results_of(out)["summary"] == results_of(run)["summary"]
            and (out / "segments/bare.csv").exists()
        )

        write_numbered(data / "broken.avi", 40)
        variables = head.variables | {"MLFLOW_TRACKING_URI": uri}
        assert "Predicting 1 video; 5 were done earlier" in raygest_process(
            *evaluation, env=variables
        )
        assert (
            sum(
                tag.startswith("evaluation/")
                for tag in connect().get_model_version("moves-folds", "1").tags
            )
            == 2
        )
        (record,) = raygest_json("predict", "models:/moves@champion", data / "bare.avi")
        assert record["segments"][-1]["end_seconds"] == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_an_outer_folds_labels_do_not_reach_its_search(head, manifest, tmp_path):
    (tmp_path / "space.toml").write_text(
        "learning_rate = { low = 1e-4, high = 3e-2, log = true }\nsize = [16, 20]"
    )
    scrambled = Path(shutil.copytree(Path(manifest).parent, tmp_path / "data"))
    (scrambled / "A1.csv").write_text(
        "start_seconds,end_seconds,label\n0,3,up\n5,9,something else\n"
    )
    options = [
        "--space",
        tmp_path / "space.toml",
        "--candidates=2",
        "--inner-folds=2",
        "--folds=A",
        *TINY_OPTIONS,
    ]
    for data, out in ((manifest, "honest"), (scrambled, "scrambled")):
        raygest_process("tune", data, *options, "--out", tmp_path / out, env=head.variables)
    for name in ("search/A.json", "winners/A.toml", "folds/A-0/model/weights.safetensors"):
        assert (tmp_path / "honest" / name).read_bytes() == (
            tmp_path / "scrambled" / name
        ).read_bytes()
    assert (
        results_of(tmp_path / "honest")["summary"] != results_of(tmp_path / "scrambled")["summary"]
    )

    # As if it had been interrupted near its end: nothing is trained again, and the same one wins.
    finished = {path: path.stat().st_mtime for path in (tmp_path / "honest").rglob("fold.json")}
    shutil.rmtree(tmp_path / "honest/winners")
    raygest_process("tune", manifest, *options, "--out", tmp_path / "honest", env=head.variables)
    assert {
        path: path.stat().st_mtime for path in (tmp_path / "honest").rglob("fold.json")
    } == finished
    assert (tmp_path / "honest/winners/A.toml").read_text() == (
        tmp_path / "scrambled/winners/A.toml"
    ).read_text()

    recipe = tmp_path / "honest/winners/all-users.toml"
    assert "selection score" in raygest_process(
        "louo", manifest, "--recipe", recipe, "--folds=B", env=head.variables
    )


@pytest.mark.slow
def test_a_plain_grid_tries_every_choice_to_the_end_and_is_a_selection_score(
    head, manifest, tmp_path
):
    (tmp_path / "space.toml").write_text("learning_rate = [3e-3, 1e-9]")
    options = [
        "--space",
        tmp_path / "space.toml",
        "--grid",
        "--plain",
        "--inner-folds=2",
        "--folds=A",
        *TINY_OPTIONS,
    ]
    printed = raygest_process(
        "tune", manifest, *options, "--out", run := tmp_path / "run", env=head.variables
    )
    assert (
        "1 search of 2 candidates for window/accuracy, 4 trainings at most" in printed
        and results_of(run)["selection_score"]
    )
    candidates = json.loads((run / "search/all-users.json").read_text())["candidates"]
    assert [(c["settings"]["learning_rate"], len(c["scores"])) for c in candidates] == [
        (3e-3, 2),
        (1e-9, 2),
    ]
    best = max(candidates, key=lambda candidate: candidate["scores"][-1])
    assert [load_recipe(str(path)).learning_rate for path in run.glob("winners/*")] == [
        *best["settings"].values()
    ]

import base64
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import raygest as api
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.data.provenance import Provenance, fingerprints_of
from raygest.errors import InputError
from raygest.runs.inputs import prepare
from raygest.storage.tensors import read_tensors
from raygest.tracking import registry
from raygest.tracking.connection import connect, tracking_uri
from raygest.tracking.runs import Run
from tests.support.commands import raygest, raygest_json
from tests.support.servers import BIN, free_ports, listening, running, wait_for
from tests.support.training import TINY


@pytest.fixture
def register(trained, tmp_path):
    """Registers a copy of the trained model, which is then deleted."""

    def register(key, accuracy=50):
        run = Run(connect(), key, key, {}, {})
        run.log_model(copy := str(shutil.copytree(f"{trained.folder}/model", tmp_path / key)))
        shutil.rmtree(copy)
        scores = {f"window/{metric}": accuracy for metric in ("accuracy", "edit", "f1_10")}
        return registry.register("knots", run, {"scored_on": "a test"}, scores)

    return register


def test_only_the_first_version_is_champion_unless_asked(register):
    assert [register("one"), register("two", 90), register("one")] == [
        f"models:/knots/{n}" for n in (1, 2, 1)
    ]
    assert [
        (row["aliases"], row["scores"]["window"]["accuracy"]) for row in raygest_json("models")
    ] == [
        (["champion"], 50),
        ([], 90),
    ]
    assert "90.0" in raygest("models", "knots", "--alias", "champion=2")
    assert [
        int(registry.resolve(f"models:/knots{end}").version)
        for end in ("@champion", "/1", "/latest")
    ] == [2, 1, 2]
    for model in ("models:/knots@nobody", "models:/knots/9", "models:/other/1", "models:/knots"):
        assert f"error: {model}: " in raygest("predict", model, "a.mp4", status=2)


def test_a_registered_model_loads_elsewhere_and_holds_no_pickle_or_loose_code(
    register, trained, manifest, home, monkeypatch
):
    register("one")
    video = Path(manifest).with_name("A1.mp4")
    code = "import sys, pathlib, mlflow, pandas; "
    code += "model = mlflow.pyfunc.load_model('models:/knots@champion'); "
    code += "videos = pandas.DataFrame({'video': [pathlib.Path(sys.argv[1]).read_bytes()]}); "
    code += "print(model.predict(videos).to_json(orient='records'))"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    rows = json.loads(subprocess.check_output([sys.executable, "-c", code, video], cwd="/"))
    segments = api.load("models:/knots@champion").predict(video)
    assert segments == api.load(f"{trained.folder}/model").predict(video)
    assert [(row["label"], row["end_seconds"]) for row in rows] == [
        (s.label, s.end_seconds) for s in segments
    ]
    assert {path.suffix for path in (home / "artifacts").rglob("*.*")} == {
        ".json",
        ".safetensors",
        ".txt",
        ".whl",
        ".yaml",
    }


def test_a_served_model_imports_only_what_it_requires(register, manifest, home, tmp_path):
    """Its own wheel stands in for raygest, and any package that is not required is missing."""
    register("one")
    (folder,) = [path.parent for path in (home / "artifacts").rglob("MLmodel")]
    *pins, wheel = (folder / "requirements.txt").read_text().split()
    required, waiting = {"raygest"}, list(map(Requirement, pins))
    while waiting:
        name = canonicalize_name(waiting.pop().name)
        if name not in required:
            required.add(name)
            needs = map(Requirement, metadata.requires(name) or [])
            waiting += [each for each in needs if not each.marker or each.marker.evaluate()]
    providers = metadata.packages_distributions().items()
    missing = [
        top for top, names in providers if required.isdisjoint(map(canonicalize_name, names))
    ]
    assert "ray" in missing
    shutil.unpack_archive(folder / wheel, tmp_path / "site", "zip")
    code = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys(set({missing}) - set(sys.modules)))
import mlflow, pandas, raygest
videos = pandas.DataFrame(dict(video=[pathlib.Path(sys.argv[2]).read_bytes()]))
print(raygest.__file__, len(mlflow.pyfunc.load_model(sys.argv[1]).predict(videos)))
"""
    arguments = [sys.executable, "-c", code, folder, Path(manifest).with_name("A1.mp4")]
    source, segments = subprocess.check_output(arguments, cwd=tmp_path / "site", text=True).split()
    assert source.startswith(str(tmp_path)) and int(segments) > 0


def test_a_served_model_takes_bytes_and_never_opens_a_path(
    register, manifest, tmp_path, monkeypatch
):
    register("one")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    monkeypatch.setenv("PATH", f"{BIN}:/usr/bin:/bin")
    video, (port,) = Path(manifest).with_name("A1.mp4"), free_ports(1)

    def post(text):
        return requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": [{"video": text}]}
        )

    serve = [
        BIN / "mlflow",
        "models",
        "serve",
        "-m",
        "models:/knots@champion",
        "--env-manager=local",
        f"--port={port}",
    ]
    with running(serve, tmp_path / "log", cwd=tmp_path):
        wait_for(lambda: listening(port))
        rows = post(base64.b64encode(video.read_bytes()).decode()).json()["predictions"]
        assert [row["label"] for row in rows] == [
            segment.label for segment in api.load("models:/knots/1").predict(video)
        ]
        script = f"ffconcat version 1.0\nfile {video}\n".encode()
        for text in (
            str(video),
            base64.b64encode(bytes(video)).decode(),
            base64.b64encode(script).decode(),
        ):
            assert post(text).status_code == 400


def test_a_model_starts_a_run_unless_it_trained_on_a_held_out_video(
    register, trained, manifest, tmp_path
):
    recipe, folds = TINY.updated({"init": register("one")}), make_folds(read_dataset(manifest))
    start = prepare(recipe, folds[:1], 1)
    assert read_tensors(start.location)["conv1.weight"].equal(
        api.load(recipe.init).network.conv1.weight
    )
    assert start.provenance == trained.provenance and len(start.provenance.videos) == 3
    with pytest.raises(InputError, match="the model trained on B1, which fold B holds out"):
        prepare(recipe, folds, 1)
    other_camera = replace(folds[1], test=(replace(folds[1].test[0], sha256="other bytes"),))
    with pytest.raises(InputError, match="the model trained on B1"):
        prepare(recipe, [other_camera], 1)


def test_a_recipe_stays_chosen_on_a_trial_whatever_its_camera(manifest):
    seen, unseen, *_ = read_dataset(manifest).recordings
    provenance = Provenance().with_training((), fingerprints_of(seen))
    recordings = seen, replace(seen, sha256="other bytes"), replace(seen, name="renamed"), unseen
    assert list(map(provenance.was_chosen_on, recordings)) == [True, True, True, False]

"""The whole job under defaults, on a machine with no GPU, and its model in use."""

import json
import os
import select
import socket
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import raygest as api
from raygest import storage
from raygest.config import load_recipe
from raygest.data.encoding import write_timed
from raygest.inference.predictor import Predictor
from raygest.tracking.registry import resolve
from raygest.training.status import finished_fold
from tests.support.commands import raygest, raygest_process
from tests.support.training import CPU, finish, fold_job, labels_at, on_workers, weights_of

pytestmark = pytest.mark.integration
FPS = 10
GESTURES = ["rest", "across", "up and down"]


def write_wide_video(folder, user):
    """16:9, with a tool that only ever shows in the right third. All else moves at random."""
    random = np.random.default_rng(ord(user))
    order = [gesture for _ in range(2) for gesture in random.permutation(GESTURES)]
    scene = random.integers(40, 120, (18, 32, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    pictures = []
    for number, gesture in enumerate(np.repeat(order, 4 * FPS)):
        picture = scene.copy()
        swing = round(14 * np.sin(number * 0.6))
        left = 268 + swing * (gesture == "across")
        top = 75 + 2 * swing * (gesture == "up and down")
        picture[top : top + 30, left : left + 30] = 230
        top, left = random.integers(150, size=2)
        picture[top : top + 12, left : left + 12] = 200
        pictures.append((number / FPS, picture))
    write_timed(folder / f"{user}.mp4", pictures, FPS)
    return [f"{user}.mp4,{user},{4 * n},{4 * n + 4},{gesture}" for n, gesture in enumerate(order)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    rows = [row for user in "ABC" for row in write_wide_video(folder, user)]
    header = "video,user,start_seconds,end_seconds,label"
    (folder / "manifest.csv").write_text("\n".join([header, *rows]))
    return folder


@pytest.fixture(scope="module")
def printed(desk):
    variables = os.environ | {"RAYGEST_HOME": str(desk / "home"), "CUDA_VISIBLE_DEVICES": ""}
    job = ["louo", "manifest.csv", "--folds=A", "--out=run", "--register=wide"]
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # As in a hospital's network.
        variables = {
            name: value for name, value in variables.items() if "proxy" not in name.lower()
        }
        variables["http_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        printed = raygest_process(*job, cwd=desk, env=variables)
        assert select.select([proxy], [], [], 0)[0] == [], "something called the proxy"
    return printed


@pytest.fixture
def model(desk, printed, monkeypatch):
    monkeypatch.setenv("RAYGEST_HOME", str(desk / "home"))
    return "models:/wide-folds@fold-A"


@pytest.mark.slow
def test_a_gesture_in_the_right_third_of_a_wide_video_is_learnt(desk, printed):
    assert printed.count("no usable GPU, so the recipe is light") == 1
    summary = json.loads((desk / "run/results.json").read_text())["summary"]
    look_aheads = {mode: scores["look_ahead_seconds"] for mode, scores in summary.items()}
    assert look_aheads == {"causal": 0, "lag": 3, "offline": None}
    assert summary["causal"]["accuracy"] > 75
    assert min(summary["lag"]["accuracy"], summary["offline"]["accuracy"]) > 90


@pytest.mark.slow
def test_the_registered_model_predicts_in_lag_unless_told_otherwise(desk, model):
    table = storage.read_table(str(desk / "run/predictions.parquet")).to_pandas()
    loaded = api.load(model)
    for mode, rows in table.groupby("mode"):
        segments = loaded.predict(desk / "A.mp4", mode)
        assert labels_at(segments, rows.frame) == rows.predicted.tolist()
    assert loaded.predict(desk / "A.mp4") == loaded.predict(desk / "A.mp4", "lag")
    assert '"default": "lag"' in Path(resolve(model).source, "MLmodel").read_text()


@pytest.mark.slow
def test_it_follows_a_live_source_in_any_bounded_mode(desk, model, monkeypatch):
    monkeypatch.setattr("raygest.data.live._paced", lambda frames: frames)
    monkeypatch.setattr("raygest.workflows.predict.LONGEST_BACKLOG", 999)
    rows = storage.read_table(str(desk / "run/predictions.parquet")).to_pandas()
    for mode in ("causal", "lag"):
        lines = raygest("predict", model, desk / "A.mp4", "--live", "--mode", mode, "--json")
        settled = [each for line in lines.splitlines() for each in json.loads(line)["settled"]]
        assert [each["label"] for each in settled] == rows[rows["mode"] == mode].predicted.tolist()
    refusal = raygest("predict", model, desk / "A.mp4", "--live", "--mode=offline", status=2)
    assert "'offline' needs the whole video, so cannot run live; use one of snippet," in refusal


@pytest.mark.slow
def test_onnx_runtime_agrees_with_pytorch(model, tmp_path):
    raygest("export", model, tmp_path / "light.onnx")
    frames = np.random.default_rng(0).integers(256, size=(9, 48, 48, 3), dtype=np.uint8)
    loaded = api.load(model)
    expected = Predictor(loaded.network, loaded.recipe, CPU).whole(frames).probabilities[-1:]
    session = onnxruntime.InferenceSession(tmp_path / "light.onnx")
    offsets = json.loads(session.get_modelmeta().custom_metadata_map["frame_offsets_seconds"])
    snippet = frames[[8 + round(5 * seconds) for seconds in offsets]]
    assert session.run(None, {"frames": snippet[None]})[0] == pytest.approx(expected, abs=1e-4)


SHORT = load_recipe("light", ["epochs=3", "width=8", "size=16", "temporal_effort=0.1"])


def test_training_length_follows_the_amount_of_video():
    light = load_recipe("light")
    assert light.scaled_to(3600).steps == light.steps
    assert light.scaled_to(4 * 3600).steps == 2 * light.steps
    assert light.scaled_to(36).temporal_effort == pytest.approx(light.temporal_effort / 10)
    assert load_recipe("fast").scaled_to(36) == load_recipe("fast")


def test_an_interrupted_fold_ends_exactly_as_an_undisturbed_one(desk, tmp_path, monkeypatch):
    def interrupt(status):
        if status.shares["light"] > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
    job = fold_job(desk, tmp_path / "fold", SHORT)
    with pytest.raises(KeyboardInterrupt):
        finish(job, notify=interrupt)
    assert list(Path(job.folder).glob("checkpoints/light/step-*"))
    undisturbed = finish(fold_job(desk, tmp_path / "undisturbed", SHORT))
    assert weights_of(finish(job)) == weights_of(undisturbed)


def test_two_workers_learn_what_one_does(desk, tmp_path):
    """Dropout differs between them, so their losses agree only roughly."""
    alone = finish(fold_job(desk, tmp_path / "alone", SHORT))
    together, _ = on_workers(2, finish, fold_job(desk, tmp_path / "together", SHORT))
    one, two = (finished_fold(job.folder)["curves"] for job in (alone, together))
    assert set(one) == set(two) == {"loss", "loss_dilated", "loss_dilated_causal"}
    for name, curve in one.items():
        assert np.mean(two[name], 0) == pytest.approx(np.mean(curve, 0), rel=0.1)


@pytest.mark.slow
def test_gestures_that_differ_only_in_how_they_look_are_learnt(tmp_path):
    rows = ["video,user,start_seconds,end_seconds,label"]
    tools = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
    for user in "AB":
        random = np.random.default_rng(ord(user))
        order = [tool for _ in range(3) for tool in random.permutation(list(tools))]
        pictures = random.integers(80, 100, (len(order) * 4 * FPS, 48, 64, 3), np.uint8)
        for picture, tool in zip(pictures, np.repeat(order, 4 * FPS), strict=True):
            picture[12:36, 20:44] = tools[tool]
        timed = [(number / FPS, picture) for number, picture in enumerate(pictures)]
        write_timed(tmp_path / f"{user}.mp4", timed, FPS)
        rows += [f"{user}.mp4,{user},{4 * n},{4 * n + 4},{tool}" for n, tool in enumerate(order)]
        if user == "A":
            truth = np.repeat(order, 4 * FPS)
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    job = finish(fold_job(tmp_path, tmp_path / "fold", load_recipe("light")))
    table = storage.read_table(f"{job.folder}/predictions.parquet").to_pandas()
    lag = table[table["mode"] == "lag"]
    assert np.mean(lag.predicted == truth[lag.frame]) > 0.9

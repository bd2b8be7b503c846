"""`raygest train`: its splits, its validation, and what may not shape its model."""

import numpy as np
import pytest
import torch

import raygest as api
from raygest.data.dataset import read_dataset
from raygest.data.training_split import training_split
from raygest.errors import InputError
from raygest.tracking.connection import connect
from raygest.training.validation import Validation
from tests.support.commands import raygest_json
from tests.support.features import QUICK, add_features, set_column, write_ms_tcn
from tests.support.videos import write_numbered
from tests.support.without_ray import run_train

SPLIT = {"A": "train", "B": "Training", "C": "val", "D": "test"}
LIGHT = ["network=light", "temporal=dilated", "temporal_effort=0.03", "modes=lag", "keep=best"]


def model_files(run):
    return [path.read_bytes() for path in sorted((run.folder / "final/model").iterdir())]


def split_of(folder, split="", wanted=()):
    return training_split(read_dataset(str(folder)), str(split), wanted, lambda note: None)


def test_each_way_to_split(study, tmp_path):
    assert split_of(study).members() == {"train": ["A1", "B1", "C1", "D1"], "test": []}
    expected = {"train": ["A1", "B1"], "val": ["C1"], "test": ["D1"]}
    assert split_of(study, "2:1:1").members() == expected
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/val.txt").write_text("C1.mp4")
    (tmp_path / "lists/Test.txt").write_text("D1")
    assert split_of(study, tmp_path / "lists").members() == expected
    set_column(study, "split", SPLIT)
    assert split_of(study).members() == expected
    bundles = write_ms_tcn(tmp_path / "gtea")
    assert split_of(bundles).members()["test"] == ["v4", "v5"]
    assert split_of(bundles, wanted=["split2"]).members()["test"] == ["v0", "v1"]


@pytest.mark.parametrize(
    ("column", "split", "cause"),
    [
        (SPLIT | {"B": ""}, "", "the split of B1 is empty"),
        (SPLIT | {"B": "holdout"}, "", "the split of B1 is 'holdout'"),
        (dict.fromkeys("ABCD", "test"), "", "nothing to train on"),
        ({}, "2:1:2", "DATA has 4 annotated videos"),
        ({}, "user", "neither counts like 32:8:40 nor a folder"),
    ],
)
def test_a_bad_split_is_refused(study, column, split, cause):
    set_column(study, "split", column)
    with pytest.raises(InputError, match=cause):
        split_of(study, split)


@pytest.mark.parametrize(
    ("sides", "use"),
    [(("train", "train", "test"), "trains"), (("val", "val", "test"), "validates")],
)
def test_cameras_of_one_trial_stay_on_one_side_without_users_too(tmp_path, sides, use):
    rows = ["video,annotation,split", "3.mp4,other.txt,train"]
    rows += [f"{camera}.mp4,same.txt,{side}" for camera, side in enumerate(sides)]
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    (tmp_path / "same.txt").write_text("1 2 a\n3 5 b\n6 9 a\n10 14 b\n15 20 a")
    (tmp_path / "other.txt").write_text("1 10 a\n11 20 b")
    for camera in range(4):
        write_numbered(tmp_path / f"{camera}.mp4", 20 + camera)
    with pytest.raises(InputError, match=f"2.mp4, but {use} on .* which shows the same trial"):
        split_of(tmp_path)


def test_the_test_labels_change_nothing_in_the_model_and_nor_does_resuming(
    without_ray, study, monkeypatch
):
    set_column(study, "split", SPLIT)
    first = run_train(study, LIGHT, register="one")
    assert {entry["video"] for entry in first.scores["videos"]} == {"D1"}
    assert {entry["video"] for entry in first.scores["validation"]["videos"]} == {"C1"}
    labels = study / "D1.csv"
    labels.write_text(labels.read_text().replace("left", "novel").replace("up", "down"))

    def after(self, done, steps, network, real=Validation.after):
        if (type(network).__name__, done) in stops:
            stops.remove((type(network).__name__, done))
            raise KeyboardInterrupt
        real(self, done, steps, network)

    stops = [("LightCnn", 4), ("TemporalModel", 7)]
    monkeypatch.setattr(Validation, "after", after)
    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_train(study, LIGHT)
    second = run_train(study, LIGHT)
    assert second.scores["summary"] != first.scores["summary"]
    assert model_files(second) == model_files(first)
    curves = first.scores["folds"][0]["curves"]
    assert second.scores["folds"][0]["curves"] == curves

    (version,) = raygest_json("models")
    assert version["scored_on"] == "1 test video"
    plotted = connect().get_metric_history(version["run_id"], "val_accuracy")
    assert [[point.step, point.value] for point in plotted] == curves["val_accuracy"]
    assert len(curves["val_accuracy_dilated"]) == 10
    temperatures = api.load("models:/one@champion").confidence.temperatures
    assert temperatures["lag"] == first.scores["calibration"]["lag"]["temperature"]
    assert "Mean scores of the validation videos" in (first.folder / "report.html").read_text()


@pytest.mark.parametrize(("keeps_best", "kept"), [(True, 2), (False, 4)])
def test_the_best_weights_are_kept_only_if_asked(keeps_best, kept):
    network = torch.nn.Linear(1, 1)
    right_frames = {1: 1, 2: 3, 3: 2, 4: 0}

    def classify(network):
        return np.arange(4) < right_frames[network.bias.item()]

    validation = Validation(np.ones(4, int), classify, keeps_best=keeps_best)
    for step in right_frames:
        torch.nn.init.constant_(network.bias, step)
        validation.after(step, 4, network)
    validation.finish(network)
    assert network.bias.item() == kept
    assert validation.curves()["val_accuracy"] == [(1, 25), (2, 75), (3, 50), (4, 0)]


def test_best_needs_validation_videos(without_ray, study):
    with pytest.raises(InputError, match="keep=best needs `val` videos"):
        run_train(study, ["keep=best"])


def test_without_a_split_it_fits_all_and_fine_tunes_under_the_models_recipe(
    without_ray, study, tmp_path
):
    first = run_train(study, ["network=light", "modes=snippet"])
    assert first.scores["summary"] == {} and "A second model leaves some" in first.said
    model = api.open_run(first.folder).model()
    assert len(model.provenance.videos) == 4 and "snippet" in model.confidence.temperatures
    stand_in = api.load(first.folder / "folds/calibration-0/model")
    assert len(stand_in.provenance.videos) == 3
    assert "Learning curves" in (first.folder / "report.html").read_text()

    start = f"init={first.folder}/final/model"
    tuned = run_train(study, [start, "learning_rate=1e-9"], recipe=None)
    assert "no user can be set aside" in tuned.said
    network = api.open_run(tuned.folder).model().network
    torch.testing.assert_close(network.body[0][0].weight, model.network.body[0][0].weight)
    with pytest.raises(InputError, match="the model trained on D1, which fold final holds out"):
        run_train(study, [start], recipe=None, split="3:0:1")


def test_a_user_on_both_sides_is_named(without_ray, study):
    add_features(study)
    set_column(study, "split", SPLIT)
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",D,", ",B,"))
    run = run_train(study, ["temporal=none", *QUICK], recipe="features")
    assert "on more than one side of the split: 'B'" in run.said
    assert "On more than one side of the split: 'B'." in api.open_run(run.folder).notes

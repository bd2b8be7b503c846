"""Predictions go out to be corrected, and what nobody corrected is never scored."""

import json
import shutil

import numpy as np
import pandas
import pympi
import pytest

import raygest as api
from raygest.data.dataset import read_dataset
from raygest.data.encoding import write_timed
from raygest.data.folds import make_folds
from raygest.data.inspection import inspect
from raygest.inference.labelling import PredictedVideo, as_elan, as_label_studio
from raygest.inference.outputs import Segment
from tests.support.commands import raygest
from tests.support.features import set_column
from tests.support.training import labels_at
from tests.support.without_ray import run_evaluate

FORMATS = {"elan": ".eaf", "label-studio": ".json"}
AWKWARD = ["<b>&amp;", 'tie "left"', "Nähen", "=1+1"]


def write_still(path, pictures, fps=15):
    write_timed(path, ((number / fps, each) for number, each in enumerate(pictures)), fps)


def frame_labels(recording):
    seconds = inspect(recording.video, "pyav").seconds
    return recording.labels_at(np.arange(len(seconds)), seconds).tolist()


@pytest.mark.parametrize("fps", [15, 30000 / 1001])
@pytest.mark.parametrize(("write", "name"), [(as_elan, "a.eaf"), (as_label_studio, "a.json")])
def test_exports_read_back_to_the_same_frames(write, name, fps, tmp_path):
    video = tmp_path / "case 1 & 2.mp4"
    write_still(video, np.zeros((100, 16, 16, 3), np.uint8), fps)
    edges = [0, 1, 32, 61, 100]
    segments = [
        Segment(label, round(start / fps, 6), round(end / fps, 6), 0.5, start, end)
        for label, start, end in zip(AWKWARD, edges, edges[1:], strict=False)
    ]
    (tmp_path / name).write_text(write(PredictedVideo(str(video), segments, fps, AWKWARD)))
    (tmp_path / "manifest.csv").write_text(f"video,annotation,user\n{video.name},{name},A")
    (recording,) = read_dataset(str(tmp_path)).recordings
    assert frame_labels(recording) == labels_at(segments, range(100))
    assert recording.is_model_labelled
    if write is as_elan:
        document = pympi.Elan.Eaf(str(tmp_path / name))
        assert document.get_annotation_data_for_tier("gestures") == [
            (round(1000 * each.start_seconds), round(1000 * each.end_seconds), each.label)
            for each in segments
        ]
        assert len(document.get_cv_entries("gestures")) == 4


@pytest.mark.parametrize("form", FORMATS)
def test_a_folder_goes_out_and_counts_only_once_it_is_corrected(trained, study, form):
    model = f"{trained.folder}/model"
    (study / "new/day 2").mkdir(parents=True)
    shutil.copy(study / "A1.mp4", study / "new/day 2")
    shutil.copy(study / "B1.mp4", study / "new")
    raygest("predict", model, study / "new", f"--format={form}", f"--out={study}/labels")
    assert (study / f"labels/B1{FORMATS[form]}").exists()
    file = study / f"labels/day 2/A1{FORMATS[form]}"
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("A1.csv", str(file)))
    dataset = read_dataset(str(study))
    first = dataset.recordings[0]
    segments = api.load(model).predict(study / "A1.mp4")
    assert frame_labels(first) == labels_at(segments, range(first.frames))
    assert [fold.name for fold in make_folds(dataset)] == ["B", "C", "D"]
    assert all("A1" in fold.members()["train"] for fold in make_folds(dataset))

    listed = manifest.read_text()
    for entry, is_models in (("n/a", True), ("raygest", True), ("Ann", False)):
        set_column(study, "labelled_by", {"A": entry})
        assert read_dataset(str(study)).recordings[0].is_model_labelled == is_models
        manifest.write_text(listed)
    assert "uncorrected prediction" in raygest("score", file, study / "A1.csv", "--fps=15")

    if form == "elan":
        document = pympi.Elan.Eaf(str(file))
        document.remove_annotation("gestures", 1)
        document.to_file(str(file))
    else:
        (task,) = json.loads(file.read_text())
        file.write_text(
            json.dumps([task | {"annotations": task["predictions"], "predictions": [7]}])
        )
    assert [fold.name for fold in make_folds(read_dataset(str(study)))] == list("ABCD")


def test_a_held_out_users_model_labels_are_neither_scored_nor_trained_on(study):
    set_column(study, "labelled_by", {"B": "Model", "C": "Ann"})
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",B,", ",A,"))
    dataset = read_dataset(str(study))
    first, second, _ = make_folds(dataset)
    assert first.members() == {"train": ["C1", "D1"], "test": ["A1"]}
    assert second.members() == {"train": ["A1", "B1", "D1"], "test": ["C1"]}
    assert all("B1" not in fold.members()["test"] for fold in make_folds(dataset, "2"))


@pytest.mark.parametrize("kind", ["black", "noise"])
def test_unfamiliar_video_is_flagged_and_gets_no_confidence(trained, manifest, tmp_path, kind):
    pictures = np.random.default_rng(0).integers(256, size=(30, 48, 64, 3), dtype=np.uint8)
    write_still(tmp_path / "odd.mp4", pictures * (kind == "noise"))
    model = api.load(f"{trained.folder}/model")
    segments = model.predict(tmp_path / "odd.mp4")
    assert {(each.unfamiliar, each.confidence) for each in segments} == {(True, 0.25)}
    assert "(unfamiliar)" in raygest("predict", f"{trained.folder}/model", tmp_path / "odd.mp4")
    current = model.stream().push(pictures[0] * (kind == "noise")).current
    assert current.unfamiliar and current.confidence == 0.25
    assert not model.outputs(manifest.replace("manifest.csv", "A1.mp4")).unfamiliar.any()


def test_evaluate_ranks_what_no_person_has_labelled(without_ray, trained, study):
    write_still(study / "=black.mp4", np.zeros((30, 48, 64, 3), np.uint8))
    set_column(study, "labelled_by", {"A": "model"})
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text() + "\n=black.mp4,,,,")
    done = run_evaluate(f"{trained.folder}/model", study)
    assert done.scores["summary"] == {} and done.scores["unfamiliar"] == ["=black"]
    ranking = pandas.read_csv(done.folder / "to_correct.csv")
    assert ranking["Video"].tolist() == ["'=black", "A1"]
    assert ranking.iloc[0, 1:].tolist() == [75, 1.5, 100]
    assert "To correct" in (done.folder / "report.html").read_text()
    assert api.open_run(done.folder).probabilities("=black").shape == (10, 4)

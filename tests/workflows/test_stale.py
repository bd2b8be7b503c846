"""Results know what made them, and earlier work is never passed off as new."""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import raygest as api
from raygest import storage
from raygest.config import load_recipe
from raygest.errors import InputError, RaygestError
from raygest.inference.model_folder import read_model
from raygest.report.notes import notes_on
from raygest.runs.folder import claim
from raygest.training import version
from tests.support.training import CPU, TINY, fold_job, take_steps
from tests.support.videos import write
from tests.support.without_ray import run_evaluate, run_louo

pytestmark = pytest.mark.usefixtures("without_ray")


def files_in(folder):
    names = [name for name in storage.list_files(str(folder)) if not name.startswith(".")]
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}


def unfinished(study, out):
    """A run of two folds, of which only A is finished."""
    run_louo(study, folds=["A", "B"], out=str(out))
    shutil.rmtree(out / "folds/B-0")
    (out / "results.json").unlink()


def test_folds_of_other_code_are_credited_to_it(study, tmp_path, monkeypatch):
    unfinished(study, tmp_path / "run")
    before = version.describe(version.this_maker())
    monkeypatch.setattr(api, "__version__", "9.0")
    run = run_louo(study, folds=["A", "B"], out=str(tmp_path / "run"))
    assert f"earlier work in this run is by {before}" in run.said
    assert [fold["made_by"]["raygest"] == "9.0" for fold in run.scores["folds"]] == [False, True]
    assert f"The folds were trained by {before} and raygest 9.0" in notes_on(run.scores)[0]


def test_work_that_trained_differently_is_refused_and_kept(study, tmp_path, monkeypatch):
    unfinished(study, out := tmp_path / "run")
    earlier = files_in(out)
    (out / "videos").symlink_to(study)
    mine = files_in(study)
    monkeypatch.setattr(version, "TRAINING_VERSION", version.TRAINING_VERSION + 1)
    with pytest.raises(InputError, match="which trained differently; add --fresh"):
        run_louo(study, folds=["A", "B"], out=str(out))
    run = run_louo(study, folds=["A", "B"], out=str(out), fresh=True)
    (kept,) = out.glob("earlier/*")
    assert files_in(kept) == earlier and f"is kept in {kept}" in run.said
    assert files_in(study) == mine
    assert "Training 2 models" in run.said and len(run.scores["trained_by"]) == 1


def test_a_fresh_run_on_s3_keeps_the_earlier_one(bucket):
    with claim(f"{bucket}/run", "", {"seed": 0}) as first:
        storage.write_bytes(first.path("folds/A-0/fold.json"), b"finished")
    earlier = files_in(first.location)
    with claim(f"{bucket}/run", "", {"seed": 1}, fresh=True) as second:
        assert second.key != first.key and not storage.list_files(second.path("folds"))
    (kept,) = storage.list_folders(second.path("earlier"))
    assert files_in(second.path("earlier", kept)) == earlier


@pytest.mark.parametrize(
    ("recipe", "losses"),
    [
        (TINY, [1.198, 1.135, 1.141, 1.060]),
        (load_recipe("light", ["batch_size=8"]), [1.039, 1.023, 1.131, 1.696]),
    ],
    ids=["3d", "light"],
)
def test_what_training_computes_changes_only_with_its_version(tmp_path, recipe, losses):
    """If a change is meant to move these, raise TRAINING_VERSION and note the new ones."""
    for seed, user in enumerate("AB"):  # Lossless, since x264's bytes differ from run to run.
        blocks = np.random.default_rng(seed).integers(256, size=(90, 4, 4, 3), dtype=np.uint8)
        write(tmp_path / f"{user}.mkv", blocks.repeat(12, 1).repeat(12, 2), 10, "ffv1", bf="0")
    rows = "A,A,0,9,a\nB,B,0,3,a\nB,B,3,5,b\nB,B,5,9,c"
    (tmp_path / "manifest.csv").write_text(f"video,user,start_s,end_s,label\n{rows}")
    steps = take_steps(fold_job(tmp_path, tmp_path / "fold", recipe), CPU, 4)
    assert (version.TRAINING_VERSION, steps.losses) == (1, pytest.approx(losses, rel=0.01))


def outcome(run):
    return run.scores["videos"], run.scores["trained_on"], files_in(run.folder / "segments")


def test_an_evaluation_is_always_that_of_a_new_folder(trained, study, tmp_path):
    model = shutil.copytree(f"{trained.folder}/model", tmp_path / "model")
    first = outcome(run_evaluate(model, study, tmp_path / "run"))
    original = (study / "A1.mp4").read_bytes()
    (study / "B1.mp4").replace(study / "A1.mp4")
    manifest = (study / "manifest.csv").read_text()
    (study / "manifest.csv").write_text("video,user\nA1.mp4,A")
    replaced = run_evaluate(model, study, tmp_path / "run")
    assert files_in(replaced.folder / "segments") == {"A1.csv": first[2]["B1.csv"]}
    (study / "A1.mp4").replace(study / "B1.mp4")
    (study / "A1.mp4").write_bytes(original)
    (study / "manifest.csv").write_text(manifest)
    assert outcome(run_evaluate(model, study, tmp_path / "run")) == first

    for path in [model / "model.json", *study.glob("?1.csv")]:
        path.write_text(path.read_text().replace("left", "west"))
    renamed = run_evaluate(model, study, tmp_path / "run")
    assert outcome(renamed) == outcome(run_evaluate(model, study, tmp_path / "new"))

    (renamed.folder / "segments/A1.csv").write_text("corrected")
    assert "A1.csv is not as raygest wrote it" in run_evaluate(model, study, tmp_path / "run").said
    assert (renamed.folder / "segments/A1.csv").read_text() == "corrected"


def test_a_name_that_is_not_utf8_does_not_end_an_evaluation(trained, study, tmp_path):
    (study / "manifest.csv").unlink()
    os.rename(study / "B1.mp4", os.fsencode(study) + b"/M\xfcller.mp4")
    with pytest.raises(InputError, match=r"M\\xfcller.mp4: the name is not UTF-8"):
        run_evaluate(f"{trained.folder}/model", study, tmp_path / "run")
    assert json.loads((tmp_path / "run/results.json").read_text())["unannotated"] == [
        "A1",
        "C1",
        "D1",
    ]


@pytest.mark.parametrize("mode", ["snippet", "window", "lag", "offline"])
def test_outputs_that_are_not_finite_give_no_label(trained, study, mode):
    model = read_model(f"{trained.folder}/model")
    with torch.no_grad():
        model.network.head.bias[0] = np.nan
    with pytest.raises(RaygestError, match="outputs are not finite"):
        model.predict(study / "A1.mp4", mode)
    with pytest.raises(RaygestError, match="outputs are not finite"):
        model.stream().push(np.zeros((8, 8, 3), np.uint8))

"""The three kinds of network that a user can bring, without Ray."""

import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas
import pytest
import timm
import torch
from safetensors.torch import save_file

import raygest as api
from raygest.config import Recipe, load_recipe
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.device.hardware import Hardware
from raygest.errors import InputError
from raygest.inference.predictor import Predictor
from raygest.models.weights import initial_backbone, new_network
from raygest.own_code import first_content, require_allowed, source_files
from raygest.runs.folds import FoldRun
from raygest.runs.inputs import initial_sha256, prepare
from raygest.tracking.connection import tracking_uri
from tests.support.commands import raygest, raygest_json
from tests.support.features import QUICK, add_features, write_ms_tcn
from tests.support.own_modules import EXAMPLE, OWN
from tests.support.training import labels_at
from tests.support.without_ray import run_evaluate, run_louo


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The manual's example, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_models.py").write_text(EXAMPLE)
    yield Path("my_models.py")
    for name in ("my_models", "helper"):
        sys.modules.pop(name, None)


def require_the_studys_labels(run, video, name, mode, **options):
    model = run.model("A", allow_code=["my_models"])
    rows = run.predictions.query("mode == @mode and video == @name")
    assert labels_at(model.predict(video, mode, **options), rows.frame) == rows.predicted.tolist()
    outputs = model.outputs(video, mode, **options)
    kept = run.probabilities(name, mode)
    assert outputs.probabilities == pytest.approx(kept.to_numpy(), abs=2e-3)
    assert outputs.seconds == pytest.approx(kept.index.to_numpy())
    assert list(kept.columns) == outputs.gestures
    if model.choose_mode(None) in model.recipe.modes:
        assert run.probabilities(name).equals(run.probabilities(name, model.choose_mode(None)))
    return outputs


def test_the_manuals_module_learns_and_is_imported_only_if_allowed(
    without_ray, module, study, caplog
):
    assert len(EXAMPLE.splitlines()) <= 30
    longer = ["epochs=10", "snippets_per_epoch=192", "batch_size=32", "learning_rate=2e-2"]
    settings = [*OWN, *longer, "jitter=0", "mixup=0", "temporal_effort=0.2", "modes=lag"]
    done = run_louo(study, settings, out="run")
    assert done.scores["summary"]["lag"]["accuracy"] > 80
    assert done.scores["summary"]["lag"]["look_ahead_seconds"] == 3
    require_the_studys_labels(api.open_run("run"), study / "A1.mp4", "A1", "lag")

    del sys.modules["my_models"]
    for command in (
        ("predict", "run/folds/A-0/model", study / "A1.mp4"),
        ("evaluate", "run/folds/A-0/model", study),
        ("export", "run/folds/A-0/model", "a.onnx"),
        ("train", study, "--set=init=run/folds/A-0/model"),
    ):
        assert "--allow-code my_models" in raygest(*command, status=2)
    with pytest.raises(InputError, match="needs the code my_models:MotionNet"):
        run_louo(study, out="run", recipe=None)
    with pytest.raises(InputError, match="needs the code my_models:Recurrent"):
        run_louo(study, ["network=my_models"], out="run", recipe=None)
    raygest("report", "run")
    assert "my_models" not in sys.modules
    raygest("predict", "run/folds/A-0/model", study / "A1.mp4", "--allow-code=my_models")

    module.write_text(EXAMPLE.replace("nn.ReLU", "nn.GELU"))
    first_content.cache_clear()  # As in a new process.
    with pytest.raises(InputError, match="code_sha256 differs"):
        run_louo(study, settings, out="run")
    api.load("run/folds/A-0/model", allow_code=["my_models"])
    assert "has changed since training" in caplog.text


@pytest.mark.parametrize("allowed", ["lab", "lab.nets", "lab.nets:Net"])
def test_allowing_covers_only_what_lies_within(allowed):
    require_allowed(["lab.nets:Net"], [allowed], "model")
    with pytest.raises(InputError, match="not imported unasked"):
        require_allowed(["laboratory.nets:Net"], [allowed, ""], "model")


def test_an_edit_during_a_run_stops_it(module, manifest):
    fold = make_folds(read_dataset(manifest))[0]
    make_job = FoldRun("run", fold, 0, load_recipe("light", OWN), None).job_maker({})
    module.write_text(EXAMPLE + "# Later")
    first_content.cache_clear()  # As in a worker.
    with pytest.raises(InputError, match="the source changed during the run"):
        make_job()


def test_weights_that_a_constructor_loads_belong_to_the_run(module):
    loading = (
        "self.head = nn.Linear(32, gestures)\n        self.body[0].bias.data = torch.load('w')"
    )
    module.write_text(
        "import torch\n" + EXAMPLE.replace("self.head = nn.Linear(32, gestures)", loading)
    )
    hashes = []
    for value in (1.0, 1.0, 2.0):
        torch.save(torch.full([32], value), "w")
        hashes.append(initial_sha256(load_recipe("light", OWN), None))
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_module_that_mixes_in_fp32_predicts_in_half_precision(module):
    module.write_text(EXAMPLE.replace("flatten(1, 2)", "flatten(1, 2).float()"))
    recipe = load_recipe("light", [*OWN, "size=16"])
    network = new_network(recipe, 3)
    pictures = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)
    half, full = (
        Predictor(network, recipe, Hardware(torch.device("cpu"), dtype)).whole(pictures)
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert half.probabilities == pytest.approx(full.probabilities, abs=0.01)


def test_the_source_takes_in_what_lies_beside_it(module):
    module.write_text("from helper import WIDTH\n" + EXAMPLE)
    Path("helper.py").write_text("WIDTH = 3")
    Path("unused.py").write_text("")
    assert list(source_files(["my_models:MotionNet"])) == ["helper.py", "my_models.py"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class MotionNet", "class Other", "has no class MotionNet"),
        ("raygest.FrameNetwork", "nn.Module", "must be a subclass of raygest.FrameNetwork"),
        ("import raygest", "import absent", r"No module named 'absent' \(.*my_models.py, line 3"),
        ("Conv2d(6", "Conv2d(3", r"fails at size=16, with RuntimeError.*my_models.py, line 15"),
        (".mean((2, 3))", "", r"must give \[batch, channels\]"),
        ("Linear(32, gestures)", "Linear(32, 7)", "`head` must give"),
        ("def features", "def feature", "must define the method `features`"),
        ("(-1, 0)", "(0)", "frame_offsets must be a tuple"),
        ("(-1, 0)", "(0, -1)", "frame_offsets must rise"),
        ("(hidden).mT", "(hidden)", r"must give \[1, gestures, frames\]"),
        ("(features.mT)", "(features.roll(-1, 2).mT)", "more than frames_ahead = 0"),
        ("frames_ahead = 0", "frames_behind = 2", "more than frames_behind = 2"),
    ],
)
def test_a_faulty_module_gets_a_message(module, old, new, cause):
    module.write_text(EXAMPLE.replace(old, new))
    with pytest.raises(InputError, match=cause):
        prepare(load_recipe("light", [*OWN, "size=16"]), [], workers=1)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ("timm:resnet188", "did you mean 'resnet18'"),
        ("timm:resnet18.nobodys", "timm has no model"),
        ("timm:hf-hub:stranger/model", "timm has no model"),
        ("nowhere:Net", "there is no module nowhere"),
        ("__main__:Net", "move it to a file"),
        ("my_models.MotionNet", "or package.module:Class"),
    ],
)
def test_unknown_networks(network, cause):
    with pytest.raises(InputError, match=cause):
        prepare(Recipe(network=network), [], workers=1)


def test_timm_brings_its_normalisation_and_its_file_must_be_whole(tmp_path):
    source = timm.create_model("test_vit").eval()
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    recipe = Recipe(network="timm:test_vit", size=160, init=str(tmp_path / "model.safetensors"))
    network = new_network(recipe, 3, initial_backbone(recipe)).eval()
    assert network.normalisation.mean == (0.5, 0.5, 0.5)
    x = torch.randn(2, 3, 160, 160)
    expected = source.forward_head(source.forward_features(x), pre_logits=True)
    torch.testing.assert_close(network.features(x[:, :, None]), expected)
    assert prepare(recipe.updated({"size": 32}), [], workers=1)
    state = source.state_dict()
    del state["blocks.0.attn.qkv.weight"]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"1 missing \(body.blocks.0.attn.qkv.weight"):
        prepare(recipe, [], workers=1)


def test_timms_activated_batch_norm_can_be_shared():
    from raygest.models.ops.norm import share_statistics

    network = new_network(Recipe(network="timm:test_efficientnet", size=32), 3).eval()
    x = torch.randn(2, 3, 1, 32, 32)
    before = network(x), list(network.state_dict())
    share_statistics(network)
    torch.testing.assert_close(network.eval()(x), before[0])
    assert list(network.state_dict()) == before[1]


def test_a_frozen_backbone_reads_each_frame_once(without_ray, study, home, monkeypatch):
    def advance(self, pixels, real=Predictor.advance):
        seen.append(len(pixels))
        return real(self, pixels)

    seen = []
    monkeypatch.setattr(Predictor, "advance", advance)
    settings = ["network=timm:test_resnet", "frozen=true", "modes=lag", "temporal_effort=0.02"]
    first = run_louo(study, settings, folds=["A", "B"])
    frames = [row["frames"] for row in raygest_json("check", study)["recordings"]]
    assert sum(seen) == sum(-(-count // 3) for count in frames)
    assert all("features" in path.name for path in home.glob("frames/*.arrow"))
    seen.clear()
    assert "Decoded 0 videos" in run_louo(study, [*settings, "temporal=dilated"]).said
    assert not seen
    assert "Decoded 4 videos" in run_louo(study, [*settings, "seed=1"]).said  # Other weights.
    require_the_studys_labels(api.open_run(first.folder), study / "A1.mp4", "A1", "lag")


def test_feature_files_join_a_video_network(without_ray, study, tmp_path, monkeypatch):
    add_features(study)
    done = run_louo(study, ["network=light", "modes=lag", *QUICK], register="joined")
    assert done.scores["summary"]["lag"]["accuracy"] > 85  # The network has hardly been trained.
    run = api.open_run(done.folder)
    video, file = study / "A1.mp4", study / "A1.npy"
    outputs = require_the_studys_labels(run, video, "A1", "lag", features=file)
    assert np.array_equal(outputs.features[:, 96:], np.load(file)[::3])
    model = "models:/joined-folds@fold-A"
    assert "also needs the video's feature file" in raygest("predict", model, video, status=2)
    (record,) = raygest_json("predict", model, video, f"--features={study}")
    assert run_evaluate(model, study).scores["summary"] == done.scores["summary"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    request = pandas.DataFrame({"video": [video.read_bytes()], "features": [file.read_bytes()]})
    served = mlflow.pyfunc.load_model(model).predict(request)
    assert served.label.tolist() == [segment["label"] for segment in record["segments"]]


def test_ms_tcns_folders_train_and_predict_as_they_are(without_ray, tmp_path, home):
    folder = write_ms_tcn(tmp_path / "gtea")
    done = run_louo(folder, [*QUICK, "modes=snippet,offline"], recipe=None, folds=["split1"])
    assert "so the recipe is features" in done.said and not list(home.glob("frames/*.arrow"))
    assert done.scores["summary"]["snippet"]["accuracy"] > 90
    run = api.open_run(done.folder)
    assert any("names no users" in note for note in run.notes)
    model = run.model("split1")
    rows = run.predictions.query("mode == 'offline' and video == 'v5'")
    segments = model.predict(folder / "features/v5.npy", "offline")
    assert labels_at(segments, rows.frame) == rows.predicted.tolist()
    assert (segments[-1].end_frame, segments[-1].end_seconds) == (305, pytest.approx(305 / 15))
    assert not any(segment.unfamiliar for segment in segments)
    woken = np.load(folder / "features/v5.npy") + np.eye(6)[5][:, None]  # It had been constant.
    np.save(tmp_path / "woken.npy", woken)
    assert model.predict(tmp_path / "woken.npy", "offline") == segments
    np.save(tmp_path / "zeros.npy", np.zeros((50, 6)))
    assert all(segment.unfamiliar for segment in model.predict(tmp_path / "zeros.npy"))
    np.save(tmp_path / "narrow.npy", np.zeros((50, 5)))
    with pytest.raises(InputError, match="the model takes 6 numbers for each frame"):
        model.predict(tmp_path / "narrow.npy")
    with pytest.raises(InputError, match="has no video, which network=3d needs"):
        run_louo(folder, folds=[])

"""Several frame networks in one recipe."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from raygest.config import load_recipe
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.errors import InputError
from raygest.inference.export import frame_network_as_onnx, pipeline_as_onnx
from raygest.inference.model_folder import read_model
from raygest.inference.predictor import Predictor
from raygest.models.temporal import TemporalModel, as_probabilities
from raygest.models.weights import backbone_of, new_network, stage_backbone
from raygest.runs.inputs import prepare
from raygest.runs.recipe_choice import recipe_choices
from raygest.storage.tensors import checksum, read_tensors
from raygest.training.status import finished_fold
from tests.support.training import CPU, TINY, finish, fold_job, require_equal_labels, weights_of

pytestmark = pytest.mark.integration
TRIO = TINY.updated(
    {"ensemble": "network=light epochs=4, network=light epochs=4", "temporal": "dilated"}
    | {"temporal_effort": 0.02, "modes": ["causal", "lag", "offline"]}
)


@pytest.fixture(scope="module")
def trio(manifest, tmp_path_factory):
    return finish(fold_job(manifest, tmp_path_factory.mktemp("trio") / "fold", TRIO))


@pytest.fixture(scope="module")
def network(trio):
    return read_model(f"{trio.folder}/model").network


@pytest.mark.parametrize(
    "written",
    [
        "network=light epochs=4 learning_rate=1e-3,width=8",
        " learning_rate=0.001  epochs=4 network=light , width=8, ",
        ["network=light epochs=4 learning_rate=0.001", "width=8"],
    ],
)
def test_members_differ_in_the_keys_that_they_name(written):
    recipe = TINY.updated({"ensemble": written})
    assert recipe.ensemble == "network=light epochs=4 learning_rate=0.001, width=8"
    assert recipe.stages() == {
        "3d": TINY,
        "light_2": TINY.updated({"network": "light", "epochs": 4, "learning_rate": 1e-3}),
        "3d_3": TINY.updated({"width": 8}),
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["ensemble=light"], "KEY=VALUE, with no space around =, in place of 'light'"),
        (["ensemble=size=32"], "can differ only in network, width"),
        (["ensemble=epochs=0"], "in it epochs is '0', but should be greater"),
        (["ensemble=init=other.pth"], "start from the recipe's init, or have init=random"),
        (["ensemble=network=scnn"], "which scnn is not"),
        (["ensemble=epochs=1", "network=timm:resnet18"], "--set ensemble= trains one alone"),
        (["ensemble=epochs=1", "frozen=true"], "cannot have frozen"),
        (["ensemble=" + "epochs=1," * 9], "at most 8"),
    ],
)
def test_a_bad_ensemble_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        load_recipe("fast", settings)


def test_a_member_learns_what_it_would_alone(trio, network, manifest, tmp_path):
    alone = finish(fold_job(manifest, tmp_path / "fold", TINY))
    expected = read_model(f"{alone.folder}/model").network.state_dict()
    assert checksum(network.members[0].state_dict()) == checksum(expected)
    assert {"loss", "loss_light_2", "loss_light_3"} < set(finished_fold(trio.folder)["curves"])


def test_equal_members_have_seeds_of_their_own(network):
    assert not torch.equal(network.members[1].head.weight, network.members[2].head.weight)


def test_it_gives_its_members_mean_and_all_their_features(trio, network):
    frames = np.stack([*trio.test["A1"].read(range(20))])
    together = Predictor(network, TRIO, CPU, batch=7).whole(frames)
    apart = [
        Predictor(member, recipe, CPU).whole(frames)
        for member, recipe in zip(network.members, TRIO.members(), strict=True)
    ]
    mean = np.mean([each.probabilities[:, :, -1:] for each in apart], axis=0)
    features = np.concatenate([each.features for each in apart], axis=1)
    assert together.probabilities == pytest.approx(mean, abs=1e-5)
    assert together.features == pytest.approx(features, abs=1e-2)

    snippet = network.normalisation(torch.from_numpy(frames[None, 4:])).permute(0, 4, 1, 2, 3)
    with torch.no_grad():
        assert network(snippet).softmax(1).numpy() == pytest.approx(mean[-1:], abs=1e-4)
        assert network.features(snippet).numpy() == pytest.approx(features[-1:], abs=1e-2)


def test_each_member_has_temporal_models_of_its_own(trio):
    model = read_model(f"{trio.folder}/model").sequence_models.temporal["dilated_causal"]
    assert model.network.widths.tolist() == [64, 96, 96]
    features = np.random.default_rng(0).normal(size=(30, 256))
    parts = model.standardised(features).split([64, 96, 96], 1)
    apart = [
        as_probabilities(member(part).detach())
        for member, part in zip(model.network.members, parts, strict=True)
    ]
    assert model.probabilities(features) == pytest.approx(np.mean(apart, axis=0), abs=1e-6)


def test_every_members_temporal_model_reads_a_feature_file():
    model = TemporalModel("dilated", channels=10, gestures=3, widths=[4, 5])
    for member in model.network.members:
        member.eval()  # Without dropout.
    x = torch.randn(1, 10, 20, requires_grad=True)
    for logits, read in zip(model.network(x), ([0, 1, 2, 3, 9], [4, 5, 6, 7, 8, 9]), strict=True):
        (gradient,) = torch.autograd.grad(logits.sum(), x, retain_graph=True)
        assert gradient[0].any(1).nonzero().flatten().tolist() == read


def test_it_streams(trio, manifest):
    require_equal_labels(trio, Path(manifest).with_name("A1.mp4"))


def test_it_resumes_exactly_within_a_later_member(trio, manifest, tmp_path, monkeypatch):
    def interrupt(status):
        if status.shares.get("light_3", 0) > 0.3:
            raise KeyboardInterrupt

    job = fold_job(manifest, tmp_path / "fold", TRIO)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
        finish(job, notify=interrupt)
    assert weights_of(finish(job)) == weights_of(trio)


def test_each_member_of_a_model_starts_its_successor(trio, network, manifest):
    recipe = TRIO.updated({"init": f"{trio.folder}/model"})
    folds = make_folds(read_dataset(manifest))[:1]
    backbone = read_tensors(prepare(recipe, folds, workers=1).location)
    for number, stage in enumerate(recipe.members()):
        new = new_network(stage, 7, stage_backbone(stage, number, backbone))
        old = network.members[number]
        assert checksum(backbone_of(new.state_dict())) == checksum(backbone_of(old.state_dict()))
    with pytest.raises(InputError, match=r"do not fit.*network=3d in ensemble, which init=random"):
        prepare(recipe.updated({"ensemble": f"{TRIO.ensemble}, epochs=1"}), folds, workers=1)
    assert prepare(recipe.updated({"ensemble": f"{TRIO.ensemble}, init=random"}), folds, workers=1)


def test_a_model_as_init_brings_its_members_to_a_study(trio):
    (choice,) = recipe_choices(None, [f"init={trio.folder}/model"], has_data=True, out=None)
    assert choice.recipe.ensemble == TRIO.ensemble


@pytest.mark.parametrize("source", ["ensemble", "resnet"])
def test_a_frozen_network_is_the_same_in_every_process(trio, tmp_path, source):
    """A ResNet's weights leave a layer of `motion` to be drawn at random."""
    keys = {"init": f"{trio.folder}/model"}
    if source == "resnet":
        keys = {"init": str(tmp_path / "r.safetensors"), "network": "motion"}
        save_file(torchvision.models.resnet18().state_dict(), keys["init"])
    recipe = TINY.updated(keys | {"frozen": True})
    backbone = read_tensors(prepare(recipe, [], workers=1).location)
    first, second = (backbone_of(new_network(recipe, 1, backbone).state_dict()) for _ in range(2))
    assert checksum(first) == checksum(second)


@pytest.mark.slow
def test_it_exports(trio, network):
    graph = frame_network_as_onnx(read_model(f"{trio.folder}/model"))
    session = onnxruntime.InferenceSession(graph)
    offsets = json.loads(session.get_modelmeta().custom_metadata_map["frame_offsets_seconds"])
    assert len(offsets) == 16
    frames = np.stack([*trio.test["A1"].read(range(16))])
    expected = Predictor(network, TRIO, CPU).whole(frames).probabilities[-1:]
    assert session.run(None, {"frames": frames[None]})[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_its_whole_pipeline_exports(trio):
    model = read_model(f"{trio.folder}/model")
    frames = np.stack([*trio.test["A1"].read(range(20))])
    expected = model.labels(Predictor(model.network, TRIO, CPU).whole(frames), "lag")
    session = onnxruntime.InferenceSession(pipeline_as_onnx(model, "lag"))
    labels, probabilities = session.run(None, {"frames": frames})
    assert labels.tolist() == expected.classes.tolist()
    assert probabilities == pytest.approx(expected.probabilities, abs=2e-3)

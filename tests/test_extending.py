"""A new network and a new mode cost one class and one row each."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from raygest import storage
from raygest.data.dataset import read_dataset
from raygest.decoding.decoder import Decoder, Labels
from raygest.decoding.modes import MODES, Mode, Route
from raygest.errors import InputError
from raygest.inference.model_folder import read_model
from raygest.inference.predictor import Predictor
from raygest.models.network import FrameNetwork
from raygest.models.networks import NETWORKS
from raygest.models.normalisation import Normalisation
from raygest.models.ops.norm import share_statistics
from raygest.models.weights import backbone_of
from tests.support.commands import raygest
from tests.support.numerics import relative_error
from tests.support.training import (
    CPU,
    TINY,
    finish,
    fold_job,
    on_workers,
    require_equal_labels,
    take_steps,
    weights_of,
)

pytestmark = pytest.mark.integration
TOY = TINY.updated(
    {"network": "toy", "modes": ["pair", "lag"], "epochs": 20, "snippets_per_epoch": 96}
    | {"batch_size": 16, "learning_rate": 2e-2, "jitter": 0, "mixup": 0}
)


class Toy(FrameNetwork):
    """Stock layers, declared in another order than they run in, and a buffer that is not saved."""

    frame_offsets = (-1, 0, 1)
    normalisation = Normalisation((0.3, 0.4, 0.5), (0.2, 0.3, 0.4))

    def __init__(self, recipe, gestures):
        super().__init__(recipe, gestures)
        self.second = nn.Conv2d(12, 12, 1)
        self.norm = nn.BatchNorm2d(12)
        self.first = nn.Conv2d(9, 12, 3, bias=True)
        self.head = nn.Linear(12, gestures)
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def features(self, snippets):
        maps = self.norm(self.first(snippets.flatten(1, 2) * self.gain)).relu()
        return self.second(maps).relu().mean((2, 3))


class PairDecoder(Decoder):
    """Labels a frame by the mean of its own answer and the next one."""

    def __init__(self, timing, recipe, learnt):
        super().__init__(timing, recipe, learnt)
        self.held = np.empty((0, learnt.gestures), np.float32)

    @classmethod
    def look_ahead(cls, timing):
        return 1

    def push(self, outputs):
        answers = np.concatenate([self.held, outputs.probabilities[:, :, -1]])
        self.held = answers[-1:]
        return Labels.likeliest((answers[:-1] + answers[1:]) / 2)

    def finish(self):
        return Labels.likeliest(self.held)


@pytest.fixture(scope="module", autouse=True)
def rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(NETWORKS, "toy", Toy)
        patch.setitem(MODES, "pair", Mode(PairDecoder))
        yield


@pytest.fixture(scope="module")
def toy(rows, manifest, tmp_path_factory):
    return finish(fold_job(manifest, tmp_path_factory.mktemp("toy") / "fold", TOY))


def test_they_learn(toy, manifest):
    rows = storage.read_table(f"{toy.folder}/predictions.parquet").to_pandas()
    rows = rows[rows["mode"] == "pair"]
    truth = read_dataset(manifest).recordings[0].labels_at(rows.frame, rows.seconds)
    assert np.mean(truth == rows.predicted) > 0.9
    assert Route.of("pair", TOY).look_ahead_seconds == 0.4  # The network's frame and the decoder's.


def test_they_resume_exactly(toy, manifest, tmp_path, monkeypatch):
    def interrupt(status):
        if status.shares["toy"] > 0.1:
            raise KeyboardInterrupt

    job = fold_job(manifest, tmp_path / "fold", TOY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
        finish(job, notify=interrupt)
    shares = []
    finish(job, notify=lambda status: shares.append(status.shares["toy"]))
    assert shares[0] > 0.1
    assert weights_of(job) == weights_of(toy)


def test_they_stream(toy, manifest):
    require_equal_labels(toy, Path(manifest).with_name("A1.mp4"))


def test_they_export_and_predict_as_the_plain_network_does(toy, tmp_path):
    raygest("export", f"{toy.folder}/model", tmp_path / "toy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "toy.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["frame_offsets_seconds"]) == [-0.2, 0, 0.2]

    model = read_model(f"{toy.folder}/model")
    frames = np.stack([*toy.test["A1"].read(range(8))])
    snippets = np.stack([frames[first : first + 3] for first in range(6)])
    normalised = Toy.normalisation(torch.from_numpy(snippets)).permute(0, 4, 1, 2, 3)
    plain = pytest.approx(model.network(normalised).softmax(1).detach().numpy(), abs=1e-4)
    assert session.run(None, {"frames": snippets})[0] == plain
    assert Predictor(model.network, TOY, CPU).whole(frames).probabilities[1:-1] == plain


def first_toy_step(job):
    NETWORKS["toy"] = Toy
    return take_steps(job, CPU, 1)


def test_workers_share_its_batch_norm(toy):
    alone = take_steps(toy, CPU, 1)
    for shared in on_workers(2, first_toy_step, toy):
        assert list(shared.state) == list(alone.state)
        assert shared.losses == pytest.approx(alone.losses, rel=1e-5)
        assert (
            relative_error(shared.gradients["first.weight"], alone.gradients["first.weight"]) < 1e-3
        )
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            torch.testing.assert_close(shared.state[f"norm.{name}"], alone.state[f"norm.{name}"])


NORM_OPTIONS = [{"momentum": None}, {"affine": False, "eps": 0.1}, {"track_running_stats": False}]


def normalised_twice():
    """Each kind of stock batch norm after two batches, of which a worker sees half."""
    batches = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0))
    results = []
    for options in NORM_OPTIONS:
        network = nn.Sequential(nn.BatchNorm1d(3, **options))
        rows = slice(None)
        if torch.distributed.is_initialized():
            share_statistics(network)
            rows = slice(torch.distributed.get_rank(), None, 2)
        outputs = [network(batch[rows]).detach() for batch in batches]
        results.append((outputs[1], network.state_dict(), network.eval()(batches[0]).detach()))
    return results


def test_every_kind_of_stock_batch_norm_can_be_shared():
    for shared, alone in zip(on_workers(2, normalised_twice)[0], normalised_twice(), strict=True):
        torch.testing.assert_close(shared[0], alone[0][::2])
        torch.testing.assert_close(shared[1:], alone[1:])


class FeatureDecoder(Decoder):
    """Labels a frame by the largest of its first features."""

    @classmethod
    def look_ahead(cls, timing):
        return 0

    def push(self, outputs):
        return Labels.likeliest(outputs.features[:, : self.learnt.gestures].astype(np.float32))


class Tied(Toy):
    def __init__(self, recipe, gestures):
        super().__init__(recipe, gestures)
        self.fc = self.second


def test_shared_layers_are_saved_and_a_decoder_gets_features(manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORKS, "toy", Tied)
    monkeypatch.setitem(MODES, "pair", Mode(FeatureDecoder))
    job = finish(fold_job(manifest, tmp_path / "fold", TOY.updated({"epochs": 1})))
    require_equal_labels(job, Path(manifest).with_name("A1.mp4"))
    assert "fc.weight" in backbone_of(read_model(f"{job.folder}/model").network.state_dict())


def test_a_batch_norm_with_a_forward_of_its_own_is_not_replaced():
    class Activated(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(InputError, match="Activated has a forward of its own"):
        share_statistics(nn.Sequential(Activated(3)))

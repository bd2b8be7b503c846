"""Every system trains on generated videos, learns nothing of the held-out user, and keeps to its look-ahead."""

import itertools
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

from raygest import config, storage
from raygest.config import load_recipe
from raygest.data.dataset import read_dataset
from raygest.decoding import hmm as grammar
from raygest.decoding.hmm import DurationHmm
from raygest.decoding.modes import MODES, Labeller, look_ahead_seconds, thinning
from raygest.decoding.rl_agent import walk
from raygest.inference.model import Model
from raygest.inference.predictor import Outputs, Predictor
from raygest.metrics.scores import score
from raygest.metrics.tables import means_by, score_sequences
from raygest.models.resnet3d import ResNet3D
from raygest.models.weights import backbone_of
from raygest.runs.scoring import with_truth
from raygest.storage.tensors import write_tensors
from raygest.training.fold import finished_fold
from raygest.training.job import InitialWeights
from raygest.training.rl_agent import fit_policy
from raygest.training.temporal import DESIGNS, TemporalModel, fit_temporal
from tests.support.training import CPU, finish, fold_job, weights_of

SMALL = {
    "size": 16,
    "epochs": 1,
    "snippets_per_epoch": 8,
    "batch_size": 4,
    "init": "random",
    "precision": "fp32",
}
SMALL |= {"temporal_effort": 0.002}
SYSTEMS = {
    "paper": {},
    "paper_kinetics": {"width": 4},
    "paper_2d": {},
    "scnn": {},
    "st_cnn": {},
    "tcn": {},
    "tcn_rl": {},
    "best": {"width": 4},
}


def system_job(name, data, folder):
    recipe, start = load_recipe(name).updated(SMALL | SYSTEMS[name]), None
    if name == "paper_kinetics":
        torch.manual_seed(0)
        start = InitialWeights(str(folder.parent / "kinetics.safetensors"))
        write_tensors(start.weights, backbone_of(ResNet3D(1, 4, "A").state_dict()))
    return fold_job(data, folder, recipe, start=start)


@pytest.fixture(scope="module", params=SYSTEMS)
def system(request, manifest, tmp_path_factory):
    return request.param, finish(
        system_job(request.param, manifest, tmp_path_factory.mktemp("system") / "fold")
    )


def test_the_recipes_cover_every_mode():
    assert (
        set(get_args(config.Mode))
        == set(MODES)
        == {mode for name in SYSTEMS for mode in load_recipe(name).modes}
    )


def test_each_system_is_scored_in_each_of_its_modes(system, manifest):
    name, job = system
    recording = read_dataset(manifest).recordings[0]
    rows = with_truth(storage.read_table(f"{job.folder}/predictions.parquet"), {"A1": recording}, 0)
    assert tuple(means_by("mode", score_sequences(rows))) == job.recipe.modes
    for mode, count in rows["mode"].to_pandas().value_counts().items():
        assert count == pytest.approx(
            recording.frames / 15 * (MODES[mode].fps or job.recipe.fps), abs=1
        )
    assert ("loss_2d" in finished_fold(job.folder)["curves"]) == (name == "paper")


def test_no_stage_learns_from_held_out_labels(system, manifest, tmp_path):
    name, job = system
    scrambled = Path(shutil.copytree(Path(manifest).parent, tmp_path / "scrambled"))
    (scrambled / "A1.csv").write_text(
        "start_seconds,end_seconds,label\n0,3,up\n3,4,down\n5,9,something else\n"
    )
    assert weights_of(finish(system_job(name, scrambled, tmp_path / "fold"))) == weights_of(job)


def test_frames_beyond_the_look_ahead_change_nothing(system):
    """From pixels to labels. Later frames are changed, and so is their number."""
    _, job = system
    model, recipe = Model.read(f"{job.folder}/model"), job.recipe
    delays = {
        mode: seconds
        for mode in recipe.modes
        if (seconds := look_ahead_seconds(mode, recipe)) is not None
    }
    kept, random = round(max(delays.values()) * recipe.fps) + 14, np.random.default_rng(0)
    frames = np.repeat(
        random.integers(256, size=(kept + 24, 1, 1, 3), dtype=np.uint8), 256, 1
    ).reshape(-1, 16, 16, 3)
    predictor = Predictor(model.network, recipe, CPU)
    one, other = (
        predictor.whole(frames),
        predictor.whole([*frames[:kept], *255 - frames[kept : kept + 9]]),
    )
    sure = kept - recipe.frames_ahead
    assert np.allclose(one.probabilities[:sure], other.probabilities[:sure], atol=1e-5)
    assert not np.array_equal(one.features[sure], other.features[sure])
    for mode, seconds in delays.items():
        answers = -(-(kept - round(seconds * recipe.fps)) // thinning(mode, recipe))
        assert np.array_equal(
            *(model.labeller.classes(mode, outputs, recipe)[:answers] for outputs in (one, other))
        )


@pytest.mark.parametrize(
    "name", [name for name, design in DESIGNS.items() if design.reach is not None]
)
def test_a_temporal_network_sees_exactly_as_far_as_it_says(name):
    torch.manual_seed(0)
    x = torch.randn(1, 8, 600, requires_grad=True)
    logits = TemporalModel(name, 8, 3).eval().network(x)[-1]
    seen = [
        torch.autograd.grad(logits[0, t], x, retain_graph=True)[0][0].any(0).nonzero().max() - t
        for t in range(40, 48)
    ]
    assert DESIGNS[name].reach - 3 <= max(seen) <= DESIGNS[name].reach


def noisy_video(random, frames=240, noise=1.2):
    """Gestures 0, 1, 2 in turn, each seen through noise."""
    truth = np.repeat(np.arange(40) % 3, random.integers(15, 30, 40))[:frames]
    return (2 * np.eye(3)[truth] + random.normal(0, noise, (frames, 3))).astype(np.float32), truth


@pytest.mark.parametrize("mode", ["window", "window_5fps", "causal", "lag"])
@pytest.mark.parametrize("fps", [5, 10])
def test_a_decoder_keeps_to_its_look_ahead_when_answers_are_close(mode, fps, monkeypatch):
    monkeypatch.setattr(grammar, "EVIDENCE_PER_SECOND", fps)
    monkeypatch.setattr(grammar, "SWITCH_ODDS", 1)
    recipe, random = load_recipe("fast", [f"fps={fps}"]), np.random.default_rng(0)
    labeller = Labeller(DurationHmm.learn([np.repeat(random.integers(3, size=99), 3)], 3))
    known, last_changed = 60, []
    probabilities = random.dirichlet(np.full(3, 0.2), (20, 100, 16)).transpose(0, 1, 3, 2)
    for one, future in itertools.pairwise(probabilities):
        other = np.concatenate([one[:known], future[known:80]])
        a, b = (labeller.classes(mode, Outputs(p, p), recipe) for p in (one, other))
        last_changed += (np.flatnonzero(a[: len(b)] != b) * thinning(mode, recipe)).tolist()
    assert known > min(last_changed) - (mode == "causal") * 5
    assert min(last_changed) >= known - round(look_ahead_seconds(mode, recipe) * fps)


def test_more_look_ahead_decodes_better():
    random = np.random.default_rng(0)
    learnt = DurationHmm.learn([noisy_video(random)[1] for _ in range(5)], 3)
    logits, truth = noisy_video(random, 600)
    by_age = torch.tensor(logits).softmax(1).numpy()[:, :, None]
    causal, lag, offline = (
        score(truth, grammar.decode(learnt, by_age, 5, lag)) for lag in (0, 15, None)
    )
    assert (
        score(truth, logits.argmax(1))["edit"] < 30
        and min(causal["edit"], lag["edit"], offline["edit"]) > 85
    )
    assert (
        causal["accuracy"] + 3 < lag["accuracy"]
        and lag["accuracy"] > 90
        and offline["accuracy"] > 90
    )


def test_a_lag_as_long_as_the_video_is_offline_decoding(monkeypatch):
    monkeypatch.setattr(grammar, "SWITCH_ODDS", 1)
    random = np.random.default_rng(0)
    learnt = DurationHmm.learn([np.repeat(random.integers(3, size=30), 4)], 3)
    by_age = random.dirichlet(np.full(3, 0.1), (40, 3)).transpose(0, 2, 1)
    assert np.array_equal(
        grammar.decode(learnt, by_age, 1, 45), grammar.decode(learnt, by_age, 1, None)
    )


@pytest.mark.parametrize(
    ("name", "effort"),
    [
        ("st_cnn", 0.2),
        ("tcn_causal", 0.1),
        ("tcn_10", 0.1),
        ("tcn_75", 0.15),
        ("ms_tcn", 0.2),
        ("lstm", 0.6),
        ("state_tcn", 0.1),
    ],
)
def test_a_temporal_model_learns(name, effort):
    random = np.random.default_rng(0)
    videos = [noisy_video(random, 160, noise=0.5) for _ in range(5)]
    videos[0][1][:20] = -1
    model, curve = fit_temporal(name, videos[:4], 3, effort, 0, CPU.device, lambda share: None)
    assert curve[-1][1] < 0.8 * curve[0][1]
    assert (
        score(videos[4][1], model.probabilities(videos[4][0])[:, :, 0].argmax(1))["accuracy"] > 65
    )


def test_the_agent_learns_to_walk():
    random = np.random.default_rng(0)
    videos = [
        (np.tile(x, 11)[:, :32], truth)
        for x, truth in (noisy_video(random, noise=0.1) for _ in range(3))
    ]
    learnt = DurationHmm.learn([truth for _, truth in videos[:2]], 3)
    policy = fit_policy(videos[:2], learnt, 0.03, 0)
    assert score(videos[2][1], walk(policy, videos[2][0], learnt))["accuracy"] > 65

"""Every system trains, learns nothing of the held-out user, and keeps to its look-ahead."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from raygest import storage
from raygest.config import Recipe, load_recipe
from raygest.data.dataset import read_dataset
from raygest.decoding.modes import MODES, modes_of
from raygest.decoding.rl_agent import run_episode
from raygest.inference.model_folder import read_model
from raygest.inference.predictor import Predictor
from raygest.metrics.scores import score
from raygest.metrics.tables import means_by, score_sequences
from raygest.models.hmm import DurationHmm
from raygest.models.weights import backbone_of
from raygest.runs.scoring import with_truth
from raygest.storage.tensors import write_tensors
from raygest.training.checkpoints import Checkpoints
from raygest.training.job import InitialWeights
from raygest.training.rl_agent import fit_policy
from raygest.training.status import finished_fold
from raygest.training.temporal import fit_temporal, new_temporal
from raygest.training.validation import Validation
from tests.support.numerics import noisy_video, resnet3d
from tests.support.training import (
    CPU,
    bounded_routes,
    finish,
    fold_job,
    require_equal_labels,
    weights_of,
)

pytestmark = pytest.mark.integration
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
    "tcn_rl": {"modes": ["snippet", "tcn_51", "tcn_rl"]},
    "fast": {"width": 4, "modes": ["window", "lstm", "lstm_lag", "ms_tcn", "ms_tcn_offline"]},
    "best": {"width": 4, "ensemble": "network=motion, network=light"},
    "light": {"width": 4, "snippets_per_epoch": 64, "temporal_effort": 0.05},
}


def system_job(name, data, folder):
    recipe, start = load_recipe(name).updated(SMALL | SYSTEMS[name]), None
    if name == "paper_kinetics":
        torch.manual_seed(0)
        start = InitialWeights(str(folder.parent / "kinetics.safetensors"))
        write_tensors(start.location, backbone_of(resnet3d(1, 4, "A").state_dict()))
    return fold_job(data, folder, recipe, start=start)


@pytest.fixture(scope="module", params=SYSTEMS)
def system(request, manifest, tmp_path_factory):
    return request.param, finish(
        system_job(request.param, manifest, tmp_path_factory.mktemp("system") / "fold")
    )


def test_the_recipes_cover_every_mode():
    recipes = [load_recipe(name).updated(changes) for name, changes in SYSTEMS.items()]
    assert set(MODES) == {mode for recipe in recipes for mode in recipe.modes}


def test_each_system_is_scored_in_each_of_its_modes(system, manifest):
    name, job = system
    recording = read_dataset(manifest).recordings[0]
    (rows,) = with_truth(
        storage.read_tables(f"{job.folder}/predictions.parquet"), {"A1": recording}, 0
    )
    scored = tuple(means_by("mode", score_sequences([rows])))
    assert scored[: len(job.recipe.modes)] == job.recipe.modes
    assert set(scored) == set(modes_of(job.recipe))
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
    model = read_model(f"{job.folder}/model")
    routes = bounded_routes(job.recipe)
    waits = {
        mode: round(route.look_ahead_seconds * job.recipe.fps) for mode, route in routes.items()
    }
    kept = max(waits.values()) + 14
    colours = np.random.default_rng(0).integers(256, size=(kept + 24, 1, 1, 3), dtype=np.uint8)
    frames = np.tile(colours, (1, 16, 16, 1))
    predictor = Predictor(model.network, job.recipe, CPU)
    one = predictor.whole(frames)
    other = predictor.whole([*frames[:kept], *255 - frames[kept : kept + 9]])
    sure = kept - predictor.frames_ahead
    assert np.allclose(one.probabilities[:sure], other.probabilities[:sure], atol=1e-5)
    assert not np.array_equal(one.features[sure], other.features[sure])
    for mode, route in routes.items():
        answers = math.ceil((kept - waits[mode]) / route.thinning)
        first, second = (model.labels(outputs, mode) for outputs in (one, other))
        assert np.array_equal(first.classes[:answers], second.classes[:answers])
        assert np.allclose(first.probabilities[:answers], second.probabilities[:answers], atol=1e-4)


def test_a_stream_and_a_file_get_the_folds_labels_in_every_bounded_mode(system, manifest):
    name, job = system
    if name == "paper":
        pytest.skip("paper_kinetics has the same modes, on a network that is narrow here")
    require_equal_labels(job, Path(manifest).with_name("A1.mp4"))


@pytest.mark.parametrize(
    ("name", "effort"),
    [
        ("dilated_causal", 0.15),
        ("dilated", 0.15),
        ("long", 0.1),
        ("linear", 0.5),
        ("st_cnn", 0.2),
        ("tcn_causal", 0.1),
        ("tcn_10", 0.1),
        ("tcn_75", 0.15),
        ("ms_tcn", 0.2),
        ("lstm", 0.6),
        ("state_tcn", 0.1),
    ],
)
def test_a_temporal_model_learns(name, effort, tmp_path):
    random = np.random.default_rng(0)
    videos = [noisy_video(random, 160, noise=0.5) for _ in range(5)]
    videos[0][1][:20] = -1
    model = new_temporal(name, videos[:4], 3, file_channels=0, seed=0)
    with Checkpoints(str(tmp_path), announce=lambda location: None) as checkpoints:
        curve = fit_temporal(
            model,
            videos[:4],
            Recipe(temporal_effort=effort),
            seed=0,
            checkpoints=checkpoints,
            validation=Validation.none(),
            report=lambda share: None,
        )
    model.eval()
    assert curve[-1][1] < 0.8 * curve[0][1]
    assert (
        score(videos[4][1], model.probabilities(videos[4][0])[:, :, -1].argmax(1))["accuracy"] > 65
    )


@pytest.mark.slow
def test_the_agent_learns_to_label():
    random = np.random.default_rng(0)
    videos = [noisy_video(random, noise=0.1) for _ in range(3)]
    *seen, new = [video._replace(features=np.tile(video.features, 11)[:, :32]) for video in videos]
    hmm = DurationHmm.learn([video.classes for video in seen], 3)
    policy = fit_policy(seen, hmm, effort=0.03, seed=0)
    assert score(new.classes, run_episode(policy, new.features, hmm))["accuracy"] > 65

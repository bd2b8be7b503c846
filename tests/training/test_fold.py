import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from raygest import storage
from raygest.config import load_recipe
from raygest.data import synthetic
from raygest.data.dataset import read_dataset
from raygest.errors import InputError, RecipeError
from raygest.inference.model_folder import read_model
from raygest.inference.predictor import Predictor
from raygest.models.weights import new_network
from raygest.training.prediction import predict_views
from raygest.training.status import finished_fold
from raygest.training.worker import ProcessGroup, Worker
from tests.support.training import CPU, TINY, finish, fold_job, on_workers, weights_of

pytestmark = pytest.mark.integration


def predictions_of(job):
    return storage.read_table(storage.join(job.folder, "predictions.parquet"))


def predict_as_a_group(job):
    torch.manual_seed(0)
    predictor = Predictor(new_network(TINY, 4), TINY, CPU, batch=4)
    shares = []
    worker = Worker(CPU, ProcessGroup.current())
    outputs = predict_views(predictor, job.test_views(), worker, shares.append)
    return np.concatenate([output.probabilities for output in outputs]), len(shares)


def steps_taken(job):
    statuses = []
    finish(job, notify=statuses.append)
    return [step for step, _ in statuses[-1].curves["loss"]]


def test_training_and_inference_need_neither_ray_nor_mlflow():
    code = "import sys, raygest.training.fold; assert not {'ray', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_held_out_labels_change_nothing_of_the_model(manifest, tmp_path):
    scrambled = Path(shutil.copytree(Path(manifest).parent, tmp_path / "scrambled"))
    (scrambled / "A1.csv").write_text(
        "start_seconds,end_seconds,label\n0,3,up\n5,9,a gesture of A alone\n"
    )
    honest, other = (
        finish(fold_job(manifest, tmp_path / "one")),
        finish(fold_job(scrambled, tmp_path / "two")),
    )
    assert weights_of(honest) == weights_of(other)
    assert (
        Path(honest.folder, "model/model.json").read_text()
        == Path(other.folder, "model/model.json").read_text()
    )
    assert predictions_of(honest) == predictions_of(other)


@pytest.mark.parametrize("damage", [None, "flipped", "cut"])
def test_an_interrupted_fold_ends_exactly_as_an_undisturbed_one(
    manifest, tmp_path, monkeypatch, damage
):
    def interrupt(status):
        if status.shares["3d"] == 5 / TINY.steps:
            raise KeyboardInterrupt

    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
    job, steps = fold_job(manifest, tmp_path / "fold"), []
    with pytest.raises(KeyboardInterrupt):
        finish(job, notify=interrupt)
    saved = sorted(Path(job.folder, "checkpoints/3d").iterdir())
    assert [int(path.stem[5:]) for path in saved] == [3, 4] and not finished_fold(job.folder)
    sound = saved[-1].read_bytes()
    saved[-1].write_bytes(
        {
            None: sound,
            "flipped": sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:],
            "cut": sound[:999],
        }[damage]
    )

    finish(job, notify=lambda status: steps.append(round(status.shares["3d"] * TINY.steps)))
    undisturbed = finish(fold_job(manifest, tmp_path / "undisturbed"))
    assert steps[0] == (4 if damage else 5)
    assert weights_of(job) == weights_of(undisturbed)
    assert finished_fold(job.folder)["curves"] == finished_fold(undisturbed.folder)["curves"]
    assert not Path(job.folder, "checkpoints").exists()


@pytest.mark.parametrize("workers", [2, 3])
def test_each_snippet_is_predicted_once_by_any_number_of_workers(manifest, tmp_path, workers):
    job = fold_job(manifest, tmp_path / "fold")
    stored = [
        dataclasses.replace(v.stored, frames=v.stored.frames[:n])
        for v, n in zip(job.train, (7, 4), strict=False)
    ]
    job = dataclasses.replace(job, test=dict(enumerate(stored)))
    alone, count = predict_as_a_group(job)
    results = on_workers(workers, predict_as_a_group, job)
    assert len(alone) == count == sum(share for _, share in results) == 11
    assert all(np.allclose(probabilities, alone, atol=1e-6) for probabilities, _ in results)


def test_workers_with_unequal_shares_take_the_same_steps(manifest, tmp_path):
    job = fold_job(manifest, tmp_path / "fold", TINY.updated({"batch_size": 5}))
    assert on_workers(2, steps_taken, job) == [list(range(1, 10))] * 2


def test_divergence_is_an_error(manifest, tmp_path):
    with pytest.raises(RecipeError, match=r"learning_rate=1e\+30 diverged at step"):
        finish(fold_job(manifest, tmp_path / "fold", TINY.updated({"learning_rate": 1e30})))


def test_a_damaged_model_is_refused(manifest, tmp_path):
    folder = Path(finish(fold_job(manifest, tmp_path / "fold")).folder, "model")
    (folder / "weights.safetensors").write_bytes(
        (folder / "weights.safetensors").read_bytes()[:-4] + b"oops"
    )
    with pytest.raises(InputError, match=r"weights\.safetensors: the file is damaged"):
        read_model(str(folder))


@pytest.mark.slow
def test_the_demo_learns_motion_and_nothing_else(tmp_path):
    data, recipe = synthetic.generate(str(tmp_path / "data")), load_recipe("demo")
    job = finish(fold_job(data, tmp_path / "fold", recipe))
    model, clip = read_model(storage.join(job.folder, "model")), job.test["A1"]
    truth = read_dataset(data).recordings[0].labels_at(clip.frames, clip.seconds)
    frames = np.stack([*clip.read(range(len(truth)))])

    def accuracy(order):
        outputs = Predictor(model.network, recipe, CPU).whole(frames[order])
        return np.mean(np.array(model.gestures)[model.labels(outputs, "window").classes] == truth)

    # Frames are shuffled within their segment, so each keeps its label and loses its motion.
    segment = np.cumsum(truth != np.roll(truth, 1))
    assert accuracy(np.arange(len(truth))) > 0.9
    assert accuracy(np.argsort(segment + np.random.default_rng(0).random(len(truth)))) < 0.55

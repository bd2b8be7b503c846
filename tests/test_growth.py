"""Costs grow no faster than the job. `python -m benchmarks DATA growth` has the full sizes."""

import pickle
import shutil
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas
import pyarrow as pa
import pytest
from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.config import load_recipe
from raygest.data import dataset
from raygest.data.folds import make_folds
from raygest.data.store import StoredVideo, ensure_stored, frame_store
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import Labeller, Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.errors import InputError
from raygest.inference.model_folder import read_model
from raygest.metrics.tables import split, split_all
from raygest.models.hmm import DurationHmm
from raygest.models.temporal import TemporalModel
from raygest.runs.folds import FoldRun
from raygest.tracking.pyfunc import Served
from tests.support.commands import raygest, raygest_json
from tests.support.training import TINY
from tests.support.without_ray import run_louo

pytestmark = pytest.mark.integration


def test_the_jobs_of_all_folds_take_room_for_each_video_once(manifest):
    model = dataset.read_dataset(manifest).recordings[0]

    def pickled_bytes(users):
        names = list(map(str, range(users)))
        recordings = [replace(model, name=name, user=name, sha256=name) for name in names]
        frames = np.arange(24_000)
        stored = {name: StoredVideo(name, (8, 8, 3), frames + 0, frames / 10, 0) for name in names}
        folds = make_folds(dataset.Dataset("", recordings))
        makers = [FoldRun("", fold, 0, TINY, None).job_maker(stored) for fold in folds]
        return len(pickle.dumps(makers))

    assert pickled_bytes(50) < 5.1 * pickled_bytes(10) < 25e6


@pytest.mark.parametrize("recipe", ["light", "fast", "paper"])
def test_check_says_what_the_store_will_take(manifest, recipe):
    said = raygest_json("check", manifest, "--recipe", recipe)["store_bytes"]
    for recording in dataset.read_dataset(manifest).recordings:
        ensure_stored(frame_store(), load_recipe(recipe), recording)
    assert said == pytest.approx(sum(storage.list_files(frame_store()).values()), rel=0.02)


@pytest.mark.usefixtures("without_ray")
def test_a_store_that_cannot_fit_is_refused_before_any_decoding(study, home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5_000_000))
    refusal = pytest.raises(InputError, match=r"store needs \d+ MB more, but its disk has 5 MB")
    with monkeypatch.context() as patch, refusal:
        patch.setattr(dataset, "open_entry", None)
        run_louo(study, ["size=112"])
    printed = raygest("check", study, "--recipe=fast")
    assert "a job on this machine would be refused" in printed and "No other problems" in printed
    with refusal:
        run_louo(study, ["size=112"])
    assert not list(home.rglob("*.arrow"))


def test_a_column_of_more_than_two_gigabytes_is_split():
    chunks = [pa.repeat(letter * 1000, 1000) for letter in "ab"]
    table = pa.table({"video": pa.chunked_array([chunks[0]] * 1100 + [chunks[1]] * 1100)})
    assert [len(rows) for _, rows in split(table, ["video"])] == [1_100_000] * 2
    parts = [table[:5], table[5:1_100_005]]
    assert [len(rows) for _, rows in split_all(parts, ["video"])] == [1_100_000, 5]


@pytest.mark.parametrize("recipe", ["paper_2d", "light"])
@pytest.mark.slow
def test_offline_decoding_needs_less_than_twice_its_probabilities(recipe):
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.ones(100), 40_000).astype(np.float32)[:, :, None]
    learnt = SequenceModels(DurationHmm.learn([np.arange(100).repeat(20)], 100))
    learnt.temporal["dilated"] = TemporalModel("dilated", 96, 100).eval()
    features = np.zeros((40_000, 96), np.float16)
    labeller = Labeller(Route.of("offline", load_recipe(recipe)), learnt)
    tracemalloc.start()
    labels = labeller.whole(Outputs(probabilities, features))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(labels.classes) == 40_000 and peak < 2 * probabilities.nbytes


def test_a_served_model_limits_a_request(trained, study, monkeypatch):
    served = Served(read_model(f"{trained.folder}/model"))
    video = (study / "A1.mp4").read_bytes()
    with pytest.raises(MlflowException, match="larger than the limit of 100 MiB"):
        served.predict(pandas.DataFrame({"video": [bytes(60 << 20)] * 2}))
    monkeypatch.setenv("RAYGEST_SERVE_SECONDS", "40")
    assert len(served.predict(pandas.DataFrame({"video": [video]})))
    with pytest.raises(MlflowException, match="video 1: longer than the limit"):
        served.predict(pandas.DataFrame({"video": [video, video]}))

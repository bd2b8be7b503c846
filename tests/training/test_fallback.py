"""The GPU's paths and the steps down from them, on an emulated graph and on any real GPU."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from raygest.device.graphs import Graphed
from raygest.device.hardware import Hardware
from raygest.errors import GpuInUse, InputError
from raygest.inference.predictor import Predictor
from raygest.models import resnet3d
from raygest.models.resnet3d_sliding import SlidingResNet3D
from raygest.models.weights import new_network
from raygest.training.fold import train_fold
from raygest.training.status import finished_fold
from raygest.training.step import Step
from raygest.training.worker import Worker
from tests.support.commands import raygest, raygest_json
from tests.support.emulator import GRAPHED, EmulatedGraph, emulate_cuda
from tests.support.training import CPU, TINY, fold_job, weights_of

pytestmark = pytest.mark.integration
LONGER = TINY.updated({"epochs": 6})
EAGER = replace(GRAPHED, graphed=False)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def enough_batches_to_capture():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raygest.inference.predictor.LARGEST_BATCH", 16)
        yield


@pytest.fixture
def emulator(monkeypatch):
    emulate_cuda(monkeypatch)


@pytest.fixture(params=["emulated", pytest.param("real", marks=needs_gpu)])
def graphed(request):
    if request.param == "real":
        return Hardware.best("cuda").uncompiled()
    request.getfixturevalue("emulator")
    return GRAPHED


@pytest.fixture(scope="module")
def eager_fold(manifest, tmp_path_factory):
    job = fold_job(manifest, tmp_path_factory.mktemp("eager") / "fold", LONGER)
    train_fold(job, Worker(EAGER))
    return job


def notes_of_fold(manifest, folder, hardware, recipe=LONGER):
    job = fold_job(manifest, folder / "fold", recipe)
    train_fold(job, Worker(hardware))
    return job, finished_fold(job.folder)["notes"]


def predictions_of(job):
    return Path(job.folder, "predictions.parquet").read_bytes()


def test_the_check_and_the_graph_leave_no_trace(
    manifest, tmp_path, eager_fold, emulator, monkeypatch
):
    job, notes = notes_of_fold(manifest, tmp_path, GRAPHED)
    assert not notes and EmulatedGraph.replays > LONGER.steps
    assert weights_of(job) == weights_of(eager_fold)
    assert predictions_of(job) == predictions_of(eager_fold)

    def unchecked(network, recipe, hardware, group, **options):
        return Step(network, recipe, hardware, group)

    monkeypatch.setattr("raygest.training.loop.fastest_step", unchecked)
    job, _ = notes_of_fold(manifest, tmp_path / "unchecked", EAGER)
    assert weights_of(job) == weights_of(eager_fold)


def test_a_graph_resumes_exactly(manifest, tmp_path, eager_fold, emulator, monkeypatch):
    def interrupt(status):
        if status.shares.get("3d", 0) > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setenv("RAYGEST_CHECKPOINT_SECONDS", "0")
    job = fold_job(manifest, tmp_path / "fold", LONGER)
    with pytest.raises(KeyboardInterrupt):
        train_fold(job, Worker(GRAPHED), interrupt)
    assert list(tmp_path.glob("fold/checkpoints/3d/step-*6.safetensors"))
    train_fold(job, Worker(GRAPHED))
    assert weights_of(job) == weights_of(eager_fold)


def test_a_replaced_rate_spoils_an_emulated_graph(
    manifest, tmp_path, eager_fold, emulator, monkeypatch
):
    """That is, the comparisons above can fail."""

    def step_with_a_new_tensor(step, batch, rate):
        step.optimiser.param_groups[0]["lr"] = torch.tensor(float(rate))
        return step._run(**batch)

    monkeypatch.setattr(Step, "__call__", step_with_a_new_tensor)
    job, _ = notes_of_fold(manifest, tmp_path, GRAPHED)
    assert weights_of(job) != weights_of(eager_fold)


@pytest.mark.parametrize("at_once", [False, True])
def test_a_failure_to_compile_ends_in_a_finished_fold(
    manifest, tmp_path, graphed, monkeypatch, at_once
):
    def broken_compiler(*arguments, **options):
        raise OSError("libcuda.so cannot be found")

    failing_later = partial(torch.compile, backend=broken_compiler)
    monkeypatch.setattr(torch, "compile", broken_compiler if at_once else failing_later)
    monkeypatch.setattr("raygest.training.fold.WORTH_COMPILING_TRAINING", 0)
    monkeypatch.setattr("raygest.training.fold.WORTH_COMPILING_PREDICTION", 0)
    _, notes = notes_of_fold(manifest, tmp_path, replace(graphed, compiled=True))
    fall = "falls back from the compiled graph path to graph: OSError: libcuda.so cannot be found"
    assert notes == [f"training {fall}", f"prediction {fall}"]


def test_a_failure_to_capture_ends_in_a_finished_fold(
    manifest, tmp_path, eager_fold, graphed, monkeypatch
):
    classify = resnet3d.ResNet3D.classify

    def classify_with_a_read(network, features):
        float(features.detach().sum())
        return classify(network, features)

    monkeypatch.setattr(resnet3d.ResNet3D, "classify", classify_with_a_read)
    job, notes = notes_of_fold(manifest, tmp_path, graphed)
    assert [note.partition(":")[0] for note in notes] == [
        "training falls back from the graph path to eager",
        "prediction falls back from the graph path to eager",
    ]
    assert torch.rand(9, device=graphed.device).std() > 0
    if not graphed.is_gpu:
        assert weights_of(job) == weights_of(eager_fold)
        assert predictions_of(job) == predictions_of(eager_fold)


def test_a_graph_that_ignores_its_input_is_left(
    manifest, tmp_path, eager_fold, emulator, monkeypatch
):
    monkeypatch.setattr(EmulatedGraph, "replay", lambda graph: None)
    job, notes = notes_of_fold(manifest, tmp_path, GRAPHED)
    assert "from the graph path to eager: its step differs from the plain one" in notes[0]
    assert weights_of(job) == weights_of(eager_fold)


@pytest.mark.parametrize("spoilt", ["convolution", "norm"])
def test_a_path_with_the_right_loss_and_wrong_gradients_is_left(
    manifest, tmp_path, monkeypatch, spoilt
):
    stem = resnet3d.folded_stem

    def stem_that_does_not_learn(x, weight, norm):
        if spoilt == "convolution":
            return stem(x, weight.detach(), norm)
        frozen = copy.deepcopy(norm)
        return stem(x, weight, frozen)

    monkeypatch.setattr(resnet3d, "folded_stem", stem_that_does_not_learn)
    job, (note,) = notes_of_fold(manifest, tmp_path, EAGER)
    assert "from the eager path to plain: its step differs from the plain one by 0.00% in" in note
    plain, _ = notes_of_fold(manifest, tmp_path / "plain", CPU)
    assert weights_of(job) == weights_of(plain)


@needs_gpu
@pytest.mark.parametrize("network", ["3d", "2d", "light", "scnn"])
def test_every_network_keeps_its_graph(manifest, tmp_path, network):
    keys = {"network": network, "size": 64, "width": 16, "precision": "auto"}
    _, notes = notes_of_fold(manifest, tmp_path, Hardware.best("cuda"), LONGER.updated(keys))
    assert not notes


@needs_gpu
def test_two_threads_capture_at_once():
    hardware = Hardware.best("cuda", "fp32").uncompiled()
    network = new_network(TINY, 4)
    pictures = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)
    together = threading.Barrier(4)
    notes = []

    def predict(_):
        predictor = Predictor(network, TINY, hardware, batch=1, note=notes.append)
        together.wait()
        return predictor.whole(pictures).probabilities

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(predict, range(4)))
    expected = Predictor(network, TINY, CPU).whole(pictures).probabilities
    assert not notes and np.allclose(answers, expected, atol=1e-4)


def test_a_partial_graph_is_never_replayed(emulator):
    total = torch.zeros(())
    add = Graphed(lambda x: float(total.add_(x)))
    for _ in range(3):
        add(x=torch.ones(()))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="capturing"):
            add(x=torch.ones(()))
    assert total == 3


def test_a_neighbours_memory_is_not_blamed_on_the_recipe(monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(SlidingResNet3D, "forward", run_out)
    monkeypatch.setattr(Hardware, "_taken_gib", lambda hardware: 20)
    with pytest.raises(GpuInUse, match=r"other processes hold 20\.0 GiB"):
        Predictor(new_network(TINY, 4), TINY, CPU).whole(np.zeros((2, 16, 16, 3), np.uint8))


def test_the_doctor_says_what_it_found(home, monkeypatch):
    monkeypatch.setenv("RAYGEST_DEVICE", " CPU")
    found = raygest_json("doctor")
    assert (found["no_gpu_because"], found["problems"]) == ("RAYGEST_DEVICE is cpu", [])
    assert (found["storage"], found["tracking"]) == (str(home), f"sqlite:///{home}/mlflow.db")
    training = found["training"]
    assert training["path"] == "plain" and training["agrees"] and training["loss_error"] < 0.02
    assert training["snippets_per_second"] > 0 < training["stock_snippets_per_second"]


@pytest.mark.slow
def test_the_doctor_names_each_problem(monkeypatch):
    monkeypatch.setenv("RAYGEST_DEVICE", "cpu")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ann:hunter2@127.0.0.1:1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(
        "raygest.models.ops.convolution.as_matrix_product",
        lambda x, weight, bias, stride: -torch.conv3d(x, weight, bias, stride, 1),
    )
    errors = raygest("doctor", status=1)
    assert "MLflow at http://127.0.0.1:1: it did not answer" in errors and "hunter2" not in errors
    assert "differs from stock PyTorch's" in errors


def test_a_faster_path_than_the_named_one_is_skipped():
    fastest = replace(GRAPHED, compiled=True)
    for path in ("compiled graph", "graph", "eager", "plain"):
        assert fastest.at_most(path).path == path
    assert EAGER.at_most("graph") == EAGER


def test_a_device_that_is_not_known_is_refused(monkeypatch):
    monkeypatch.setenv("RAYGEST_DEVICE", "gpu0")
    with pytest.raises(InputError, match="RAYGEST_DEVICE=gpu0: expected cpu or auto"):
        Hardware.best()

"""Folds on the engine alone, with no Ray."""

import multiprocessing
import pickle
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist

from raygest import storage
from raygest.config import load_recipe
from raygest.data.batches import TrainingBatches, in_process, steps_of, worker_rows
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.data.store import ensure_stored
from raygest.data.video import decode
from raygest.decoding.modes import Route
from raygest.device.hardware import Hardware
from raygest.device.upload import upload
from raygest.inference.model_folder import read_model
from raygest.models.networks import network_type
from raygest.models.weights import new_network
from raygest.training.fold import train_fold
from raygest.training.job import FoldJob
from raygest.training.step import Step
from raygest.training.worker import ProcessGroup, Worker

TINY_SETTINGS = [
    "width=4",
    "size=16",
    "epochs=3",
    "snippets_per_epoch=12",
    "batch_size=6",
    "precision=fp32",
]
TINY_SETTINGS += ["learning_rate=3e-3", "jitter=1", "mixup=0.4"]
TINY = load_recipe("demo", TINY_SETTINGS)
TINY_OPTIONS = ["--recipe=demo", *(f"--set={setting}" for setting in TINY_SETTINGS)]
CPU = Hardware(torch.device("cpu"))
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload([__name__, "torch._dynamo"])


def fold_job(data, folder, recipe=TINY, user="A", start=None):
    dataset = read_dataset(str(data))
    store = str(Path(folder).parent / "frames")
    stored = {
        recording.sha256: ensure_stored(store, recipe, recording)[0]
        for recording in dataset.recordings
    }
    fold = next(fold for fold in make_folds(dataset) if fold.name == user)
    return FoldJob.of(fold, recipe, stored, folder=str(folder), initial_weights=start)


def finish(job, **options):
    train_fold(job, Worker(CPU, ProcessGroup.current()), **options)
    return job


def weights_of(job):
    return storage.read_bytes(storage.join(job.folder, "model", "weights.safetensors"))


def bounded_routes(recipe):
    routes = {mode: Route.of(mode, recipe) for mode in recipe.modes}
    return {mode: route for mode, route in routes.items() if route.look_ahead_seconds is not None}


def labels_at(segments, frames):
    each_frame = [s.label for s in segments for _ in range(s.start_frame, s.end_frame)]
    return [each_frame[frame] for frame in frames]


def require_equal_labels(job, video):
    """The held-out video gets the fold's labels from its file, and from a stream, on time."""
    model = read_model(f"{job.folder}/model")
    table = storage.read_table(f"{job.folder}/predictions.parquet").to_pandas()
    frames = list(decode(video, video.name))
    outputs, timeline = model.predict_frames(iter(frames), job.recipe.modes)
    for mode, route in bounded_routes(job.recipe).items():
        rows = table[table["mode"] == mode]
        assert (
            labels_at(model.segments(outputs, timeline, mode), rows.frame)
            == rows.predicted.tolist()
        ), mode
        stream = model.stream(mode=mode)
        settled = []
        for frame in frames:
            settled += stream.push(frame.picture, frame.seconds).newly_settled
            due = np.sum(rows.seconds <= frame.seconds - route.look_ahead_seconds - 0.1)
            assert len(settled) >= due, mode
        settled += stream.finish().newly_settled
        assert [estimate.label for estimate in settled] == rows.predicted.tolist(), mode
        assert [estimate.seconds for estimate in settled] == rows.seconds.tolist(), mode
        expected = model.labels(outputs.outputs, mode).probabilities
        assert np.allclose([estimate.probabilities for estimate in settled], expected, atol=2e-3)


def on_workers(count, function, *arguments):
    """Each worker's result of a function, called in a gloo group of separate processes."""
    with tempfile.TemporaryDirectory() as folder:
        call = pickle.dumps((function, arguments))
        workers = [
            FORKSERVER.Process(target=_member, args=(folder, rank, count, call), daemon=True)
            for rank in range(count)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(300)
        assert [worker.exitcode for worker in workers] == [0] * count
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def _member(folder, rank, count, call):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=count
    )
    function, arguments = pickle.loads(call)
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    dist.barrier()
    dist.destroy_process_group()


def batches_of(job, rows, first_step=0):
    network = network_type(job.recipe)
    return TrainingBatches(
        job.train, job.recipe, network.frame_offsets, network.columns, 0, first_step, rows
    )


def compile_with(compile_function, backend, function, *, options, **others):
    options = options if backend == "inductor" else None
    return compile_function(function, backend=backend, options=options, **others)


def take_steps(job, hardware, count, backend="inductor", stock=False):
    """The first steps of a job, on this worker's rows."""
    group, recipe = ProcessGroup.current(), job.recipe
    torch.manual_seed(0)
    torch.compiler.reset()
    with patch("torch.compile", partial(compile_with, torch.compile, backend)):
        step = Step(new_network(recipe, len(job.gestures)), recipe, hardware, group)
    for module in step.network.modules():
        module.stock = stock
    blocks = batches_of(job, worker_rows(recipe.batch_size, group.rank, group.size))
    batches = islice(upload(steps_of(in_process(blocks)), hardware.device), count)
    losses = [float(step(batch, recipe.learning_rate)) for batch in batches]
    return SimpleNamespace(
        losses=losses,
        gradients={name: parameter.grad for name, parameter in step.network.named_parameters()},
        state=step.network.state_dict(),
        graph_breaks=sum(torch._dynamo.utils.counters["graph_break"].values()),
    )

"""One fold on one worker of a group: a frame model, then its temporal models, then the held-out predictions."""

import gc
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from raygest import storage
from raygest.config import Recipe
from raygest.data.batches import PredictionBatches
from raygest.data.store import StoredVideo
from raygest.decoding.hmm import DurationHmm
from raygest.decoding.modes import Labeller, temporal_models
from raygest.decoding.rl_agent import hidden_features
from raygest.inference.model import Model
from raygest.inference.predictor import Outputs, Predictor
from raygest.models.weights import Weights, backbone_of, new_network
from raygest.storage.tensors import read_tensors, write_tensors
from raygest.training.checkpoints import Checkpoints
from raygest.training.job import FoldJob
from raygest.training.loop import Curve, Worker, train
from raygest.training.temporal import fit_temporal

FORMAT = 1
REPORT_SECONDS = 0.5


@dataclass
class Status:
    folder: str
    shares: dict[str, float] = field(default_factory=dict)  # How much of each stage is done.
    curves: dict[str, Curve] = field(default_factory=dict)
    snippets_per_second: float | None = None
    finished: bool = False
    waiting: bool = False  # For CPUs or GPUs that others hold.


def run_fold(
    job: FoldJob, worker: Worker, notify: Callable[[Status], None] = lambda status: None
) -> None:
    """Leaves `model/`, the predictions and, last of all, `fold.json` in the job's folder."""
    if any(worker.group.gather(finished_fold(job.folder) is not None)):
        return
    started, status, reported_at = time.time(), Status(job.folder), 0.0

    def report(stage: str, share: float) -> None:
        nonlocal reported_at
        status.shares[stage] = share
        if time.monotonic() - reported_at >= REPORT_SECONDS:
            notify(status)
            reported_at = time.monotonic()

    network = _fit_frame_model(job, worker, status, notify)
    gc.collect()  # The step and its graph refer to each other, and hold most of the device's memory.
    predictor = Predictor(
        network,
        job.recipe,
        worker.hardware.for_predicting(job.predicted_frames * job.recipe.size**2),
    )
    outputs = predict_clips(
        predictor, job.predicted_clips, job.recipe, worker, partial(report, "prediction")
    )
    if not worker.group.is_leader:
        return
    with worker.hardware.needing_memory_for("the temporal models of the recipe's modes"):
        labeller = _fit_labeller(job, outputs[len(job.test) :], worker, status, report)
    model = Model(job.recipe, job.gestures, network, labeller, job.provenance)
    model.save(storage.join(job.folder, "model"))
    if job.test:
        _write_predictions(job, model, outputs[: len(job.test)])
    facts = {"hardware": str(worker.hardware), "seconds": time.time() - started}
    facts |= {"snippets_per_second": status.snippets_per_second, "curves": status.curves}
    storage.write_json(storage.join(job.folder, "fold.json"), {"format": FORMAT, **facts})
    storage.remove(storage.join(job.folder, "checkpoints"))
    status.shares, status.finished = dict.fromkeys(job.stage_costs(), 1), True
    notify(status)


def finished_fold(folder: str) -> dict[str, Any] | None:
    """The record of a fold, once all its files are written."""
    location = storage.join(folder, "fold.json")
    return storage.read_json(location, FORMAT) if storage.is_file(location) else None


def predict_clips(
    predictor: Predictor,
    clips: Sequence[StoredVideo],
    recipe: Recipe,
    worker: Worker,
    report: Callable[[float], None],
) -> list[Outputs]:
    """The outputs for every clip. Workers take whole clips in turn, so each frame is predicted once."""
    group = worker.group
    mine = clips[group.rank :: group.size]
    total = sum(len(clip.frames[:: recipe.store_stride]) for clip in mine)

    def frames() -> Iterator[tuple[int, np.ndarray]]:
        blocks = worker.feed(PredictionBatches(mine, recipe))
        for done, row in enumerate(
            row for block in blocks for row in zip(block["clip"], block["pixels"], strict=True)
        ):
            report(done / total)
            yield row

    videos = itertools.groupby(frames(), lambda row: row[0])
    shares = group.gather([predictor.whole(pixels for _, pixels in rows) for _, rows in videos])
    return [shares[number % group.size][number // group.size] for number in range(len(clips))]


def _fit_frame_model(
    job: FoldJob, worker: Worker, status: Status, notify: Callable[[Status], None]
) -> nn.Module:
    backbone: Weights | None = read_tensors(job.start.weights) if job.start else None
    for stage in job.recipe.stages():
        name = "loss" if stage.network == job.recipe.network else f"loss_{stage.network}"
        torch.manual_seed(job.seed)
        network = new_network(stage, len(job.gestures), backbone)
        need = f"batch_size={stage.batch_size} at size={stage.size}; lower one, or split the batch with --workers"
        with (
            Checkpoints(storage.join(job.folder, "checkpoints", stage.network)) as checkpoints,
            worker.hardware.needing_memory_for(need),
        ):
            for progress in train(network, job.train, stage, job.seed, checkpoints, worker):
                status.shares[stage.network], status.curves[name], status.snippets_per_second = (
                    progress
                )
                notify(status)
        backbone = backbone_of(network.state_dict())
    return network


def _fit_labeller(
    job: FoldJob,
    outputs: Sequence[Outputs],
    worker: Worker,
    status: Status,
    report: Callable[[str, float], None],
) -> Labeller:
    recipe, count = job.recipe, len(job.gestures)
    classes = [video.classes[:: recipe.store_stride] for video in job.train]
    labeller = Labeller(DurationHmm.learn(classes, count))
    for name in temporal_models(recipe):
        videos = [
            (output.features, labels) for output, labels in zip(outputs, classes, strict=True)
        ]
        labeller.temporal[name], status.curves[f"loss_{name}"] = fit_temporal(
            name,
            videos,
            count,
            recipe.temporal_effort,
            job.seed,
            worker.hardware.device,
            partial(report, name),
        )
        if name == "state_tcn":
            from raygest.training.rl_agent import fit_policy

            walks = [
                (hidden_features(labeller.temporal[name], features), labels)
                for features, labels in videos
            ]
            labeller.policy = fit_policy(walks, labeller.grammar, recipe.temporal_effort, job.seed)
    return labeller


def _write_predictions(job: FoldJob, model: Model, outputs: Sequence[Outputs]) -> None:
    kept: dict[str, torch.Tensor] = {}
    tables, every = [], job.recipe.store_stride
    for (name, clip), output in zip(job.test.items(), outputs, strict=True):
        tables.append(model.labels(name, output, clip.frames[::every], clip.seconds[::every]))
        kept |= {
            f"{name}/{key}": torch.from_numpy(array) for key, array in output._asdict().items()
        }
    storage.write_table(storage.join(job.folder, "predictions.parquet"), pa.concat_tables(tables))
    write_tensors(storage.join(job.folder, "outputs.safetensors"), kept)

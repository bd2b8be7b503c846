"""One fold on one worker of a team: train, save the model, and predict the held-out videos.

A job holds no label of a held-out video, so none can shape its model.
"""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from raygest import storage
from raygest.config import Recipe
from raygest.data.blocks import PredictionBlocks
from raygest.data.dataset import gestures_of
from raygest.data.folds import Fold
from raygest.data.plan import IGNORED, LabelledClip
from raygest.data.store import Clip
from raygest.engine.checkpoints import Checkpoints
from raygest.engine.model import Model
from raygest.engine.predictor import Outputs, Predictor
from raygest.engine.tensorfile import read_tensors, write_tensors
from raygest.engine.train import Curve, Worker, train
from raygest.models.weights import new_network

FORMAT = 1
PREDICTION_COST = 0.27  # Of one frame, in training snippets. It only weighs the progress bar.


@dataclass(frozen=True, eq=False)
class FoldJob:
    name: str
    repeat: int
    recipe: Recipe
    gestures: list[str]
    train: list[LabelledClip]
    trained_on: list[str]
    test: dict[str, Clip]
    backbone: str | None  # A file of initial weights that every node can read.
    folder: str

    @classmethod
    def of(
        cls,
        fold: Fold,
        repeat: int,
        recipe: Recipe,
        clips: Mapping[str, Clip],
        backbone: str | None,
        folder: str,
    ) -> "FoldJob":
        """`clips` are keyed by the hash of their video."""
        gestures = gestures_of(fold.train)
        classes = {gesture: number for number, gesture in enumerate(gestures)}
        videos = []
        for recording in fold.train:
            clip = clips[recording.sha256]
            labels = recording.labels_at(clip.frames, clip.seconds)
            videos.append(LabelledClip(clip, np.array([classes.get(label, IGNORED) for label in labels], np.int16)))
        test = {recording.name: clips[recording.sha256] for recording in fold.test}
        return cls(
            fold.name,
            repeat,
            recipe,
            gestures,
            videos,
            [r.sha256 for r in fold.train],
            test,
            backbone,
            folder,
        )

    @property
    def seed(self) -> int:
        digest = hashlib.sha256(json.dumps([self.recipe.seed, self.name, self.repeat]).encode()).digest()
        return int.from_bytes(digest[:4])

    @property
    def work(self) -> float:
        """In training snippets."""
        frames = sum(len(clip.frames) for clip in self.test.values()) / self.recipe.store_stride
        return self.recipe.steps * self.recipe.batch_size + PREDICTION_COST * frames


@dataclass
class Status:
    folder: str
    hardware: str
    work: float = 0
    curves: dict[str, Curve] = field(default_factory=dict)
    finished: bool = False


def run_fold(job: FoldJob, worker: Worker, notify: Callable[[Status], None] = lambda status: None) -> None:
    """Leaves `model/`, `predictions.parquet` and, last of all, `fold.json` in the job's folder."""
    started, recipe, team = time.time(), job.recipe, worker.team
    status = Status(job.folder, str(worker.hardware))
    checkpoints = storage.join(job.folder, "checkpoints")

    def trained(steps: int, curve: Curve) -> None:
        status.work, status.curves["loss"] = steps * recipe.batch_size, curve
        notify(status)

    def predicted(frames: int) -> None:
        status.work += PREDICTION_COST * frames * team.size
        notify(status)

    torch.manual_seed(job.seed)
    network = new_network(recipe, len(job.gestures), read_tensors(job.backbone) if job.backbone else None)
    with Checkpoints(checkpoints) as saved:
        status.curves["loss"] = train(network, job.train, recipe, job.seed, saved, worker, trained)
    model = Model(recipe, job.gestures, network, job.trained_on)
    outputs = predict_clips(
        Predictor(network, recipe, worker.hardware), list(job.test.values()), recipe, worker, predicted
    )
    if not team.leads:
        return

    model.save(storage.join(job.folder, "model"))
    if job.test:
        tables = []
        for (name, clip), output in zip(job.test.items(), outputs, strict=True):
            table = model.labels(output, clip.frames[:: recipe.store_stride], clip.seconds[:: recipe.store_stride])
            tables.append(table.add_column(0, "video", pa.repeat(name, len(table))))
        storage.write_table(storage.join(job.folder, "predictions.parquet"), pa.concat_tables(tables))
        kept = {
            f"{n}/{k}": torch.from_numpy(a)
            for n, o in zip(job.test, outputs, strict=True)
            for k, a in o._asdict().items()
        }
        write_tensors(storage.join(job.folder, "outputs.safetensors"), kept)
    record = {
        "format": FORMAT,
        "hardware": status.hardware,
        "seconds": time.time() - started,
        "curves": status.curves,
    }
    storage.write_json(storage.join(job.folder, "fold.json"), record)
    storage.remove(checkpoints)
    status.work, status.finished = job.work, True
    notify(status)


def finished_fold(folder: str) -> dict[str, Any] | None:
    """The record of a fold, once all its files are written."""
    location = storage.join(folder, "fold.json")
    return storage.read_json(location, FORMAT) if storage.is_file(location) else None


def predict_clips(
    predictor: Predictor, clips: Sequence[Clip], recipe: Recipe, worker: Worker, report: Callable[[int], None]
) -> list[Outputs]:
    """The outputs for every clip. Workers take whole clips in turn, so each frame is predicted once."""
    team = worker.team
    blocks = worker.feed(PredictionBlocks(clips[team.rank :: team.size], recipe))
    frames: Iterator[tuple[int, np.ndarray]] = (
        row for block in blocks for row in zip(block["clip"], block["pixels"], strict=True)
    )
    mine = [predictor.whole((f for _, f in rows), report) for _, rows in itertools.groupby(frames, lambda row: row[0])]
    shares = team.gather(mine)
    return [shares[number % team.size][number // team.size] for number in range(len(clips))]

"""A frozen network's features, which are computed once for all folds and kept in the store."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
import torch

from raygest.config import Recipe
from raygest.data.sampling import Sample
from raygest.data.store import StoredVideo
from raygest.device.hardware import Hardware
from raygest.inference.familiarity import APPEARANCE
from raygest.inference.outputs import predict_samples
from raygest.inference.predictor import Predictor
from raygest.models.weights import new_network
from raygest.own_code import source_sha256
from raygest.storage.tensors import read_tensors


@dataclass(frozen=True)
class FrozenNetwork:
    """The store's `Encoder`. A row is a frame's features, then its appearance, in 16 bits."""

    recipe: Recipe
    weights: str
    """A file that is named by their hash."""
    threads: int = 1

    @cached_property
    def name(self) -> str:
        """A hash of all that decides its features, besides the pictures."""
        recipe = self.recipe
        own = [name for name in recipe.own_classes if name == recipe.network]
        identity = [
            recipe.network,
            PurePath(self.weights).stem,
            recipe.snippet_fps,
            recipe.precision,
            source_sha256(own),
        ]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    def encode(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Each sample of a video, with its row's bytes in place of its pixels."""
        video = predict_samples(samples, self._predictor)
        rows = np.concatenate([video.outputs.features, video.appearance], axis=1, dtype=np.float16)
        return map(Sample, video.frames.tolist(), video.seconds.tolist(), rows.view(np.uint8))

    @cached_property
    def _predictor(self) -> Predictor:
        torch.set_num_threads(self.threads)
        network = new_network(self.recipe, 1, read_tensors(self.weights))
        hardware = Hardware.best(precision=self.recipe.precision).uncompiled()
        return Predictor(network, self.recipe, hardware)


def stored_features(video: StoredVideo, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features and the appearance of some frames, as a `FrozenNetwork` stored them."""
    rows = np.stack(list(video.read(positions.tolist()))).view(np.float16)
    return rows[:, :-APPEARANCE], rows[:, -APPEARANCE:]

"""A trained model, and its folder: `weights.safetensors` beside the `model.json` that says how to use them."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from raygest import storage
from raygest.config import Recipe
from raygest.data.provenance import Provenance
from raygest.data.video import Frame, decode
from raygest.decoding import window as decoders
from raygest.decoding.modes import MODES, Labeller, thinning
from raygest.device import Hardware
from raygest.errors import InputError
from raygest.inference.outputs import Segment, VideoOutputs, read_frames
from raygest.inference.predictor import Outputs, Predictor
from raygest.inference.stream import Stream
from raygest.models.weights import new_network, shortcut_type
from raygest.storage.tensors import below, prefixed, read_tensors, write_tensors
from raygest.training.augmentation import DEVIATION, MEAN

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"


@dataclass(eq=False, repr=False)
class Model:
    recipe: Recipe
    gestures: list[str]
    network: nn.Module
    labeller: Labeller
    provenance: Provenance = field(default_factory=Provenance)
    _busy: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def predict(self, video: str | os.PathLike[str], mode: str = "window") -> list[Segment]:
        """The gestures in a video file, on disk or at s3://."""
        self.require_mode(mode)
        with storage.reading(storage.absolute(video)) as path:
            frames = decode(path, os.fspath(video), self.recipe.decoder)
            return self.segments(self.read_video(frames, [mode]), mode)

    def stream(self, fps: float | None = None, pixel_aspect: float | None = None) -> Stream:
        """For frames that arrive one at a time, at `fps`: by default the rate at which the model predicts.

        `pixel_aspect` is a pixel's width over its height, where that is not 1. A frame does not carry it.
        """
        predictor = Predictor(self.network, self.recipe, self.hardware, batch=1)
        return Stream(
            predictor,
            self.recipe,
            self.gestures,
            float(fps or self.recipe.fps),
            float(pixel_aspect or 1),
        )

    @property
    def modes(self) -> list[str]:
        """Those it was trained for, and those that need no training of their own."""
        return list(
            dict.fromkeys(["snippet", "window", "causal", "lag", "offline", *self.recipe.modes])
        )

    def require_mode(self, mode: str) -> None:
        if mode not in self.modes:
            raise InputError(f"the model has no mode {mode!r}; it has {', '.join(self.modes)}")

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware.best(precision=self.recipe.precision).for_predicting()

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.network, self.recipe, self.hardware)

    def read_video(self, frames: Iterator[Frame], modes: Sequence[str]) -> VideoOutputs:
        with self._busy:  # The predictor remembers the video's latest frames.
            needs_features = any(MODES[mode].temporal for mode in modes)
            return read_frames(frames, self._predictor, self.recipe, with_features=needs_features)

    def segments(self, reading: VideoOutputs, mode: str) -> list[Segment]:
        classes = self.labeller.classes(mode, reading.outputs, self.recipe).repeat(
            thinning(mode, self.recipe)
        )
        probabilities = decoders.window(reading.outputs.probabilities, self.recipe.snippet_stride)
        return reading.segments(classes[: len(probabilities)], probabilities, self.gestures)

    def save(self, folder: str) -> None:
        write_tensors(
            storage.join(folder, WEIGHTS),
            prefixed("network", self.network.state_dict()) | self.labeller.tensors(),
        )
        card = {
            "format": FORMAT,
            "gestures": self.gestures,
            "recipe": self.recipe.model_dump(),
            "normalisation": {"mean": MEAN, "deviation": DEVIATION},
            "lineage": {key: sorted(hashes) for key, hashes in vars(self.provenance).items()},
        }
        storage.write_json(storage.join(folder, CARD), card)

    @classmethod
    def read(cls, folder: str) -> "Model":
        card = read_card(folder)
        recipe = Recipe().updated(card["recipe"], storage.join(folder, CARD))
        tensors = read_tensors(storage.join(folder, WEIGHTS))
        weights = below("network", tensors)
        with torch.device("meta"):
            network = new_network(
                recipe.updated({"shortcut": shortcut_type(recipe, weights)}), len(card["gestures"])
            )
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError:
            raise InputError(
                f"{folder}: {WEIGHTS} is not the network that {CARD} describes"
            ) from None
        provenance = Provenance(
            **{key: frozenset(hashes) for key, hashes in card["lineage"].items()}
        )
        return cls(
            recipe, card["gestures"], network.eval(), Labeller.from_tensors(tensors), provenance
        )

    def labels(
        self, video: str, outputs: Outputs, frames: np.ndarray, seconds: np.ndarray
    ) -> pa.Table:
        """A row for each mode and each of the source frames that the outputs belong to."""
        tables = []
        for mode in self.recipe.modes:
            every = thinning(mode, self.recipe)
            predicted = pa.array(self.gestures).take(
                self.labeller.classes(mode, outputs, self.recipe)
            )
            names = {
                "video": pa.repeat(video, len(predicted)),
                "mode": pa.repeat(mode, len(predicted)),
            }
            table = pa.table(
                names
                | {"frame": frames[::every], "seconds": seconds[::every], "predicted": predicted}
            )
            tables.append(
                table.filter(np.diff(frames[::every], prepend=-1) > 0)
            )  # A slow source repeats frames.
        return pa.concat_tables(tables)


def read_card(folder: str) -> dict[str, Any]:
    location = storage.join(folder, CARD)
    if not storage.is_file(location):
        raise InputError(
            f"{folder}: no folder with a {CARD}; name a registered model as models:/NAME@champion"
        )
    return storage.read_json(location, FORMAT, ("gestures", "recipe", "lineage"))

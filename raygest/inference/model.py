"""A trained model, and its folder: `weights.safetensors` beside the `model.json` on its use."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.playback import Frame
from raygest.data.provenance import Provenance
from raygest.data.video import decode
from raygest.decoding.decoder import Labels, Outputs
from raygest.decoding.modes import Labeller, Route, modes_of, require_known
from raygest.decoding.sequence_models import SequenceModels
from raygest.device.hardware import Hardware
from raygest.errors import InputError
from raygest.inference.outputs import Segment, VideoOutputs, is_new_frame, predict_frames
from raygest.inference.predictor import Predictor
from raygest.inference.stream import Stream
from raygest.models.network import FrameNetwork
from raygest.models.networks import network_type
from raygest.storage.tensors import below, prefixed, read_tensors, snapshot, write_tensors

FORMAT = 2  # Format 1 lacks the recipe's later keys, and the provenance of users.
CARD = "model.json"
WEIGHTS = "weights.safetensors"
CONFIDENCE_MODE = "window"


@dataclass(eq=False, repr=False)
class Model:
    """A frame network with all that turns its outputs into gestures. `raygest.load` gives one."""

    recipe: Recipe
    gestures: list[str]
    network: FrameNetwork
    sequence_models: SequenceModels
    provenance: Provenance = field(default_factory=Provenance)
    _busy: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def predict(self, video: str | os.PathLike[str], mode: str | None = None) -> list[Segment]:
        """The gestures in a video file, on disk or at s3://."""
        mode = self.choose_mode(mode)
        with storage.reading(storage.absolute(video)) as path:
            frames = decode(path, os.fspath(video), self.recipe.decoder)
            return self.segments(self.predict_frames(frames, [mode]), mode)

    def stream(
        self, fps: float | None = None, pixel_aspect: float | None = None, mode: str | None = None
    ) -> Stream:
        """A stream, for frames that arrive one at a time. Its mode needs a bounded look-ahead.

        `fps` is their rate: by default the rate at which the model predicts. `pixel_aspect` is a
        pixel's width over its height: by default what the frames say, or else 1.
        """
        mode = self.choose_mode(mode)
        live_modes = [
            name
            for name in self.modes
            if Route.of(name, self.recipe).look_ahead_seconds is not None
        ]
        if mode not in live_modes:
            raise InputError(
                f"the mode {mode!r} needs the whole video, so cannot run live; "
                f"use one of {', '.join(live_modes)}"
            )
        return Stream(
            Predictor(self.network, self.recipe, self.hardware, batch=1),
            self.recipe,
            self.gestures,
            self.sequence_models,
            mode=mode,
            fps=float(fps or self.recipe.fps),
            pixel_aspect=float(pixel_aspect) if pixel_aspect else None,
        )

    @property
    def modes(self) -> list[str]:
        """The modes that it can predict in."""
        return modes_of(self.recipe)

    def choose_mode(self, mode: str | None) -> str:
        """The named mode, if the model has it, or the model's default."""
        mode = mode or self.recipe.default_mode
        if mode not in self.modes:
            raise InputError(f"the model has no mode {mode!r}; it has {', '.join(self.modes)}")
        return mode

    @cached_property
    def hardware(self) -> Hardware:
        """Where it predicts."""
        return Hardware.best(precision=self.recipe.precision).uncompiled()

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.network, self.recipe, self.hardware)

    def predict_frames(self, frames: Iterator[Frame], modes: Sequence[str]) -> VideoOutputs:
        """The frame network's outputs for a video, with all that the modes need."""
        needs_features = any(Route.of(mode, self.recipe).needs_features for mode in modes)
        with self._busy:  # The predictor remembers the video's latest frames.
            return predict_frames(
                frames, self._predictor, self.recipe, with_features=needs_features
            )

    def labels(self, outputs: Outputs, mode: str) -> Labels:
        """A mode's labels for a whole video."""
        return Labeller(Route.of(mode, self.recipe), self.sequence_models).whole(outputs)

    def segments(self, video: VideoOutputs, mode: str) -> list[Segment]:
        """A mode's segments of a whole video."""
        thinning = Route.of(mode, self.recipe).thinning
        classes = self.labels(video.outputs, mode).classes.repeat(thinning)
        probabilities = self.labels(video.outputs, CONFIDENCE_MODE).probabilities
        return video.segments(classes[: video.outputs.frames], probabilities, self.gestures)

    def predictions(
        self, video: str, outputs: Outputs, frames: np.ndarray, seconds: np.ndarray
    ) -> pa.Table:
        """A row for each of the recipe's modes and each source frame that has an output."""
        tables = []
        for mode in self.recipe.modes:
            classes = self.labels(outputs, mode).classes
            thinning = Route.of(mode, self.recipe).thinning
            columns = {
                "video": pa.repeat(video, len(classes)),
                "mode": pa.repeat(mode, len(classes)),
                "frame": frames[::thinning],
                "seconds": seconds[::thinning],
                "predicted": pa.array(self.gestures).take(classes),
            }
            tables.append(pa.table(columns).filter(is_new_frame(frames[::thinning])))
        return pa.concat_tables(tables)

    def save(self, folder: str) -> None:
        """Writes the model's two files."""
        tensors = prefixed("network", self.network.state_dict()) | self.sequence_models.tensors()
        write_tensors(storage.join(folder, WEIGHTS), snapshot(tensors))  # Layers may share them.
        card = {
            "format": FORMAT,
            "gestures": self.gestures,
            "recipe": self.recipe.model_dump(),
            "normalisation": asdict(self.network.normalisation),
            "lineage": {key: sorted(hashes) for key, hashes in vars(self.provenance).items()},
        }
        storage.write_json(storage.join(folder, CARD), card)

    @classmethod
    def read(cls, folder: str) -> "Model":
        """The model in a folder."""
        card = _read_card(folder)
        recipe = read_recipe(folder)
        require_known(recipe, storage.join(folder, CARD))
        gestures = card["gestures"]
        tensors = read_tensors(storage.join(folder, WEIGHTS))
        try:
            weights = below("network", tensors)
            network = network_type(recipe).restored(weights, recipe, len(gestures))
        except RuntimeError:
            raise InputError(
                f"{folder}: {WEIGHTS} is not the network that {CARD} describes"
            ) from None
        hashes = {key: frozenset(listed) for key, listed in card["lineage"].items()}
        sequence_models = SequenceModels.from_tensors(tensors)
        return cls(recipe, gestures, network, sequence_models, Provenance(**hashes))


def read_recipe(folder: str) -> Recipe:
    """The recipe of the model in a folder."""
    return Recipe.from_stored(_read_card(folder)["recipe"], storage.join(folder, CARD))


def _read_card(folder: str) -> dict[str, Any]:
    location = storage.join(folder, CARD)
    if not storage.is_file(location):
        raise InputError(
            f"{folder}: no folder with a {CARD}; name a registered model as models:/NAME@champion"
        )
    return storage.read_json(location, FORMAT, ("gestures", "recipe", "lineage"))

"""A trained model: from a video or a feature file to gestures."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.feature_tables import read_numbers
from raygest.data.features import FeatureFile, FeatureUse, beside_video, without_video
from raygest.data.playback import Frame
from raygest.data.provenance import Provenance
from raygest.data.timeline import Timeline
from raygest.data.video import MAX_SECONDS, decode
from raygest.decoding.decoder import Labels, Outputs
from raygest.decoding.modes import Labeller, Route, modes_of
from raygest.decoding.sequence_models import SequenceModels
from raygest.device.hardware import Hardware
from raygest.errors import InputError
from raygest.inference.confidence import Confidence
from raygest.inference.outputs import (
    FrameOutputs,
    Segment,
    VideoOutputs,
    is_new_frame,
    predict_frames,
)
from raygest.inference.predictor import Predictor
from raygest.inference.stream import Stream
from raygest.models.network import FrameNetwork
from raygest.text import clock

# Without calibration, this mode's probabilities are nearer the truth than the HMM's.
UNCALIBRATED_MODE = "window"

Location = str | os.PathLike[str]


class TrainingFiles(NamedTuple):
    """What the feature files that a model trained on were like."""

    channels: int
    fps: float
    headings: Sequence[str] = ()


@dataclass(eq=False, repr=False)
class Model:
    """A frame network with all that turns its outputs into gestures. `raygest.load` gives one."""

    recipe: Recipe
    gestures: list[str]
    network: FrameNetwork
    sequence_models: SequenceModels
    provenance: Provenance = field(default_factory=Provenance)
    confidence: Confidence = field(default_factory=Confidence)
    training_files: TrainingFiles | None = None
    _busy: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def predict(
        self, video: Location, mode: str | None = None, *, features: Location | None = None
    ) -> list[Segment]:
        """The gestures in a video file, on disk or at s3://.

        A model that joins a feature file to the video needs `features`. One that has no frame
        network takes that file in place of the video.
        """
        mode = self.choose_mode(mode)
        return self.segments(*self.read_video(video, [mode], features), mode)

    def outputs(
        self, video: Location, mode: str | None = None, *, features: Location | None = None
    ) -> FrameOutputs:
        """The time, label, probabilities and features of each frame that it answers for."""
        mode = self.choose_mode(mode)
        outputs, _ = self.read_video(video, None, features)
        return self.answers(outputs, mode)

    def stream(
        self, fps: float | None = None, pixel_aspect: float | None = None, mode: str | None = None
    ) -> Stream:
        """A stream, for frames that arrive one at a time. Its mode needs a bounded look-ahead.

        `fps` is their rate: by default the rate at which the model predicts. `pixel_aspect` is a
        pixel's width over its height: by default what the frames say, or else 1.
        """
        mode = self.choose_mode(mode)
        if self.recipe.reads_feature_files:
            raise InputError("the model needs a feature file for each video, so cannot run live")
        live_modes = [
            name
            for name in self.modes
            if Route.of(name, self.recipe).look_ahead_seconds is not None
        ]
        if mode not in live_modes:
            raise InputError(
                f"the mode {mode!r} needs the whole video, so cannot run live; "
                + (f"use one of {', '.join(live_modes)}" if live_modes else "nor can any other")
            )
        return Stream(
            Predictor(self.network, self.recipe, self.hardware, batch=1),
            self.recipe,
            self.gestures,
            self.sequence_models,
            self.confidence,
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

    @property
    def feature_use(self) -> FeatureUse:
        """The feature files that it needs."""
        if self.training_files is None:
            return FeatureUse()
        channels, fps, headings = self.training_files
        use = FeatureUse.of(self.recipe)
        return replace(use, usual_fps=fps, channels=channels, headings=tuple(headings))

    def read_video(
        self,
        video: Location,
        modes: Sequence[str] | None,
        features: Location | None = None,
        *,
        max_seconds: float = MAX_SECONDS,
    ) -> tuple[VideoOutputs, Timeline]:
        """What some modes, or with None any, need of a file. The arguments are as in `predict`."""
        use = self.feature_use
        if not isinstance(video, str | os.PathLike):
            raise InputError(f"expected the path of a file, not {type(video).__name__}")
        name = os.fspath(video)
        if not self.recipe.reads_video:
            location = storage.absolute(features or video)
            numbers = read_numbers(location)
            file = without_video(location, numbers, numbers.fps or use.usual_fps or 0, use)
            if file.end_seconds > max_seconds:
                raise InputError(f"{name}: longer than the limit of {clock(max_seconds)[:-4]}")
            return self.read_features(file)
        if bool(features) != self.recipe.reads_feature_files:
            need = "takes no" if features else "also needs the video's"
            raise InputError(f"{name}: the model {need} feature file (--features, or features=)")
        with storage.reading(storage.absolute(video)) as path:
            frames = decode(path, name, self.recipe.decoder, max_seconds=max_seconds)
            outputs, timeline = self.predict_frames(frames, modes)
        if features:
            location = storage.absolute(features)
            file = beside_video(location, name, timeline, use.rates(), use)
            outputs = joined_with(outputs, file)
        return outputs, timeline

    def read_features(self, file: FeatureFile) -> tuple[VideoOutputs, Timeline]:
        """A feature file, in the place of a frame network's outputs."""
        frames, seconds = file.sampled(self.recipe.fps)
        values = file.at(seconds)
        outputs = VideoOutputs(Outputs.of_features(values), frames, seconds, appearance=values)
        return outputs, file.timeline

    def predict_frames(
        self, frames: Iterator[Frame], modes: Sequence[str] | None
    ) -> tuple[VideoOutputs, Timeline]:
        """The frame network's outputs for a video, with all that the modes need."""
        routes = [Route.of(mode, self.recipe) for mode in modes or ()]
        needs_features = modes is None or any(route.needs_features for route in routes)
        with self._busy:  # The predictor remembers the video's latest frames.
            return predict_frames(
                frames, self._predictor, self.recipe, with_features=needs_features
            )

    def labels(self, outputs: Outputs, mode: str) -> Labels:
        """A mode's labels for a whole video, with the decoder's own probabilities."""
        return Labeller(Route.of(mode, self.recipe), self.sequence_models).whole(outputs)

    def answers(self, video: VideoOutputs, mode: str) -> FrameOutputs:
        """A mode's answer for each source frame that has an output."""
        classes, probabilities = self.labels(video.outputs, mode)
        rows = np.arange(0, video.outputs.frames, Route.of(mode, self.recipe).thinning)
        is_new = is_new_frame(video.frames[rows])
        rows = rows[is_new]
        unfamiliar = self.confidence.unfamiliar(video.appearance[rows])
        return FrameOutputs(
            gestures=self.gestures,
            seconds=video.seconds[rows],
            frames=video.frames[rows],
            classes=classes[is_new],
            probabilities=self.confidence.calibrated(probabilities[is_new], mode),
            features=video.outputs.features[rows].astype(np.float32, copy=False),
            unfamiliar=unfamiliar,
        )

    def segments(self, video: VideoOutputs, timeline: Timeline, mode: str) -> list[Segment]:
        """A mode's segments of a whole video."""
        answers = self.answers(video, mode)
        if mode != UNCALIBRATED_MODE and mode not in self.confidence.temperatures:
            other = self.answers(video, UNCALIBRATED_MODE)
            rows = np.searchsorted(other.frames, answers.frames)
            answers = replace(answers, probabilities=other.probabilities[rows])
        return answers.segments(timeline)

    def predictions(self, name: str, video: VideoOutputs, modes: Sequence[str]) -> pa.Table:
        """A row for each of the modes and each source frame that has an output."""
        tables = []
        for mode in modes:
            answers = self.answers(video, mode)
            rows = len(answers.classes)
            probabilities = answers.probabilities.astype(np.float32, copy=False)
            columns = {
                "video": pa.repeat(name, rows),
                "mode": pa.repeat(mode, rows),
                "frame": answers.frames,
                "seconds": answers.seconds,
                "predicted": pa.array(self.gestures).take(answers.classes),
                "unfamiliar": answers.unfamiliar,
                "confidence": answers.confidence.astype(np.float32),
                "probabilities": pa.FixedSizeListArray.from_arrays(
                    probabilities.ravel(), len(self.gestures)
                ),
            }
            tables.append(pa.table(columns))
        return pa.concat_tables(tables)


def joined_with(video: VideoOutputs, file: FeatureFile) -> VideoOutputs:
    """A frame network's outputs, with a feature file's channels after its own."""
    return video._replace(outputs=video.outputs.with_more_features(file.at(video.seconds)))

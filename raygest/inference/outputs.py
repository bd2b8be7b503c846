"""A whole video file through a frame network, and what a model makes of that."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.data.framing import centre, framing_for
from raygest.data.playback import Frame
from raygest.data.sampling import Sample, Sampler
from raygest.data.timeline import Timeline
from raygest.decoding.decoder import Outputs
from raygest.inference.confidence import confidence_in
from raygest.inference.familiarity import appearance, thumbnail
from raygest.inference.predictor import Predictor
from raygest.metrics.scores import runs

THUMBNAILS_AT_ONCE = 64


@dataclass(frozen=True)
class Segment:
    """A predicted gesture. Ends are exclusive, and frames count source frames from 0."""

    label: str
    start_seconds: float
    end_seconds: float
    confidence: float
    start_frame: int
    end_frame: int
    unfamiliar: bool = False
    """Whether most of it is unlike anything that the model trained on."""


class VideoOutputs(NamedTuple):
    """The frame network's outputs for a video, with the source frame and the time of each row."""

    outputs: Outputs
    frames: np.ndarray
    seconds: np.ndarray
    appearance: np.ndarray
    """What `Familiarity` judges each row by."""


@dataclass(frozen=True, eq=False)
class FrameOutputs:
    """What a model says of a video in one mode, with a row for each frame that it answers for."""

    gestures: list[str]
    seconds: np.ndarray
    frames: np.ndarray
    """Source frames, from 0."""
    classes: np.ndarray
    """Indices into the gestures. A decoder may hold a label that is not the likeliest."""
    probabilities: np.ndarray
    """[rows, gestures]"""
    features: np.ndarray
    """[rows, channels], as the temporal model gets them."""
    unfamiliar: np.ndarray
    """Whether each frame is unlike anything that the model trained on."""

    @property
    def labels(self) -> np.ndarray:
        """The gesture of each row."""
        return np.array(self.gestures)[self.classes]

    @property
    def confidence(self) -> np.ndarray:
        """The chance that each row's gesture is right."""
        return confidence_in(self.classes, self.probabilities, self.unfamiliar)

    def segments(self, timeline: Timeline) -> list[Segment]:
        """The runs of equal labels. A segment's confidence is the mean over its rows."""
        frames = [*self.frames.tolist(), timeline.frames]
        seconds = np.append(self.seconds, timeline.end_seconds).round(6).tolist()
        confidence = self.confidence
        return [
            Segment(
                label=self.gestures[self.classes[start]],
                start_seconds=seconds[start],
                end_seconds=seconds[end],
                confidence=round(float(confidence[start:end].mean()), 4),
                start_frame=frames[start],
                end_frame=frames[end],
                unfamiliar=bool(self.unfamiliar[start:end].mean() > 0.5),
            )
            for start, end in zip(*runs(self.classes), strict=True)
        ]


def is_new_frame(frames: np.ndarray) -> np.ndarray:
    """Which rows are a source frame's first. A slow source gives a frame several rows."""
    return np.diff(frames, prepend=-1) > 0


def predict_frames(
    source: Iterator[Frame], predictor: Predictor, recipe: Recipe, *, with_features: bool
) -> tuple[VideoOutputs, Timeline]:
    """The outputs for a video's frames, and the times of all of them."""
    shown = array("d")
    nominal_seconds = 1 / recipe.fps

    def timed() -> Iterator[Frame]:
        nonlocal nominal_seconds
        for frame in source:
            shown.append(frame.seconds)
            nominal_seconds = frame.nominal_seconds or nominal_seconds
            yield frame

    samples = Sampler(recipe.fps, framing_for(recipe)).over(timed())
    video = predict_samples(samples, predictor, with_features=with_features)
    return video, Timeline(np.array(shown), fps=1 / nominal_seconds)


def predict_samples(
    samples: Iterator[Sample], predictor: Predictor, *, with_features: bool = True
) -> VideoOutputs:
    """The outputs for a video's samples. It holds a batch of pictures at a time."""
    frames = []
    seconds = []
    thumbnails: list[np.ndarray] = []
    looks = []

    def pictures() -> Iterator[np.ndarray]:
        for sample in samples:
            if len(thumbnails) == THUMBNAILS_AT_ONCE:
                looks.append(appearance(np.stack(thumbnails)))
                thumbnails.clear()
            picture = centre(sample.pixels, predictor.size)
            frames.append(sample.number)
            seconds.append(sample.seconds)
            thumbnails.append(thumbnail(picture))
            yield picture

    outputs = predictor.whole(pictures(), with_features=with_features)
    looks.append(appearance(np.stack(thumbnails)))
    return VideoOutputs(outputs, np.array(frames), np.array(seconds), np.concatenate(looks))

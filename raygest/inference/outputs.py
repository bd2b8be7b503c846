"""A whole video file through a network, and the gestures in it as segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.data.video import Frame, Sampler, centre
from raygest.inference.predictor import Outputs, Predictor
from raygest.metrics.scores import runs


@dataclass(frozen=True)
class Segment:
    """Ends are exclusive, and frames count source frames from 0."""

    label: str
    start_seconds: float
    end_seconds: float
    confidence: float
    start_frame: int
    end_frame: int


class VideoOutputs(NamedTuple):
    """The network's outputs for a video, with the source frame and the time of each."""

    outputs: Outputs
    frames: np.ndarray
    seconds: np.ndarray
    end_frame: int
    end_seconds: float

    def segments(
        self, classes: np.ndarray, probabilities: np.ndarray, gestures: list[str]
    ) -> list[Segment]:
        """From a class for each output. A segment's confidence is the mean probability of its class."""
        once = np.diff(self.frames, prepend=-1) > 0
        classes, probabilities = classes[once], probabilities[once]
        frames = [*self.frames[once].tolist(), self.end_frame]
        seconds = np.r_[self.seconds[once], self.end_seconds].round(6).tolist()
        return [
            Segment(
                gestures[classes[start]],
                seconds[start],
                seconds[end],
                round(float(probabilities[start:end, classes[start]].mean()), 4),
                frames[start],
                frames[end],
            )
            for start, end in zip(*runs(classes), strict=True)
        ]


def read_frames(
    source: Iterator[Frame], predictor: Predictor, recipe: Recipe, *, with_features: bool
) -> VideoOutputs:
    """Holds a batch of pictures at a time, however long the video is."""
    sampler, frames, seconds = Sampler(recipe.fps, recipe.stored_side), [], []

    def crops() -> Iterator[np.ndarray]:
        for sample in sampler.over(source):
            frames.append(sample.number)
            seconds.append(sample.seconds)
            yield centre(sample.pixels, recipe.size)

    outputs = predictor.whole(crops(), with_features=with_features)
    return VideoOutputs(
        outputs, np.array(frames), np.array(seconds), sampler.frames, sampler.end_seconds
    )

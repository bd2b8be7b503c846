"""A whole video file through a frame network, and the gestures in it as segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.data.framing import centre, framing_for
from raygest.data.playback import Frame
from raygest.data.sampling import Sampler
from raygest.decoding.decoder import Outputs
from raygest.inference.predictor import Predictor
from raygest.metrics.scores import runs


@dataclass(frozen=True)
class Segment:
    """A predicted gesture. Ends are exclusive, and frames count source frames from 0."""

    label: str
    start_seconds: float
    end_seconds: float
    confidence: float
    start_frame: int
    end_frame: int


class VideoOutputs(NamedTuple):
    """The frame network's outputs for a video, with the source frame and the time of each row."""

    outputs: Outputs
    frames: np.ndarray
    seconds: np.ndarray
    end_frame: int
    end_seconds: float

    def segments(
        self, classes: np.ndarray, probabilities: np.ndarray, gestures: list[str]
    ) -> list[Segment]:
        """The runs of equal classes. A segment's confidence is its class's mean probability."""
        is_new = is_new_frame(self.frames)
        classes = classes[is_new]
        probabilities = probabilities[is_new]
        frames = [*self.frames[is_new].tolist(), self.end_frame]
        seconds = np.append(self.seconds[is_new], self.end_seconds).round(6).tolist()
        return [
            Segment(
                label=gestures[classes[start]],
                start_seconds=seconds[start],
                end_seconds=seconds[end],
                confidence=round(float(probabilities[start:end, classes[start]].mean()), 4),
                start_frame=frames[start],
                end_frame=frames[end],
            )
            for start, end in zip(*runs(classes), strict=True)
        ]


def is_new_frame(frames: np.ndarray) -> np.ndarray:
    """Which rows are a source frame's first. A slow source gives a frame several rows."""
    return np.diff(frames, prepend=-1) > 0


def predict_frames(
    source: Iterator[Frame], predictor: Predictor, recipe: Recipe, *, with_features: bool
) -> VideoOutputs:
    """The outputs for a video's frames. It holds a batch of pictures at a time."""
    sampler = Sampler(recipe.fps, framing_for(recipe))
    frames = []
    seconds = []

    def pictures() -> Iterator[np.ndarray]:
        for sample in sampler.over(source):
            frames.append(sample.number)
            seconds.append(sample.seconds)
            yield centre(sample.pixels, recipe.size)

    outputs = predictor.whole(pictures(), with_features=with_features)
    return VideoOutputs(
        outputs,
        frames=np.array(frames),
        seconds=np.array(seconds),
        end_frame=sampler.frames,
        end_seconds=sampler.end_seconds,
    )

"""Picks frames at a steady rate from a source of any rate."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from raygest.data.playback import Frame

SLACK_SECONDS = 0.002  # Containers round times to milliseconds.


class Sample(NamedTuple):
    """The source frame that is on display at one tick of a steady clock, upright and scaled."""

    number: int
    seconds: float
    pixels: np.ndarray


class Sampler:
    """Makes a picture of the frame on display at each tick. The first frame gets the first."""

    def __init__(self, fps: float, make_picture: Callable[[Frame], np.ndarray]) -> None:
        self._fps = fps
        self._make_picture = make_picture
        self._ticks = 0
        self._start_seconds = 0.0
        self._shown: Frame | None = None
        self._shown_seconds = 0.0

    @property
    def frames(self) -> int:
        """How many source frames it has seen."""
        return self._shown.number + 1 if self._shown else 0

    @property
    def _end_seconds(self) -> float:
        """When the last frame ends. It is taken to last as long as the one before."""
        if self._shown is None:
            return 0
        duration = self._shown_seconds or self._shown.nominal_seconds or 1 / self._fps
        return self._shown.seconds + duration

    def push(self, frame: Frame) -> Iterator[Sample]:
        """The samples that are settled once this frame is known."""
        if self._shown is None:
            self._start_seconds = frame.seconds
        else:
            yield from self._until(frame.seconds - SLACK_SECONDS, self._shown)
            self._shown_seconds = frame.seconds - self._shown.seconds
        self._shown = frame
        yield from self._until(frame.seconds + SLACK_SECONDS, frame)

    def finish(self) -> Iterator[Sample]:
        """The samples during the last frame."""
        if self._shown is not None:
            yield from self._until(self._end_seconds - SLACK_SECONDS, self._shown)

    def over(self, frames: Iterator[Frame]) -> Iterator[Sample]:
        """The samples of a whole video."""
        for frame in frames:
            yield from self.push(frame)
        yield from self.finish()

    def _until(self, seconds: float, frame: Frame) -> Iterator[Sample]:
        sample = None
        while self._start_seconds + self._ticks / self._fps <= seconds:
            self._ticks += 1
            if sample is None:
                sample = Sample(frame.number, frame.seconds, self._make_picture(frame))
            yield sample

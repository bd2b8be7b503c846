"""Predictions while a video is still arriving, in constant memory."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from raygest.config import Recipe
from raygest.data.video import Frame, Sample, Sampler, centre, require_picture
from raygest.decoding import window as decoders
from raygest.device import WARM_UP_CALLS
from raygest.errors import InputError
from raygest.inference.predictor import Predictor


class Estimate(NamedTuple):
    """The gesture in the frame that was shown at `seconds`."""

    seconds: float
    label: str
    confidence: float
    probabilities: np.ndarray  # In the order of the model's gestures.


class Update(NamedTuple):
    current: Estimate | None  # The newest estimate, as in the mode `snippet`.
    settled: (
        Estimate | None
    )  # The newest one that later frames cannot change, as in the mode `window`.
    newly_settled: list[Estimate]  # Over all updates, every estimate once.


class Stream:
    """Takes the frames of one video, which come at `fps` unless each is given its time."""

    def __init__(
        self, predictor: Predictor, recipe: Recipe, gestures: list[str], fps: float, aspect: float
    ) -> None:
        self._predictor, self._recipe, self._gestures = predictor, recipe, gestures
        self._fps, self._aspect = fps, aspect
        self._sampler = Sampler(recipe.fps, recipe.stored_side)
        self._reach = decoders.window_reach(len(recipe.labelled_offsets), recipe.snippet_stride)
        self._frames, self._seconds, self._origin = 0, -np.inf, 0.0
        self._last: Sample | None = None
        self._steps = 0
        self._times: deque[float] = deque()  # Of the samples that are not settled.
        self._rows: deque[np.ndarray] = deque()  # The network's output for the first of those.
        self._update = Update(None, None, [])

    def warm_up(self) -> None:
        """Before the first frame, pays for the first calls, which are slow."""
        for _ in range(WARM_UP_CALLS + 1):
            self._predictor.advance(
                torch.zeros(1, self._recipe.size, self._recipe.size, 3, dtype=torch.uint8),
                restart=True,
            )

    def push(self, picture: Any, seconds: float | None = None) -> Update:
        """`picture` is an RGB array, uint8 [height, width, 3], or an `av.VideoFrame`."""
        require_picture(picture)
        if self._seconds == np.inf:
            raise InputError("the stream is finished; make another with model.stream()")
        seconds = self._frames / self._fps if seconds is None else seconds
        if not self._seconds < seconds < np.inf:
            raise InputError(
                f"frames must come in order, but {seconds} s follows {self._seconds} s"
            )
        self._origin = self._origin if self._frames else seconds
        owned = (
            picture.copy() if isinstance(picture, np.ndarray) else picture
        )  # Cameras reuse their buffer.
        samples = self._sampler.push(
            Frame(self._frames, seconds - self._origin, owned, self._aspect)
        )
        self._frames, self._seconds = self._frames + 1, seconds
        return self.take(samples)

    def take(self, samples: Iterable[Sample]) -> Update:
        """Takes frames that are already sampled and scaled as the recipe says."""
        settled = []
        for sample in samples:
            self._times.append(self._origin + sample.seconds)
            self._advance(sample)
            if len(self._rows) > self._reach:
                settled.append(self._settle())
        return self._updated(settled)

    def finish(self) -> Update:
        """Settles the last frames. The stream then takes no more."""
        settled = self.take(self._sampler.finish()).newly_settled
        while self._last is not None and len(self._rows) < len(self._times):
            self._advance(self._last)
        self._seconds = np.inf
        return self._updated(settled + [self._settle() for _ in range(len(self._rows))])

    def _advance(self, sample: Sample) -> None:
        pixels = torch.from_numpy(centre(sample.pixels, self._recipe.size)[None].copy())
        probabilities = self._predictor.advance(pixels, restart=self._last is None).probabilities
        self._last, self._steps = sample, self._steps + 1
        if self._steps > self._recipe.frames_ahead:
            current = self._estimate(
                self._times[len(self._rows)], decoders.snippet(probabilities)[0]
            )
            self._update = self._update._replace(current=current)
            self._rows.append(probabilities[0])

    def _settle(self) -> Estimate:
        probabilities = decoders.window(np.stack(self._rows), self._recipe.snippet_stride)[0]
        self._rows.popleft()
        return self._estimate(self._times.popleft(), probabilities)

    def _estimate(self, seconds: float, probabilities: np.ndarray) -> Estimate:
        return Estimate(
            seconds,
            self._gestures[probabilities.argmax()],
            float(probabilities.max()),
            probabilities,
        )

    def _updated(self, settled: list[Estimate]) -> Update:
        self._update = Update(
            self._update.current, settled[-1] if settled else self._update.settled, settled
        )
        return self._update

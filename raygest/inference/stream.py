"""Predictions while a video is still arriving, in constant memory."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.data.framing import centre, framing_for, pixel_aspect_of, require_picture
from raygest.data.playback import Frame
from raygest.data.sampling import Sample, Sampler
from raygest.decoding.decoder import Labels, Outputs
from raygest.decoding.modes import Labeller, Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.device.graphs import WARM_UP_CALLS
from raygest.errors import InputError
from raygest.inference.confidence import Confidence, confidence_in
from raygest.inference.familiarity import appearance, thumbnail
from raygest.inference.predictor import Predictor


class Estimate(NamedTuple):
    """The gesture in the frame that was shown at `seconds`."""

    seconds: float
    label: str
    confidence: float
    probabilities: np.ndarray
    """In the order of the model's gestures."""
    unfamiliar: bool = False
    """Whether the frame is unlike anything that the model trained on."""


class Update(NamedTuple):
    """What a stream knows after a frame."""

    current: Estimate | None
    """The newest estimate, as in the mode `snippet`."""
    settled: Estimate | None
    """The newest one in the stream's mode. Later frames cannot change it."""
    newly_settled: list[Estimate]
    """Over all updates, every settled estimate once."""


class Stream:
    """Takes the frames of one video, which come at `fps` unless each is given its time."""

    def __init__(
        self,
        predictor: Predictor,
        recipe: Recipe,
        gestures: list[str],
        learnt: SequenceModels,
        confidence: Confidence,
        *,
        mode: str,
        fps: float,
        pixel_aspect: float | None,
    ) -> None:
        self._predictor = predictor
        self._recipe = recipe
        self._fps = fps
        self._pixel_aspect = pixel_aspect
        self._sampler = Sampler(recipe.fps, framing_for(recipe))
        self._confidence = confidence
        self._current, self._settled = (
            _Estimator(Labeller(Route.of(name, recipe), learnt), gestures, name, confidence)
            for name in ("snippet", mode)
        )
        self._latest_seconds = -math.inf
        self._latest_sample: Sample | None = None
        self._rows_before_start = predictor.frames_ahead
        self._is_finished = False

    @property
    def span(self) -> int:
        """How many samples in a row an answer of the frame network depends on."""
        return self._predictor.frames_behind + 1 + self._predictor.frames_ahead

    def warm_up(self) -> None:
        """Before the first frame, pays for the first calls, which are slow."""
        black = torch.zeros(1, self._recipe.size, self._recipe.size, 3, dtype=torch.uint8)
        for _ in range(WARM_UP_CALLS + 1):
            self._predictor.advance(black)

    def push(self, picture: Any, seconds: float | None = None) -> Update:
        """Takes the next frame: an RGB array, uint8 [height, width, 3], or an `av.VideoFrame`."""
        require_picture(picture)
        if self._is_finished:
            raise InputError("the stream is finished; make another with model.stream()")
        number = self._sampler.frames
        if seconds is None:
            seconds = number / self._fps
        if not (math.isfinite(seconds) and seconds > self._latest_seconds):
            raise InputError(
                f"frames must come in order, but {seconds} s follows {self._latest_seconds} s"
            )
        self._latest_seconds = seconds
        if self._pixel_aspect is None:
            self._pixel_aspect = pixel_aspect_of(picture)
        if isinstance(picture, np.ndarray):
            picture = picture.copy()  # Cameras reuse their buffer.
        frame = Frame(number, seconds, picture, self._pixel_aspect)
        return self.take(self._sampler.push(frame))

    def take(self, samples: Iterable[Sample]) -> Update:
        """Takes frames that are already sampled and framed as the recipe says."""
        settled = []
        for sample in samples:
            settled += self.catch_up([sample]).newly_settled
        return self._update(settled)

    def catch_up(self, samples: Sequence[Sample]) -> Update:
        """Takes several samples at the cost of little more than one.

        The network answers for the newest alone, and that answer stands for the others too. It
        still sees them all, so motion keeps its pace, and so does the decoder's clock.
        """
        pixels = self._pixels(samples[-self.span :])
        looks = appearance(thumbnail(pixels[-1].numpy())[None])
        is_unfamiliar = bool(self._confidence.unfamiliar(looks)[0])
        for sample in samples:
            self._current.expect(sample.seconds, is_unfamiliar)
            self._settled.expect(sample.seconds, is_unfamiliar)
        if self._latest_sample is None:
            self._predictor.restart(pixels[0])
        self._latest_sample = samples[-1]
        if len(pixels) > 1:
            self._predictor.skip(pixels[:-1])
        newest = self._predictor.advance(pixels[-1:])
        outputs = _spread_back(newest, len(samples), self._recipe.snippet_stride)
        return self._update(self._label(outputs))

    def finish(self) -> Update:
        """Settles the last frames. The stream then takes no more."""
        if self._is_finished:
            return self._update([])
        self._is_finished = True
        settled = self.take(self._sampler.finish()).newly_settled
        if self._latest_sample is None:
            return self._update([])
        last_picture = self._pixels([self._latest_sample])
        for _ in range(self._predictor.frames_ahead):
            settled += self._label(self._predictor.advance(last_picture))
        return self._update(settled + self._settled.finish())

    def _pixels(self, samples: Sequence[Sample]) -> Tensor:
        pictures = [centre(sample.pixels, self._recipe.size) for sample in samples]
        return torch.from_numpy(np.stack(pictures))

    def _label(self, outputs: Outputs) -> list[Estimate]:
        """Decodes the outputs. A network that looks ahead first answers for no frame at all."""
        unwanted = min(self._rows_before_start, outputs.frames)
        self._rows_before_start -= unwanted
        if unwanted == outputs.frames:
            return []
        outputs = outputs.rows(slice(unwanted, None))
        self._current.push(outputs)
        return self._settled.push(outputs)

    def _update(self, newly_settled: list[Estimate]) -> Update:
        return Update(self._current.newest, self._settled.newest, newly_settled)


class _Estimator:
    """Gives a labeller's labels their times, their names and their confidence."""

    def __init__(
        self, labeller: Labeller, gestures: list[str], mode: str, confidence: Confidence
    ) -> None:
        self.newest: Estimate | None = None
        self._labeller = labeller
        self._gestures = gestures
        self._samples = 0
        self._mode = mode
        self._confidence = confidence
        self._unlabelled: deque[tuple[float, bool]] = deque()

    def expect(self, seconds: float, is_unfamiliar: bool) -> None:
        if self._samples % self._labeller.thinning == 0:
            self._unlabelled.append((seconds, is_unfamiliar))
        self._samples += 1

    def push(self, outputs: Outputs) -> list[Estimate]:
        return self._estimates(self._labeller.push(outputs))

    def finish(self) -> list[Estimate]:
        return self._estimates(self._labeller.finish())

    def _estimates(self, labels: Labels) -> list[Estimate]:
        expected = [self._unlabelled.popleft() for _ in labels.classes]
        unfamiliar = np.array([is_unfamiliar for _, is_unfamiliar in expected], bool)
        probabilities = self._confidence.calibrated(labels.probabilities, self._mode)
        confidence = confidence_in(labels.classes, probabilities, unfamiliar)
        estimates = []
        for row, (seconds, is_unfamiliar) in enumerate(expected):
            self.newest = Estimate(
                seconds=seconds,
                label=self._gestures[labels.classes[row]],
                confidence=float(confidence[row]),
                probabilities=probabilities[row],
                unfamiliar=is_unfamiliar,
            )
            estimates.append(self.newest)
        return estimates


def _spread_back(newest: Outputs, rows: int, stride: int) -> Outputs:
    """So many rows that end with the newest. Each column stays with the frame it describes."""
    columns = np.arange(newest.probabilities.shape[2])
    ages = np.arange(rows)[::-1]
    sources = np.maximum(columns - ages[:, None] // stride, 0)
    probabilities = newest.probabilities[0][:, sources].transpose(1, 0, 2)
    return Outputs(probabilities, newest.features.repeat(rows, axis=0))

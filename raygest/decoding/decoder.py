"""The interface of a decoder, which turns a network's outputs into labels as they arrive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.decoding.sequence_models import SequenceModels

ROWS_IN_A_PART = 2048


class Outputs(NamedTuple):
    """What a network says of consecutive frames, with a row for each."""

    probabilities: np.ndarray
    """[frames, gestures, columns]. The last column is the row's frame, the others earlier ones."""
    features: np.ndarray
    """[frames, channels]"""

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        """The rows of all the parts, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_features(cls, features: np.ndarray) -> "Outputs":
        """Features that no classifier has scored yet."""
        return cls(np.empty((len(features), 0, 1), np.float32), features)

    def with_more_features(self, more: np.ndarray) -> "Outputs":
        """The same rows, with further channels after their own."""
        return self._replace(features=np.concatenate([self.features, more], axis=1))

    @property
    def frames(self) -> int:
        """The number of rows."""
        return len(self.probabilities)

    def rows(self, which: slice) -> "Outputs":
        """Some of the rows."""
        return Outputs(self.probabilities[which], self.features[which])

    def parts(self) -> Iterator["Outputs"]:
        """The rows in parts, so that work on a long video needs little memory."""
        for first in range(0, self.frames, ROWS_IN_A_PART):
            yield self.rows(slice(first, first + ROWS_IN_A_PART))


class Labels(NamedTuple):
    """A decoder's final word on consecutive frames."""

    classes: np.ndarray
    """[frames] indices into the model's gestures."""
    probabilities: np.ndarray
    """[frames, gestures]"""

    @classmethod
    def likeliest(cls, probabilities: np.ndarray) -> "Labels":
        """The likeliest gesture of each frame."""
        return cls(probabilities.argmax(1), probabilities)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """The labels of all the parts, in order. If only one has any, it is not copied."""
        filled = [part for part in parts if len(part.classes)]
        if len(filled) == 1:
            return filled[0]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Timing:
    """How the rows and the columns of a decoder's input lie in time."""

    fps: float
    """Rows in a second."""
    columns: int
    stride: int
    """Rows from one column to the next."""
    lag_seconds: float = 3
    """How long a decoder with a fixed lag may wait."""


class Decoder:
    """Labels the frames of one video, in order, each exactly once.

    The labels must not depend on how the outputs are divided among pushes: files and folds push a
    whole video, and streams a frame at a time. A subclass defines `look_ahead` and `push`, also
    `finish` if it holds frames back, and has a row in `MODES`.
    """

    reads_features: ClassVar[bool] = True
    """A decoder that reads only probabilities says so, and a long video then takes less memory."""

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        self.timing = timing
        self.recipe = recipe
        self.learnt = learnt

    @classmethod
    def look_ahead(cls, timing: Timing) -> int | None:
        """How many later rows a label waits for. None stands for the whole video."""
        raise NotImplementedError

    def push(self, outputs: Outputs) -> Labels:
        """Takes one or more rows, and gives the labels that no later row can change."""
        raise NotImplementedError

    def finish(self) -> Labels:
        """Ends the video, and gives the labels that were held back."""
        return self.no_labels()

    def no_labels(self) -> Labels:
        """The answer when no frame has settled."""
        return Labels.likeliest(np.empty((0, self.learnt.gestures), np.float32))

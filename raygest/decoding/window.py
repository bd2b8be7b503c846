"""The paper's two decoders: the newest snippet's answer, and the mean over a sliding window."""

import numpy as np

from raygest.config import Recipe
from raygest.decoding.decoder import Decoder, Labels, Outputs, Timing
from raygest.decoding.sequence_models import SequenceModels


class SnippetDecoder(Decoder):
    """Labels a frame by its own row's newest column."""

    reads_features = False

    @classmethod
    def look_ahead(cls, timing: Timing) -> int:
        """It needs no later row."""
        return 0

    def push(self, outputs: Outputs) -> Labels:
        """Labels every row at once."""
        return Labels.likeliest(outputs.probabilities[:, :, -1])


class WindowDecoder(Decoder):
    """Labels a frame by the mean of all columns that describe it, in its row and later ones."""

    reads_features = False

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        super().__init__(timing, recipe, learnt)
        self._waiting = np.empty((0, learnt.gestures, oldest_age(timing) + 1), np.float32)

    @classmethod
    def look_ahead(cls, timing: Timing) -> int:
        """It waits for the last row that describes the frame."""
        return oldest_age(timing)

    def push(self, outputs: Outputs) -> Labels:
        """Labels the frames that all their rows have now described."""
        by_age = columns_by_age(outputs.probabilities, self.timing.stride)
        self._waiting = np.concatenate([self._waiting, by_age])
        return self._settle(max(0, len(self._waiting) - oldest_age(self.timing)))

    def finish(self) -> Labels:
        """Labels the last frames, by the rows that there are."""
        return self._settle(len(self._waiting))

    def _settle(self, count: int) -> Labels:
        total = np.zeros((count, self.learnt.gestures), np.float32)
        for age in range(self._waiting.shape[2]):
            answers = self._waiting[age : age + count, :, age]
            total[: len(answers)] += answers
        self._waiting = self._waiting[count:]
        return Labels.likeliest(total / total.sum(1, keepdims=True))


def oldest_age(timing: Timing) -> int:
    """The age, in rows, of the oldest frame that a row describes."""
    if timing.columns == 1:
        return 0
    return timing.columns * timing.stride - 1


def columns_by_age(probabilities: np.ndarray, stride: int) -> np.ndarray:
    """[rows, gestures, ages]: what each row says of the frame that lies so many rows before it.

    Where columns are several rows apart, the frames between are interpolated. As in the paper,
    the oldest column also stands for the frames just before it.
    """
    newest_first = probabilities[:, :, ::-1]
    columns = probabilities.shape[2]
    if stride == 1 or columns == 1:
        return newest_first
    newer, remainder = np.divmod(np.arange(columns * stride), stride)
    older = np.minimum(newer + 1, columns - 1)
    share = (remainder / stride).astype(np.float32)
    return newest_first[:, :, newer] * (1 - share) + newest_first[:, :, older] * share

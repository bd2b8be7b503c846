"""Temperature scaling, and the expected calibration error of a label's confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TEMPERATURES = 2 ** (np.arange(-16, 33) / 8)  # From 1/4 to 16.
UNSCALED = 16  # The place of 1 among them.
BINS = 10
TINY = np.float32(1e-30)


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Probabilities [frames, gestures], flattened by a temperature above 1 or sharpened below."""
    powers = np.maximum(probabilities, TINY, dtype=np.float32) ** np.float32(1 / temperature)
    return powers / powers.sum(1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Reliability:
    """How well some frames' confidence foretells a right label, at each of the TEMPERATURES."""

    squared_errors: np.ndarray
    """[temperatures] their sum."""
    excess: np.ndarray
    """[temperatures, bins] the sum of the confidences in a bin, less its right frames."""
    videos: int

    @classmethod
    def of(
        cls, probabilities: np.ndarray, confidence: np.ndarray, is_right: np.ndarray
    ) -> "Reliability":
        """That of one video, whose frames count for one in all, as videos weigh alike in a score.

        `confidence` is the probability of each frame's label.
        """
        powers = (1 / TEMPERATURES[:, None]).astype(np.float32)
        logarithms = np.log(np.maximum(probabilities.T, TINY, order="C"))
        totals = np.exp(logarithms[:, None] * powers).sum(0)
        scaled = np.maximum(confidence, TINY) ** powers / totals
        errors = scaled - is_right
        bins = np.minimum(scaled * BINS, BINS - 1).astype(int)
        excess = [np.bincount(*each, minlength=BINS) for each in zip(bins, errors, strict=True)]
        return cls(np.mean(errors**2, axis=1), np.array(excess) / len(is_right), videos=1)

    @classmethod
    def pooled(cls, parts: Sequence["Reliability"]) -> "Reliability":
        """That of all the parts together."""
        return cls(
            np.sum([part.squared_errors for part in parts], axis=0),
            np.sum([part.excess for part in parts], axis=0),
            videos=sum(part.videos for part in parts),
        )

    @property
    def best(self) -> int:
        """The place of the temperature with the lowest Brier score."""
        return int(self.squared_errors.argmin())


def calibration_error(parts: Sequence[Reliability], places: Sequence[int]) -> float:
    """The mean gap between confidence and accuracy in points, with a temperature for each part."""
    excess = np.sum([part.excess[place] for part, place in zip(parts, places, strict=True)], axis=0)
    return 100 * float(np.abs(excess).sum()) / sum(part.videos for part in parts)

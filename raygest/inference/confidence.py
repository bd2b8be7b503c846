"""From a decoder's probabilities to the chances of being right."""

from dataclasses import dataclass, field

import numpy as np

from raygest.inference.familiarity import Familiarity
from raygest.metrics.calibration import tempered


@dataclass(frozen=True, eq=False)
class Confidence:
    """What a model knows of its own reliability. It never changes a label."""

    temperatures: dict[str, float] = field(default_factory=dict)
    """For each mode that is calibrated."""
    familiarity: Familiarity | None = None
    """Models of release 0.1.0 have none."""

    def unfamiliar(self, rows: np.ndarray) -> np.ndarray:
        """Which frames are unlike those of training, by their appearance or their features."""
        if self.familiarity is None:
            return np.zeros(len(rows), bool)
        return self.familiarity.unfamiliar(rows)

    def calibrated(self, probabilities: np.ndarray, mode: str) -> np.ndarray:
        """A decoder's probabilities [frames, gestures], at the mode's temperature if it has one."""
        if mode not in self.temperatures:
            return probabilities
        return tempered(probabilities, self.temperatures[mode])


def confidence_in(
    classes: np.ndarray, probabilities: np.ndarray, unfamiliar: np.ndarray
) -> np.ndarray:
    """The probability of each frame's class, or for an unfamiliar frame that of a blind guess."""
    own = probabilities[np.arange(len(classes)), classes]
    return np.where(unfamiliar, 1 / probabilities.shape[1], own)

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

    def adjusted(self, probabilities: np.ndarray, mode: str, unfamiliar: np.ndarray) -> np.ndarray:
        """Calibrated probabilities [frames, gestures]. In an unfamiliar frame, all are alike."""
        if mode in self.temperatures:
            probabilities = tempered(probabilities, self.temperatures[mode])
        if not unfamiliar.any():
            return probabilities
        return np.where(unfamiliar[:, None], 1 / probabilities.shape[1], probabilities)

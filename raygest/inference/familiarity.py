"""Tells frames that are unlike any that a model trained on.

A classifier's own features are poor at this, since it has learnt to ignore all but the gestures:
to `light`, noise looks like surgery. So a picture is judged by its colours, contrast and layout.
"""

from dataclasses import dataclass

import numpy as np

APPEARANCE = 14  # So many numbers describe a picture.
SIDE = 24  # Of the grid of pixels that they are taken from.
DARK = 4  # In levels of 255. Less than this counts as nothing.
LEAST_SPREAD = 0.1  # A tenth more or less of anything is never strange.
MOST_CHANNELS = 256  # Of a feature file.
MARGIN = 2  # On the distance within which 99% of the training frames lie.


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """An even grid of a square picture's pixels."""
    places = np.linspace(0, len(picture) - 1, SIDE).round().astype(int)
    return picture[places][:, places]


def appearance(thumbnails: np.ndarray) -> np.ndarray:
    """[pictures, APPEARANCE]: logarithms of colour, contrast, detail and each ninth's grey."""
    pixels = thumbnails.astype(np.float32)
    grey = pixels @ np.full(3, 1 / 3, np.float32)
    third = SIDE // 3
    measures = [
        np.einsum("nhwc->nc", pixels) / SIDE**2,
        grey.std((1, 2)),
        np.abs(np.diff(grey, axis=1)).mean((1, 2)),
        grey.reshape(-1, 3, third, 3, third).mean((2, 4)).reshape(-1, 9),
    ]
    return np.log(DARK + np.column_stack(measures))


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A Gaussian of the training frames' appearance or, where there is no video, their features."""

    mean: np.ndarray
    whitening: np.ndarray
    """Scaled so that a frame is unfamiliar beyond a Mahalanobis distance of 1."""

    @classmethod
    def learn(cls, rows: np.ndarray, *, are_pictures: bool) -> "Familiarity":
        """Fits rows [frames, numbers] that describe training frames."""
        rows = _some_channels(rows).astype(np.float64)
        mean = rows.mean(0)
        centred = rows - mean
        unit = np.ones_like(mean)
        if not are_pictures:  # The temporal model ignores a channel that never changed, too.
            unit = np.where(np.ptp(rows, axis=0) > 0, centred.std(0), np.inf)
        scaled = centred / unit
        covariance = scaled.T @ scaled / len(rows) + LEAST_SPREAD**2 * np.eye(len(mean))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)) / unit
        distances = np.linalg.norm(centred @ whitening.T, axis=1)
        # The last is the usual distance of a new frame, which few training frames would understate.
        usual = max(np.quantile(distances, 0.99), np.sqrt(len(mean)))
        return cls(mean, whitening / (MARGIN * usual))

    def unfamiliar(self, rows: np.ndarray) -> np.ndarray:
        """Which frames are unlike those of training."""
        return np.linalg.norm((_some_channels(rows) - self.mean) @ self.whitening.T, axis=1) > 1


def _some_channels(rows: np.ndarray) -> np.ndarray:
    return rows[:, :: -(-rows.shape[1] // MOST_CHANNELS)]

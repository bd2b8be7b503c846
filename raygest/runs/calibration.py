"""Calibrates confidence on predictions for users that the predicting model had not seen.

A model knows its training videos by heart, so its answers for those say nothing of its reliability.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygest.data.annotations import UNLABELLED
from raygest.data.recording import Recording
from raygest.metrics.calibration import TEMPERATURES, UNSCALED, Reliability, calibration_error
from raygest.metrics.tables import probabilities_in, split_all

FRAMES_OF_A_VIDEO = 256  # An even sample of so many is enough, as neighbours are alike.

Reliabilities = dict[str, Reliability]
"""For each mode."""
Calibration = dict[str, dict[str, Any]]
"""For each mode, what `results.json` says of its confidence."""


def reliabilities(unscored: Iterable[pa.Table], recordings: Sequence[Recording]) -> Reliabilities:
    """Those of some videos in tables of predictions. Release 0.1.0 kept no probabilities."""
    by_name = {recording.name: recording for recording in recordings}
    parts: dict[str, list[Reliability]] = {}
    for keys, rows in split_all(unscored, ["video", "mode"]):
        recording = by_name.get(keys["video"])
        if recording is None or "probabilities" not in rows.column_names:
            continue
        truth = recording.labels_at(rows["frame"].to_numpy(), rows["seconds"].to_numpy())
        labelled = np.flatnonzero(truth != UNLABELLED)
        if len(labelled) == 0:
            continue
        chosen = labelled[:: max(1, len(labelled) // FRAMES_OF_A_VIDEO)]
        sample = rows.take(chosen)
        is_right = sample["predicted"].to_numpy() == truth[chosen]
        # No temperature changes a blind guess.
        is_guess = sample["unfamiliar"].to_numpy()[:, None]
        probabilities = probabilities_in(sample)
        probabilities = np.where(is_guess, 1 / probabilities.shape[1], probabilities)
        video = Reliability.of(probabilities, sample["confidence"].to_numpy(), is_right)
        parts.setdefault(keys["mode"], []).append(video)
    return {mode: Reliability.pooled(videos) for mode, videos in parts.items()}


def cross_validated(by_fold: Mapping[str, Sequence[Reliabilities]]) -> Calibration:
    """The temperature that suits all folds and repeats, and the errors to expect of it.

    For those, each fold is scaled by the temperature that suits the other folds.
    """
    repeats = [each for fold in by_fold.values() for each in fold]
    modes = [mode for mode in repeats[0] if all(mode in each for each in repeats)]
    calibration = {}
    for mode in modes:
        folds = [Reliability.pooled([each[mode] for each in fold]) for fold in by_fold.values()]
        total = Reliability.pooled(folds)
        of_others = [int(np.argmin(total.squared_errors - fold.squared_errors)) for fold in folds]
        calibration[mode] = {
            "temperature": float(TEMPERATURES[total.best]),
            "error": calibration_error(folds, of_others) if len(folds) > 1 else None,
            "uncalibrated_error": calibration_error([total], [UNSCALED]),
        }
    return calibration


def tested(fitted_on: Reliabilities, test: Reliabilities) -> Calibration:
    """The temperatures that suit some videos, and the errors that they leave on others."""
    calibration: Calibration = {mode: {} for mode in fitted_on | test}
    for mode, entry in calibration.items():
        if mode in fitted_on:
            entry["temperature"] = float(TEMPERATURES[fitted_on[mode].best])
        if mode in test:
            entry["uncalibrated_error"] = calibration_error([test[mode]], [UNSCALED])
        if mode in fitted_on and mode in test:
            entry["error"] = calibration_error([test[mode]], [fitted_on[mode].best])
    return calibration


def as_predicted(test: Reliabilities, calibrated_modes: Iterable[str]) -> Calibration:
    """The errors of a finished model, whose predictions are scaled already if it is calibrated."""
    calibrated = set(calibrated_modes)
    return {
        mode: {
            "error" if mode in calibrated else "uncalibrated_error": calibration_error(
                [reliability], [UNSCALED]
            )
        }
        for mode, reliability in test.items()
    }


def temperatures_in(results: Mapping[str, Any]) -> dict[str, float]:
    """Those that a run's results give its final model."""
    entries = results.get("calibration", {}).items()
    return {mode: entry["temperature"] for mode, entry in entries if "temperature" in entry}

import numpy as np
import pytest

from raygest.metrics.calibration import (
    TEMPERATURES,
    UNSCALED,
    Reliability,
    calibration_error,
    tempered,
)
from raygest.runs.calibration import cross_validated


def simulated(true_temperature, seed, frames=20_000):
    """Labels are drawn from the probabilities at the true temperature."""
    random = np.random.default_rng(seed)
    honest = random.dirichlet(np.full(4, 0.5), frames)
    truth = (random.random((frames, 1)) > honest.cumsum(1)).sum(1)
    stated = tempered(honest, 1 / true_temperature)
    return Reliability.of(stated, stated.max(1), stated.argmax(1) == truth)


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_true_temperature_is_found(temperature):
    fitted, new = simulated(temperature, 0), simulated(temperature, 1)
    assert TEMPERATURES[fitted.best] == pytest.approx(temperature, rel=0.1)
    assert calibration_error([new], [fitted.best]) < 2
    assert (calibration_error([new], [UNSCALED]) > 10) == (temperature != 1)


def test_the_error_of_a_known_case():
    stated = np.tile([0.95, 0.05], (10, 1))
    reliability = Reliability.of(stated, stated[:, 0], np.arange(10) < 6)
    assert calibration_error([reliability], [UNSCALED]) == pytest.approx(35)


def test_no_fold_is_scored_at_its_own_temperature():
    folds = {"A": [{"lag": simulated(4, 0)}], "B": [{"lag": simulated(1, 1)}]}
    assert cross_validated(folds)["lag"]["error"] > 10
    assert cross_validated({"A": folds["A"]})["lag"]["error"] is None

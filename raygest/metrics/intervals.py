"""Confidence intervals that resample users, since one user's videos are not independent of each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 4000


class Interval(NamedTuple):
    """A mean with its 95% interval, which takes at least two users."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate(values: Sequence[float], users: Sequence[str]) -> Interval:
    """The mean of the values, with a percentile bootstrap that keeps each user's values together."""
    codes = np.unique(users, return_inverse=True)[1]
    sums, counts = np.bincount(codes, values), np.bincount(codes)
    if len(counts) < 2:
        return Interval(float(np.mean(values)))
    drawn = np.random.default_rng(0).integers(len(counts), size=(RESAMPLES, len(counts)))
    low, high = np.percentile(sums[drawn].sum(1) / counts[drawn].sum(1), [2.5, 97.5])
    return Interval(float(np.mean(values)), float(low), float(high))

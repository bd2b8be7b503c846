"""Confidence intervals that resample users, since one user's videos are not independent."""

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
    """The mean of the values, with a percentile bootstrap that keeps a user's values together."""
    mean = float(np.mean(values))
    _, user_indices = np.unique(users, return_inverse=True)
    sums = np.bincount(user_indices, weights=values)
    counts = np.bincount(user_indices)
    user_count = len(counts)
    if user_count < 2:
        return Interval(mean)
    drawn = np.random.default_rng(0).integers(user_count, size=(RESAMPLES, user_count))
    resampled_means = sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1)
    low, high = np.percentile(resampled_means, [2.5, 97.5])
    return Interval(mean, float(low), float(high))

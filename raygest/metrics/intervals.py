"""95% confidence intervals over users, since one user's videos are not independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST_USERS = 3
# Users' scores are skewed, which costs Student's interval about a point. So it is drawn at 96%.
QUANTILE = 0.98


class Interval(NamedTuple):
    """A mean with its 95% interval, which takes at least three users."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate(values: Sequence[float], users: Sequence[str], *, paired: bool = False) -> Interval:
    """The mean of videos' scores in percent, or of `paired` differences between two scores.

    The interval is Student's, with the jackknife's standard error from leaving each user out.
    Users with many videos weigh more, which costs degrees of freedom.
    """
    from scipy.special import expit, logit, stdtrit  # Only a report waits for this import.

    mean = float(np.mean(values))
    _, user_indices = np.unique(users, return_inverse=True)
    sums = np.bincount(user_indices, weights=values)
    counts = np.bincount(user_indices)
    user_count = len(counts)
    if user_count < FEWEST_USERS:
        return Interval(mean)
    without_each = (sums.sum() - sums) / (counts.sum() - counts)
    error = np.sqrt((user_count - 1) * np.mean((without_each - mean) ** 2))
    if error < 1e-9:  # Users who all agree say nothing of how far another may differ.
        return Interval(mean)
    effective_users = counts.sum() ** 2 / np.sum(counts**2)
    margin = stdtrit(max(1, effective_users - 1), QUANTILE) * error
    low = mean - margin
    high = mean + margin
    if not paired and 0 < mean < 100:
        # Scores near an end of the scale are skewed, so the logit scale's interval is taken in.
        share = mean / 100
        logit_margin = margin / 100 / (share * (1 - share))
        low = min(low, 100 * expit(logit(share) - logit_margin))
        high = max(high, 100 * expit(logit(share) + logit_margin))
    return Interval(mean, float(max(low, -100 if paired else 0)), float(min(high, 100)))

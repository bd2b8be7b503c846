"""Learning curves, thinned to what a plot needs."""

from itertools import pairwise

import numpy as np
from torch import Tensor

from raygest.errors import RecipeError

CURVE_POINTS = 100

Curve = list[tuple[int, float]]
"""Steps, each with the mean loss since the point before."""


def curve_of(losses: Tensor, steps: int, what: str) -> Curve:
    """The points that are complete among the losses so far, of `steps` in all.

    If a loss is not finite, it raises an error which says that `what` diverged.
    """
    values = losses.cpu().numpy()
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise RecipeError(f"{what} diverged at step {np.argmin(is_finite) + 1}")
    edges = np.unique(np.linspace(0, steps, CURVE_POINTS + 1).astype(int)).tolist()
    complete = [edge for edge in edges if edge <= len(values)]
    return [(end, float(values[start:end].mean())) for start, end in pairwise(complete)]

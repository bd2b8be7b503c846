"""The paper's metrics for one video, in percent. No label is special: there is no background class."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

OVERLAPS = (10, 25, 50)
TITLES = {"accuracy": "Accuracy", "average_f1": "Average F1", "edit": "Edit"} | {
    f"f1_{overlap}": f"F1@{overlap}" for overlap in OVERLAPS
}

Scores = dict[str, float]


def headline_mode(modes: Sequence[str]) -> str:
    """The mode that stands for a run where there is room for one: the paper's best, if the run has it."""
    return "window" if "window" in modes else modes[-1]


def runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the exclusive end of each maximal run of one label."""
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return np.r_[0, changes], np.r_[changes, len(labels)]


def score(truth: ArrayLike, predicted: ArrayLike) -> Scores:
    """Scores two equally long, non-empty sequences with a label for each frame."""
    _, real, guess = _encoded(truth, predicted)
    gesture_scores = gesture_f1(real, guess)
    real_order, guess_order = real[runs(real)[0]].tolist(), guess[runs(guess)[0]].tolist()
    best_overlaps = _best_overlaps(real, guess)
    segments = len(real_order) + len(guess_order)
    return {
        "accuracy": 100 * float(np.mean(real == guess)),
        "average_f1": float(np.mean(list(gesture_scores.values()))),
        "edit": 100 * Levenshtein.normalized_similarity(real_order, guess_order),
        **{f"f1_{k}": 200 * int(np.sum(best_overlaps >= k / 100)) / segments for k in OVERLAPS},
    }


def gesture_f1(truth: ArrayLike, predicted: ArrayLike) -> Scores:
    """Frame-wise F1 of each gesture that occurs in the truth."""
    names, real, guess = _encoded(truth, predicted)
    hits, wanted, given = (
        np.bincount(c, minlength=len(names)) for c in (real[real == guess], real, guess)
    )
    return {
        str(names[i]): float(200 * hits[i] / (wanted[i] + given[i])) for i in np.flatnonzero(wanted)
    }


def mean_scores(scores: Iterable[Mapping[str, float]]) -> Scores:
    """The mean of each key over the entries that have it."""
    values: dict[str, list[float]] = {}
    for entry in scores:
        for key, value in entry.items():
            values.setdefault(key, []).append(value)
    return {key: float(np.mean(column)) for key, column in values.items()}


def _encoded(truth: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels that occur, and both sequences as indices into them. Only one label of each run is sorted."""
    labels = np.stack([np.asarray(truth), np.asarray(predicted)]).ravel()
    starts, ends = runs(labels)
    names, codes = np.unique(labels[starts], return_inverse=True)
    real, guess = np.repeat(codes, ends - starts).reshape(2, -1)
    return names, real, guess


def _best_overlaps(real: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """For each true segment, the highest IoU among the predicted segments that chose it.

    A predicted segment chooses the true one of its label with the highest IoU, the earliest on a tie,
    and has no second choice. So a true segment is hit exactly when its best suitor passes the threshold.
    """
    (real_start, real_end), (guess_start, guess_end) = runs(real), runs(guess)
    shared_start = np.union1d(real_start, guess_start)
    shared = np.diff(shared_start, append=len(real))
    agree = real[shared_start] == guess[shared_start]
    r = np.searchsorted(real_start, shared_start[agree], "right") - 1
    g = np.searchsorted(guess_start, shared_start[agree], "right") - 1
    iou = shared[agree] / (
        np.maximum(real_end[r], guess_end[g]) - np.minimum(real_start[r], guess_start[g])
    )
    order = np.lexsort((r, -iou, g))
    chosen = order[np.unique(g[order], return_index=True)[1]]
    best = np.zeros(len(real_start))
    np.maximum.at(best, r[chosen], iou[chosen])
    return best

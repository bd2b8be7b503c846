"""The paper's metrics for one video, in percent.

No label is special: there is no background class.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

OVERLAPS = (10, 25, 50)
TITLES = {"accuracy": "Accuracy", "average_f1": "Average F1", "edit": "Edit"}
TITLES |= {f"f1_{overlap}": f"F1@{overlap}" for overlap in OVERLAPS}

Scores = dict[str, float]


def headline_mode(modes: Sequence[str]) -> str:
    """The mode to show for a run where there is room for only one.

    That is `window`, the paper's best, if the run has it, and otherwise the last.
    """
    return "window" if "window" in modes else modes[-1]


def runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the exclusive end of each maximal run of one label."""
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return np.r_[0, changes], np.r_[changes, len(labels)]


def score(truth: ArrayLike, predicted: ArrayLike) -> Scores:
    """Scores two equally long, non-empty sequences with a label for each frame."""
    _, real, guess = _encoded(truth, predicted)
    gesture_scores = gesture_f1(real, guess)
    real_order = _segment_labels(real)
    guess_order = _segment_labels(guess)
    scores = {
        "accuracy": 100 * float(np.mean(real == guess)),
        "average_f1": float(np.mean(list(gesture_scores.values()))),
        "edit": 100 * Levenshtein.normalized_similarity(real_order, guess_order),
    }
    best_overlaps = _best_overlaps(real, guess)
    segment_count = len(real_order) + len(guess_order)
    for overlap in OVERLAPS:
        hits = int(np.sum(best_overlaps >= overlap / 100))
        scores[f"f1_{overlap}"] = 200 * hits / segment_count
    return scores


def gesture_f1(truth: ArrayLike, predicted: ArrayLike) -> Scores:
    """Frame-wise F1 of each gesture that occurs in the truth."""
    names, real, guess = _encoded(truth, predicted)
    hits = np.bincount(real[real == guess], minlength=len(names))
    real_frames = np.bincount(real, minlength=len(names))
    guess_frames = np.bincount(guess, minlength=len(names))
    scores = {}
    for gesture in np.flatnonzero(real_frames):
        f1 = 200 * hits[gesture] / (real_frames[gesture] + guess_frames[gesture])
        scores[str(names[gesture])] = float(f1)
    return scores


def mean_scores(scores: Iterable[Mapping[str, float]]) -> Scores:
    """The mean of each key over the entries that have it."""
    values: dict[str, list[float]] = {}
    for entry in scores:
        for key, value in entry.items():
            values.setdefault(key, []).append(value)
    return {key: float(np.mean(column)) for key, column in values.items()}


def _segment_labels(labels: np.ndarray) -> list[int]:
    starts, _ = runs(labels)
    return labels[starts].tolist()


def _encoded(truth: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels that occur, and both sequences as indices into them.

    Only one label of each run is sorted.
    """
    labels = np.stack([np.asarray(truth), np.asarray(predicted)]).ravel()
    starts, ends = runs(labels)
    names, codes = np.unique(labels[starts], return_inverse=True)
    real, guess = np.repeat(codes, ends - starts).reshape(2, -1)
    return names, real, guess


def _best_overlaps(real: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """For each true segment, the highest IoU among the predicted segments that chose it.

    A predicted segment chooses the true one of its label with the highest IoU, the earliest on a
    tie, and has no second choice. So a true segment is hit exactly when the best of those that
    chose it passes the threshold.
    """
    real_starts, real_ends = runs(real)
    guess_starts, guess_ends = runs(guess)

    # Cut at every boundary of either sequence. A piece on which the two agree is the intersection
    # of one true and one predicted segment.
    piece_starts = np.union1d(real_starts, guess_starts)
    piece_lengths = np.diff(piece_starts, append=len(real))
    agree = real[piece_starts] == guess[piece_starts]
    real_index = np.searchsorted(real_starts, piece_starts[agree], "right") - 1
    guess_index = np.searchsorted(guess_starts, piece_starts[agree], "right") - 1
    union_starts = np.minimum(real_starts[real_index], guess_starts[guess_index])
    union_ends = np.maximum(real_ends[real_index], guess_ends[guess_index])
    iou = piece_lengths[agree] / (union_ends - union_starts)

    # Sort by predicted segment, then by falling IoU, then by true segment, and take each first.
    order = np.lexsort((real_index, -iou, guess_index))
    _, firsts = np.unique(guess_index[order], return_index=True)
    chosen = order[firsts]

    best = np.zeros(len(real_starts))
    np.maximum.at(best, real_index[chosen], iou[chosen])
    return best

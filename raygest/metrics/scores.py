"""The paper's metrics and those of phase recognition, for one video, in percent.

No label is special: there is no background class.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

OVERLAPS = (10, 25, 50)
GESTURE_TITLES = {"accuracy": "Accuracy", "average_f1": "Average F1", "edit": "Edit"}
GESTURE_TITLES |= {f"f1_{overlap}": f"F1@{overlap}" for overlap in OVERLAPS}
PHASE_TITLES = {"precision": "Precision", "recall": "Recall", "jaccard": "Jaccard"}
TITLES = GESTURE_TITLES | PHASE_TITLES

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
    return scores | _phase_scores(real, guess)


def gesture_f1(truth: ArrayLike, predicted: ArrayLike) -> Scores:
    """Frame-wise F1 of each gesture that occurs in the truth."""
    names, real, guess = _encoded(truth, predicted)
    hits, real_frames, guess_frames = _frame_counts(real, guess)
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


def _frame_counts(real: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label, its frames that are right, that are true, and that are predicted."""
    labels = max(real.max(), guess.max()) + 1
    hits = np.bincount(real[real == guess], minlength=labels)
    return hits, np.bincount(real, minlength=labels), np.bincount(guess, minlength=labels)


def _phase_scores(real: np.ndarray, guess: np.ndarray) -> Scores:
    """Means over the labels in the truth. One that is never predicted has no precision."""
    hits, real_frames, guess_frames = _frame_counts(real, guess)
    is_present = real_frames > 0
    has_precision = is_present & (guess_frames > 0)
    precisions = hits[has_precision] / guess_frames[has_precision]
    unions = real_frames + guess_frames - hits
    return {
        "precision": 100 * float(np.mean(precisions)) if len(precisions) else 0.0,
        "recall": 100 * float(np.mean(hits[is_present] / real_frames[is_present])),
        "jaccard": 100 * float(np.mean(hits[is_present] / unions[is_present])),
    }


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

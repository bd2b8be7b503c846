"""From the probabilities of overlapping snippets to one distribution for each frame.

Input is [frames, gestures, columns]: row t is the snippet that ends at frame t, its columns oldest first.
"""

import numpy as np


def snippet(probabilities: np.ndarray) -> np.ndarray:
    """The newest column alone, which needs no later frame."""
    return probabilities[:, :, -1]


def window(probabilities: np.ndarray, stride: int) -> np.ndarray:
    """The mean of all columns that describe a frame, from the snippets that end at or after it."""
    by_age = columns_by_age(probabilities, stride)
    total = np.zeros(by_age.shape[:2], np.float32)
    for age in range(min(by_age.shape[2], len(total))):
        total[: len(total) - age] += by_age[age:, :, age]
    return total / total.sum(1, keepdims=True)


def columns_by_age(probabilities: np.ndarray, stride: int) -> np.ndarray:
    """A column for each frame that a snippet spans, newest first.

    When predictions come `stride` times as often as a snippet's frames, those in between are interpolated.
    As in the paper, the oldest column also stands for the frames just before it.
    """
    newest_first, columns = probabilities[:, :, ::-1], probabilities.shape[2]
    if stride == 1 or columns == 1:
        return newest_first
    newer, remainder = np.divmod(np.arange(columns * stride), stride)
    older, share = np.minimum(newer + 1, columns - 1), (remainder / stride).astype(np.float32)
    return newest_first[:, :, newer] * (1 - share) + newest_first[:, :, older] * share


def window_reach(columns: int, stride: int) -> int:
    """How many later frames `window` consults."""
    return 0 if columns == 1 else columns * stride - 1

"""Which gesture follows which and for how long, as learnt from the training videos, and decoding with that.

The decoder is a hidden Markov model in which a gesture is a chain of states, so that its duration has the mean
and roughly the spread that were seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raygest.data.plan import IGNORED
from raygest.metrics.scores import runs

STATES = 8
UNSEEN = 0.1  # The count of a transition that never occurred, so that none is impossible.
EVIDENCE_PER_SECOND = (
    1.0  # Neighbouring frames err together, so each counts as a fraction of an observation.
)
SWITCH_ODDS = 1.5  # How much likelier a new gesture must be before the label changes to it.
FLOOR = 1e-4


@dataclass(frozen=True, eq=False)
class DurationHmm:
    first: np.ndarray  # How many videos begin with each gesture.
    follows: np.ndarray  # How often the gesture of a column follows that of a row.
    mean_frames: np.ndarray
    deviation_frames: np.ndarray

    @classmethod
    def learn(cls, videos: Sequence[np.ndarray], classes: int) -> "DurationHmm":
        first, follows = np.zeros(classes), np.zeros((classes, classes))
        durations: list[list[int]] = [[] for _ in range(classes)]
        for labels in (video[video != IGNORED] for video in videos if np.any(video != IGNORED)):
            starts, ends = runs(labels)
            first[labels[0]] += 1
            np.add.at(follows, (labels[starts[:-1]], labels[starts[1:]]), 1)
            for label, duration in zip(labels[starts], ends - starts, strict=True):
                durations[label].append(duration)
        mean = np.array([np.mean(seen or [1]) for seen in durations])
        spread = np.array(
            [np.std(seen) if len(seen) > 2 else np.mean(seen or [1]) for seen in durations]
        )
        return cls(first, follows, mean, np.maximum(spread, 1))


def decode(grammar: DurationHmm, by_age: np.ndarray, fps: float, lag: int | None) -> np.ndarray:
    """A class for each frame, from what is known `lag` frames after it, or from the whole video.

    `by_age[t, :, a]` is what the snippet that ends at frame t says of frame t - a.
    """
    chain, frames, reach = _Chain(grammar), len(by_age), by_age.shape[2] - 1
    # evidence[a][t] is the verdict on frame t of the snippets that end up to a frames later.
    evidence = np.cumsum([_shifted(by_age[:, :, age], age, 0) for age in range(reach + 1)], axis=0)
    evidence = (evidence / evidence.sum(2, keepdims=True) + FLOOR)[..., None] ** min(
        1, EVIDENCE_PER_SECOND / fps
    )

    past = np.empty((frames, *chain.start.shape))
    for frame in range(frames):
        past[frame] = _normalised(
            (chain.onward(past[frame - 1]) if frame else chain.start) * evidence[reach][frame]
        )
    future = np.ones_like(past)
    if lag is None:
        for frame in range(frames - 2, -1, -1):
            future[frame] = _normalised(
                chain.backward(future[frame + 1] * evidence[reach][frame + 1])
            )
        return _steady((past * future).sum(2), 1)

    # Frames within `reach` of the present have not been seen by all their snippets. All frames advance at once.
    unsettled = max(0, reach - lag)
    past = _shifted(past, -unsettled, 1)
    for offset in range(1 - unsettled, 1):
        before = chain.onward(past)
        before[: 1 - offset] = chain.start
        past = _normalised(before * _shifted(evidence[lag - offset], offset, 1))
    for offset in range(lag, 0, -1):
        future = _normalised(
            chain.backward(future * _shifted(evidence[min(reach, lag - offset)], offset, 1))
        )
    return _steady((past * future).sum(2), SWITCH_ODDS)


class _Chain:
    """Transitions between [..., gesture, state]. A gesture is entered at one of its states and left from the last."""

    def __init__(self, grammar: DurationHmm) -> None:
        mean, others = grammar.mean_frames, 1 - np.eye(len(grammar.first))
        length = np.clip(np.rint(mean**2 / (grammar.deviation_frames**2 + mean)), 1, STATES).astype(
            int
        )
        self._leave = np.minimum(length / mean, 0.9)[:, None]
        self._entry = np.eye(STATES)[STATES - length]
        counts = grammar.follows + UNSEEN * others + 1e-9
        self._next = counts / counts.sum(1, keepdims=True)
        self.start = _normalised((grammar.first[:, None] + 1) * self._entry.cumsum(1))

    def onward(self, belief: np.ndarray) -> np.ndarray:
        moving = belief * self._leave
        result = belief - moving + (moving[..., -1] @ self._next)[..., None] * self._entry
        result[..., 1:] += moving[..., :-1]
        return result

    def backward(self, value: np.ndarray) -> np.ndarray:
        on_leaving = (value * self._entry).sum(-1) @ self._next.T
        return value + self._leave * (
            np.concatenate([value[..., 1:], on_leaving[..., None]], -1) - value
        )


def _shifted(rows: np.ndarray, offset: int, fill: float) -> np.ndarray:
    """Row t of the result is row t + offset, or the fill where there is none."""
    source = np.arange(len(rows)) + offset
    shifted = rows[source.clip(0, len(rows) - 1)]
    shifted[(source < 0) | (source >= len(rows))] = fill
    return shifted


def _normalised(belief: np.ndarray) -> np.ndarray:
    return belief / belief.sum((-2, -1), keepdims=True)


def _steady(posterior: np.ndarray, odds: float) -> np.ndarray:
    labels = posterior.argmax(1)
    for frame in range(1, len(labels)):
        if posterior[frame, labels[frame]] < odds * posterior[frame, labels[frame - 1]]:
            labels[frame] = labels[frame - 1]
    return labels

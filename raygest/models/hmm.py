"""A hidden Markov model (HMM) of which gesture follows which, and of how long each lasts.

A gesture is a chain of states, so that its duration has the mean and roughly the spread that
were seen in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raygest.data.plan import IGNORED
from raygest.metrics.scores import runs

STATES = 8
UNSEEN = 0.1  # The count of a transition that never occurred, so that none is impossible.


@dataclass(frozen=True, eq=False)
class DurationHmm:
    """The statistics of the training videos' labels that define the HMM."""

    first: np.ndarray
    """How many videos begin with each gesture."""
    follows: np.ndarray
    """How often the gesture of a column follows that of a row."""
    mean_frames: np.ndarray
    deviation_frames: np.ndarray

    @classmethod
    def learn(cls, videos: Sequence[np.ndarray], gestures: int) -> "DurationHmm":
        """Counts transitions and durations in the class of each frame of each video."""
        first = np.zeros(gestures)
        follows = np.zeros((gestures, gestures))
        durations: list[list[int]] = [[] for _ in range(gestures)]
        for video in videos:
            classes = video[video != IGNORED]
            if len(classes) == 0:
                continue
            starts, ends = runs(classes)
            order = classes[starts]
            first[order[0]] += 1
            np.add.at(follows, (order[:-1], order[1:]), 1)
            for gesture, duration in zip(order, ends - starts, strict=True):
                durations[gesture].append(duration)
        mean = np.array([np.mean(seen or [1]) for seen in durations])
        deviation = mean.copy()  # For gestures that were seen too seldom to tell.
        for gesture, seen in enumerate(durations):
            if len(seen) > 2:
                deviation[gesture] = np.std(seen)
        return cls(first, follows, mean, np.maximum(deviation, 1))

    @property
    def segments(self) -> np.ndarray:
        """How often each gesture is entered."""
        return self.first + self.follows.sum(0)

    @property
    def last(self) -> np.ndarray:
        """How many videos end with each gesture: it was entered so much more often than left."""
        return self.segments - self.follows.sum(1)

    @property
    def successors(self) -> np.ndarray:
        """The probability that the gesture of a column is the next after that of a row."""
        others = 1 - np.eye(len(self.first))
        counts = self.follows + UNSEEN * others + 1e-9
        return counts / counts.sum(1, keepdims=True)

    @property
    def time_shares(self) -> np.ndarray:
        """Each gesture's share of the labelled time."""
        frames = self.segments * self.mean_frames
        return frames / frames.sum()


class Transitions:
    """The HMM's step from one frame to the next, on arrays [..., gesture, state].

    A gesture is entered at one of its states, and left from its last.
    """

    def __init__(self, hmm: DurationHmm, frames_per_step: float = 1) -> None:
        mean = hmm.mean_frames / frames_per_step
        deviation = hmm.deviation_frames / frames_per_step
        ideal_length = mean**2 / (deviation**2 + mean)
        length = np.clip(np.rint(ideal_length), 1, STATES).astype(int)
        self._leave = np.minimum(length / mean, 0.9)[:, None]
        self._entry = np.eye(STATES)[STATES - length]
        self._next = hmm.successors
        self.start = normalised((hmm.first[:, None] + 1) * self._entry.cumsum(1))

    def forward(self, belief: np.ndarray) -> np.ndarray:
        """The prior of the next frame's state, from the belief about this frame's."""
        moving = belief * self._leave
        entering = moving[..., -1] @ self._next
        prior = belief - moving + entering[..., None] * self._entry
        prior[..., 1:] += moving[..., :-1]
        return prior

    def backward(self, likelihood: np.ndarray) -> np.ndarray:
        """The likelihood of what follows given this frame's state, from that given the next's."""
        on_leaving = (likelihood * self._entry).sum(-1) @ self._next.T
        on_moving = np.concatenate([likelihood[..., 1:], on_leaving[..., None]], -1)
        return likelihood + self._leave * (on_moving - likelihood)


def normalised(belief: np.ndarray) -> np.ndarray:
    """Scales [..., gesture, state] to a distribution over gestures and states."""
    return belief / belief.sum((-2, -1), keepdims=True)

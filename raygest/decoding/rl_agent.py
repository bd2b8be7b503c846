"""Liu and Jiang's agent (MICCAI 2018), which walks along a video and labels a short or a long step at a time."""

import math

import numpy as np
import torch
from torch import nn

from raygest.decoding.hmm import DurationHmm
from raygest.training.temporal import TemporalModel

STEPS = (4, 21)
HIDDEN = 64


def new_policy(classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(3 * 32 + 2 * classes, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, len(STEPS) * classes)
    )


@torch.no_grad()
def hidden_features(tcn: TemporalModel, features: np.ndarray) -> np.ndarray:
    return tcn.network.hidden(tcn.standardised(features))[0].T.numpy()  # type: ignore[operator]


class Walk:
    """One pass over a video's hidden features."""

    def __init__(self, hidden: np.ndarray, grammar: DurationHmm) -> None:
        self.labels = np.zeros(len(hidden), int)
        self.position = 0
        self._hidden, self._grammar = np.pad(hidden, ((0, 2 * max(STEPS)), (0, 0))), grammar
        self._label: int | None = None
        self._spent = 0

    @property
    def is_over(self) -> bool:
        return self.position >= len(self.labels)

    def state(self) -> np.ndarray:
        """The features here and a step of each length ahead, the last label, and the odds of the next."""
        grammar, last = self._grammar, np.zeros(len(self._grammar.first))
        prior = grammar.first / grammar.first.sum()
        if self._label is not None:
            last[self._label], follows = 1, grammar.follows[self._label]
            overdue = (self._spent - grammar.mean_frames[self._label]) / grammar.deviation_frames[
                self._label
            ]
            stay = math.erfc(overdue / math.sqrt(2)) / 2 if follows.any() else 1
            prior = stay * last + (1 - stay) * follows / max(1, follows.sum())
        ahead = self._hidden[[self.position + step for step in (0, *STEPS)]]
        return np.concatenate([ahead.ravel(), last, prior], dtype=np.float32)

    def take(self, action: int) -> slice:
        """Labels the next frames, and returns which."""
        label, length = divmod(action, len(STEPS))
        frames = slice(self.position, min(self.position + STEPS[length], len(self.labels)))
        self.labels[frames] = label
        self._spent = self._spent * (label == self._label) + STEPS[length]
        self._label, self.position = label, frames.stop
        return frames


@torch.no_grad()
def walk(policy: nn.Module, hidden: np.ndarray, grammar: DurationHmm) -> np.ndarray:
    """A class for each frame. Actions are sampled, as in the paper, but with a fixed seed."""
    tour, random = Walk(hidden, grammar), np.random.default_rng(0)
    while not tour.is_over:
        logits = policy(torch.from_numpy(tour.state())).numpy()
        tour.take(int(np.argmax(logits + random.gumbel(size=len(logits)))))
    return tour.labels

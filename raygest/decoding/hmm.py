"""Decoders that weigh the network's answers against the hidden Markov model (HMM).

They differ in how long they wait: not at all (filtering), seconds (fixed-lag smoothing), or for the
whole video (the forward-backward algorithm).
"""

from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.decoding.decoder import Decoder, Labels, Outputs, Timing
from raygest.decoding.sequence_models import SequenceModels
from raygest.decoding.window import WindowDecoder, columns_by_age, oldest_age
from raygest.models.hmm import Transitions, normalised

EVIDENCE_PER_SECOND = 1.0
SWITCH_ODDS = 1.5  # How much likelier a new gesture must be before the label changes to it.
FLOOR = 1e-4
LEAST_SHARE = 0.1  # Of the mean gesture's time. It bounds what `hmm_balance` does for a rare one.
ROWS_AT_ONCE = 512  # Of a long push, so that the work stays in the cache.


class Weighing(NamedTuple):
    """How a decoder weighs what it knows."""

    evidence_per_second: float
    """Neighbouring frames err together, so a second counts for only so many observations."""
    hmm_weight: float = 1
    """Below 1, its probabilities lie between the posterior and the answer for the frame alone."""
    caution: float = 0
    """The power to which the rarity of a change of label raises the odds that it needs."""


class HmmDecoder(Decoder):
    """The parts of the HMM, at the rate of a decoder's input."""

    reads_features = False

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        super().__init__(timing, recipe, learnt)
        self.weighing = self._weighing()
        self.transitions = Transitions(learnt.hmm, recipe.fps / timing.fps)
        self.evidence_weight = min(1, self.weighing.evidence_per_second / timing.fps)
        # The network has learnt how common each gesture is, and the HMM would count that again.
        shares = learnt.hmm.time_shares + LEAST_SHARE / learnt.gestures
        self.gesture_weights = shares**-recipe.hmm_balance

    def _weighing(self) -> Weighing:
        return Weighing(EVIDENCE_PER_SECOND)

    def _likelihoods(self, probabilities: np.ndarray) -> np.ndarray:
        """The network's probabilities [..., gesture] as the HMM's emissions [..., gesture, 1]."""
        weighted = (probabilities + FLOOR) * self.gesture_weights
        return weighted[..., None] ** self.evidence_weight


class LagDecoder(HmmDecoder):
    """Labels a frame by its posterior, given all that is known `lag_seconds` later."""

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        super().__init__(timing, recipe, learnt)
        # What a change from a row's gesture to a column's needs. Flicker is mostly of rare changes.
        self.switch_odds = SWITCH_ODDS / learnt.hmm.successors**self.weighing.caution
        np.fill_diagonal(self.switch_odds, 1)
        self._lag = self.look_ahead(timing)
        self._oldest_age = oldest_age(timing)
        # When a frame settles, so many frames up to it still lack some of their answers.
        self._incomplete = max(0, self._oldest_age - self._lag)
        self._rows = np.empty((0, learnt.gestures, self._oldest_age + 1), np.float32)
        self._settled = 0  # How many of those rows have been labelled.
        self._prior = self.transitions.start  # Of the first of those rows.
        self._label: int | None = None

    @classmethod
    def look_ahead(cls, timing: Timing) -> int:
        """It waits for as many rows as fit into the lag."""
        return int(round(timing.lag_seconds * timing.fps, 6))

    def push(self, outputs: Outputs) -> Labels:
        """Labels the frames that have waited long enough."""
        parts = []
        for first in range(0, outputs.frames, ROWS_AT_ONCE):
            probabilities = outputs.probabilities[first : first + ROWS_AT_ONCE]
            by_age = columns_by_age(probabilities, self.timing.stride)
            self._rows = np.concatenate([self._rows, by_age])
            parts.append(self._settle(len(self._rows) - self._lag))
        return Labels.joined(parts)

    def finish(self) -> Labels:
        """Labels the last frames, by the rows that there are."""
        return self._settle(len(self._rows))

    def _settle(self, end: int) -> Labels:
        """Labels the rows before `end`, all at once, and forgets those that are done with."""
        frames = np.arange(self._settled, end)
        if len(frames) == 0:
            return self.no_labels()
        evidence = self._evidence()
        complete = max(0, end - self._incomplete)
        priors = _priors(self.transitions, self._prior, evidence[-1, :complete])

        def evidence_at(offset: int) -> np.ndarray:
            """What is known of the frames at an offset, at the time when `frames` settle."""
            age = min(self._oldest_age, self._lag - offset)
            return _rows_at(evidence[age], frames + offset, fill=1)

        prior = priors[np.maximum(frames - self._incomplete, 0)]
        for offset in range(-self._incomplete, 0):
            advanced = self.transitions.forward(normalised(prior * evidence_at(offset)))
            is_in_video = frames + offset >= 0
            prior = np.where(is_in_video[:, None, None], advanced, prior)
        past = normalised(prior * evidence_at(0))

        future = np.ones_like(past)
        for offset in range(self._lag, 0, -1):
            future = normalised(self.transitions.backward(future * evidence_at(offset)))

        self._rows = self._rows[complete:]
        self._settled = end - complete
        self._prior = priors[complete]
        posterior = (past * future).sum(2, keepdims=True)
        answers = evidence_at(0) ** (1 / self.evidence_weight)
        weight = self.weighing.hmm_weight
        shares = normalised(posterior**weight * answers ** (1 - weight))
        return self._steady(shares[:, :, 0])

    def _evidence(self) -> np.ndarray:
        """[age, row, gesture, 1]: the likelihoods from the answers that are at most so old."""
        rows = np.arange(len(self._rows))
        answers = [
            _rows_at(self._rows[:, :, age], rows + age, fill=0)
            for age in range(self._oldest_age + 1)
        ]
        totals = np.cumsum(answers, axis=0)
        return self._likelihoods(totals / totals.sum(2, keepdims=True))

    def _steady(self, posterior: np.ndarray) -> Labels:
        """Keeps each label until another is clearly likelier."""
        classes = posterior.argmax(1)
        for frame, shares in enumerate(posterior):
            if self._label is not None:
                classes[frame] = np.argmax(shares / self.switch_odds[self._label])
            self._label = classes[frame]
        return Labels(classes, posterior)


class CausalDecoder(LagDecoder):
    """Labels a frame by its posterior, given all that is known at that frame."""

    @classmethod
    def look_ahead(cls, timing: Timing) -> int:
        """It needs no later row."""
        return 0

    def _weighing(self) -> Weighing:
        """It is the recipe's, since it trades a late change of label against a wrong one."""
        recipe = self.recipe
        return Weighing(recipe.causal_evidence, recipe.causal_hmm_weight, recipe.causal_caution)


class OfflineDecoder(HmmDecoder):
    """Labels a frame by its posterior, given the whole video."""

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        super().__init__(timing, recipe, learnt)
        self._window = WindowDecoder(timing, recipe, learnt)
        self._kept = bytearray()  # Unlike an array, it grows without a second copy.
        # The likelihood that the video ends in each state.
        self.ending = np.ones_like(self.transitions.start)
        if recipe.offline_ending:
            self.ending += learnt.hmm.last[:, None]

    @classmethod
    def look_ahead(cls, timing: Timing) -> None:
        """It waits for the whole video."""

    def _weighing(self) -> Weighing:
        return Weighing(self.recipe.offline_evidence)

    def push(self, outputs: Outputs) -> Labels:
        """Keeps the mean answer for each frame."""
        self._keep(self._window.push(outputs))
        return self.no_labels()

    def finish(self) -> Labels:
        """Labels all frames, and turns the answers into their posteriors in place.

        Priors would take 16 times the answers' memory, so only each block's first is kept, and the
        others are worked out again on the way back.
        """
        self._keep(self._window.finish())
        answers = np.frombuffer(self._kept, np.float32).reshape(-1, self.learnt.gestures)
        transitions = self.transitions
        starts = range(0, len(answers), ROWS_AT_ONCE)
        first_priors = [transitions.start]
        for start in starts[:-1]:
            priors = _priors(transitions, first_priors[-1], self._evidence(answers, start))
            first_priors.append(priors[-1].copy())
        future = self.ending
        for start in reversed(starts):
            evidence = self._evidence(answers, start)
            priors = _priors(transitions, first_priors.pop(), evidence)
            for frame in reversed(range(len(evidence))):
                from_here_on = future * evidence[frame]
                posterior = (priors[frame] * from_here_on).sum(1)
                answers[start + frame] = posterior / posterior.sum()
                future = normalised(transitions.backward(from_here_on))
        return Labels.likeliest(answers)

    def _keep(self, answers: Labels) -> None:
        self._kept += answers.probabilities.astype(np.float32).tobytes()

    def _evidence(self, answers: np.ndarray, start: int) -> np.ndarray:
        return self._likelihoods(answers[start : start + ROWS_AT_ONCE])


def _priors(transitions: Transitions, first: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The forward algorithm: the prior of each frame, and of the one after the last."""
    priors = np.empty((len(evidence) + 1, *first.shape))
    priors[0] = first
    for frame, likelihoods in enumerate(evidence):
        priors[frame + 1] = transitions.forward(normalised(priors[frame] * likelihoods))
    return priors


def _rows_at(rows: np.ndarray, places: np.ndarray, fill: float) -> np.ndarray:
    """The rows at these places, and the fill where there is no such row."""
    found = rows.take(places, axis=0, mode="clip")
    found[(places < 0) | (places >= len(rows))] = fill
    return found

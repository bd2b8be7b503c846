"""Liu and Jiang's RL agent (MICCAI 2018), which labels a video in short and long steps."""

import math
from typing import cast

import numpy as np
import torch
from torch import nn

from raygest.config import Recipe
from raygest.decoding.decoder import Decoder, Labels, Outputs, Timing
from raygest.decoding.sequence_models import SequenceModels
from raygest.models.hmm import DurationHmm
from raygest.models.policy import STEP_LENGTHS
from raygest.models.temporal import TemporalModel
from raygest.models.temporal_networks import StateTcn

AGENT_TCN = "state_tcn"  # The temporal model whose hidden features the agent observes.


class AgentDecoder(Decoder):
    """Labels a whole video by one episode of the agent."""

    def __init__(self, timing: Timing, recipe: Recipe, learnt: SequenceModels) -> None:
        super().__init__(timing, recipe, learnt)
        self._parts: list[Outputs] = []

    @classmethod
    def look_ahead(cls, timing: Timing) -> None:
        """It waits for the whole video."""

    def push(self, outputs: Outputs) -> Labels:
        """Keeps the outputs."""
        self._parts.append(outputs)
        return self.no_labels()

    def finish(self) -> Labels:
        """Labels all frames. The probabilities are the TCN's."""
        assert self.learnt.policy is not None
        outputs = Outputs.joined(self._parts)
        hidden = hidden_features(self.learnt.temporal[AGENT_TCN], outputs.features)
        classes = run_episode(self.learnt.policy, hidden, self.learnt.hmm)
        return Labels(classes, outputs.probabilities[:, :, -1])


@torch.no_grad()
def hidden_features(tcn: TemporalModel, features: np.ndarray) -> np.ndarray:
    """The TCN's hidden features of a video, [frames, channels]."""
    network = cast(StateTcn, tcn.network)
    return network.hidden(tcn.standardised(features))[0].T.numpy()


class Episode:
    """One pass of the agent over a video's hidden features."""

    def __init__(self, hidden: np.ndarray, hmm: DurationHmm) -> None:
        self.classes = np.zeros(len(hidden), int)
        self._hidden = np.pad(hidden, ((0, 2 * max(STEP_LENGTHS)), (0, 0)))
        self._hmm = hmm
        self._position = 0
        self._gesture: int | None = None
        self._frames_in_gesture = 0

    @property
    def is_over(self) -> bool:
        """Whether every frame is labelled."""
        return self._position >= len(self.classes)

    def observation(self) -> np.ndarray:
        """The features here and a step ahead, the last gesture, and the odds of the next."""
        hmm = self._hmm
        last = np.zeros(len(hmm.first))
        prior = hmm.first / hmm.first.sum()
        if self._gesture is not None:
            last[self._gesture] = 1
            follows = hmm.follows[self._gesture]
            overdue = self._frames_in_gesture - hmm.mean_frames[self._gesture]
            deviations = overdue / hmm.deviation_frames[self._gesture]
            stay = math.erfc(deviations / math.sqrt(2)) / 2 if follows.any() else 1
            prior = stay * last + (1 - stay) * follows / max(1, follows.sum())
        seen = self._hidden[[self._position + step for step in (0, *STEP_LENGTHS)]]
        return np.concatenate([seen.ravel(), last, prior], dtype=np.float32)

    def take(self, action: int) -> slice:
        """Labels the next frames, and returns which."""
        gesture, choice = divmod(action, len(STEP_LENGTHS))
        length = STEP_LENGTHS[choice]
        frames = slice(self._position, min(self._position + length, len(self.classes)))
        self.classes[frames] = gesture
        if gesture != self._gesture:
            self._frames_in_gesture = 0
        self._frames_in_gesture += length
        self._gesture = gesture
        self._position = frames.stop
        return frames


@torch.no_grad()
def run_episode(policy: nn.Module, hidden: np.ndarray, hmm: DurationHmm) -> np.ndarray:
    """A class for each frame. Actions are sampled, as in the paper, but with a fixed seed."""
    episode = Episode(hidden, hmm)
    random = np.random.default_rng(0)
    while not episode.is_over:
        logits = policy(torch.from_numpy(episode.observation())).numpy()
        episode.take(int(np.argmax(logits + random.gumbel(size=len(logits)))))
    return episode.classes

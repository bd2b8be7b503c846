"""Trains the walking agent with TRPO from sb3-contrib. It needs the extra `rl`; predicting does not."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import TRPO
from stable_baselines3.common.logger import Logger
from torch import nn

from raygest.data.plan import IGNORED
from raygest.decoding.hmm import DurationHmm
from raygest.decoding.rl_agent import HIDDEN, STEPS, Walk, new_policy

TOTAL_STEPS = 500_000
REWARD_PER_FRAME = 0.1


class Videos(gymnasium.Env):
    """An episode is a walk along one training video."""

    def __init__(
        self, videos: Sequence[tuple[np.ndarray, np.ndarray]], grammar: DurationHmm
    ) -> None:
        self._videos, self._grammar = videos, grammar
        self.action_space = gymnasium.spaces.Discrete(len(STEPS) * len(grammar.first))
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, Walk(videos[0][0], grammar).state().shape
        )

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        hidden, classes = self._videos[int(self.np_random.integers(len(self._videos)))]
        labelled = np.flatnonzero(classes != IGNORED)
        span = slice(labelled[0], labelled[-1] + 1)
        self._walk, self._classes = Walk(hidden[span], self._grammar), classes[span]
        return self._walk.state(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames = self._walk.take(int(action))
        truth = self._classes[frames]
        wrong = np.sum((truth != self._walk.labels[frames]) & (truth != IGNORED))
        return (
            self._walk.state(),
            float(REWARD_PER_FRAME * len(truth) - wrong),
            self._walk.is_over,
            False,
            {},
        )


def fit_policy(
    videos: Sequence[tuple[np.ndarray, np.ndarray]], grammar: DurationHmm, effort: float, seed: int
) -> nn.Module:
    """Learns from each video's hidden features and classes."""
    learner = TRPO(
        "MlpPolicy",
        Videos([video for video in videos if np.any(video[1] != IGNORED)], grammar),
        learning_rate=1e-3,
        n_steps=1024,
        gamma=0.9,
        gae_lambda=0.98,
        target_kl=0.01,
        cg_max_steps=10,
        cg_damping=0.1,
        n_critic_updates=5,
        policy_kwargs={"net_arch": [HIDDEN], "activation_fn": nn.Tanh},
        seed=seed,
        device="cpu",
    )
    learner.set_logger(
        Logger(None, [])
    )  # The default one leaves a folder in the temporary directory.
    learner.learn(max(1, round(effort * TOTAL_STEPS)))
    policy = new_policy(len(grammar.first))
    policy.load_state_dict(
        nn.Sequential(
            *learner.policy.mlp_extractor.policy_net, learner.policy.action_net
        ).state_dict()
    )
    return policy

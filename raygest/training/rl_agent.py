"""Trains the RL agent with TRPO from sb3-contrib. It needs the extra `rl`; predicting does not."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import TRPO
from stable_baselines3.common.logger import Logger
from torch import nn

from raygest.data.plan import IGNORED
from raygest.decoding.rl_agent import Episode
from raygest.models.hmm import DurationHmm
from raygest.models.policy import HIDDEN_UNITS, STEP_LENGTHS, new_policy
from raygest.training.temporal import LabelledFeatures

TOTAL_STEPS = 500_000
REWARD_PER_FRAME = 0.1


class LabellingEnvironment(gymnasium.Env):
    """The agent's environment, in which an episode labels one training video."""

    def __init__(self, videos: Sequence[LabelledFeatures], hmm: DurationHmm) -> None:
        self._videos = videos
        self._hmm = hmm
        observation = Episode(videos[0].features, hmm).observation()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, observation.shape)
        self.action_space = gymnasium.spaces.Discrete(len(STEP_LENGTHS) * len(hmm.first))

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Begins on the labelled span of a random video."""
        super().reset(seed=seed)
        video = self._videos[int(self.np_random.integers(len(self._videos)))]
        labelled = np.flatnonzero(video.classes != IGNORED)
        span = slice(labelled[0], labelled[-1] + 1)
        self._episode = Episode(video.features[span], self._hmm)
        self._truth = video.classes[span]
        return self._episode.observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Rewards each frame that the step covers, and charges for each that it gets wrong."""
        frames = self._episode.take(int(action))
        truth = self._truth[frames]
        wrong = np.sum((truth != self._episode.classes[frames]) & (truth != IGNORED))
        reward = float(REWARD_PER_FRAME * len(truth) - wrong)
        return self._episode.observation(), reward, self._episode.is_over, False, {}


def fit_policy(
    videos: Sequence[LabelledFeatures], hmm: DurationHmm, *, effort: float, seed: int
) -> nn.Module:
    """Learns the agent's policy from the TCN's hidden features of each video."""
    labelled = [video for video in videos if np.any(video.classes != IGNORED)]
    learner = TRPO(
        "MlpPolicy",
        LabellingEnvironment(labelled, hmm),
        learning_rate=1e-3,
        n_steps=1024,
        gamma=0.9,
        gae_lambda=0.98,
        target_kl=0.01,
        cg_max_steps=10,
        cg_damping=0.1,
        n_critic_updates=5,
        policy_kwargs={"net_arch": [HIDDEN_UNITS], "activation_fn": nn.Tanh},
        seed=seed,
        device="cpu",
    )
    learner.set_logger(Logger(None, []))  # The default one leaves a temporary folder behind.
    learner.learn(max(1, round(effort * TOTAL_STEPS)))
    learnt = nn.Sequential(*learner.policy.mlp_extractor.policy_net, learner.policy.action_net)
    policy = new_policy(len(hmm.first))
    policy.load_state_dict(learnt.state_dict())
    return policy

"""The policy network of Liu and Jiang's reinforcement learning (RL) agent (MICCAI 2018)."""

from torch import nn

STEP_LENGTHS = (4, 21)
TCN_FEATURES = 32
HIDDEN_UNITS = 64


def new_policy(gestures: int) -> nn.Sequential:
    """From what the agent observes to a logit for each pair of a gesture and a step length."""
    observed = (1 + len(STEP_LENGTHS)) * TCN_FEATURES + 2 * gestures
    actions = len(STEP_LENGTHS) * gestures
    return nn.Sequential(
        nn.Linear(observed, HIDDEN_UNITS), nn.Tanh(), nn.Linear(HIDDEN_UNITS, actions)
    )

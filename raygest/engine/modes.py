"""The modes: each turns a video's network outputs into labels, and states how far it looks ahead."""

import numpy as np

from raygest.config import SNIPPET_FRAMES, Recipe
from raygest.engine import decoders
from raygest.engine.predictor import Outputs


def decode(mode: str, outputs: Outputs, recipe: Recipe) -> np.ndarray:
    """A class for each frame."""
    if mode == "snippet":
        return decoders.snippet(outputs.probabilities).argmax(1)
    return decoders.window(outputs.probabilities, recipe.snippet_stride).argmax(1)


def look_ahead_seconds(mode: str, recipe: Recipe) -> float | None:
    """No frame later than this changes a mode's answer. None stands for the whole video."""
    frames = 0 if mode == "snippet" else decoders.window_reach(SNIPPET_FRAMES, recipe.snippet_stride)
    return frames / recipe.fps

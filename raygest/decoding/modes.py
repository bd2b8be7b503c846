"""A mode makes labels from a frame model's outputs: optionally through a temporal model, then by a decoder."""

from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.decoding import hmm as grammar
from raygest.decoding import window as decoders
from raygest.decoding.hmm import DurationHmm
from raygest.decoding.rl_agent import hidden_features, new_policy, walk
from raygest.inference.predictor import Outputs
from raygest.storage.tensors import below, prefixed
from raygest.training.temporal import DESIGNS, TemporalModel

LAG_SECONDS = 3


@dataclass(frozen=True)
class Mode:
    decoder: Literal["snippet", "window", "causal", "lag", "offline", "walk"] = "snippet"
    temporal: str | None = None
    fps: float | None = None  # Below the recipe's, if given.


MODES = {
    "snippet": Mode("snippet"),
    "window": Mode("window"),
    "snippet_5fps": Mode("snippet", fps=5),
    "window_5fps": Mode("window", fps=5),
    "causal": Mode("causal"),
    "lag": Mode("lag"),
    "offline": Mode("offline"),
    "st_cnn": Mode(temporal="st_cnn"),
    "tcn_causal": Mode(temporal="tcn_causal"),
    "tcn_10": Mode(temporal="tcn_10"),
    "tcn_75": Mode(temporal="tcn_75"),
    "tcn_rl": Mode("walk", "state_tcn"),
    "lstm": Mode(temporal="lstm"),
    "lstm_lag": Mode("lag", "lstm"),
    "ms_tcn": Mode(temporal="ms_tcn"),
    "ms_tcn_offline": Mode("offline", "ms_tcn"),
}


@dataclass(eq=False)
class Labeller:
    """All that a fold learns after its frame model."""

    grammar: DurationHmm
    temporal: dict[str, TemporalModel] = field(default_factory=dict)
    policy: nn.Module | None = None

    def classes(self, name: str, outputs: Outputs, recipe: Recipe) -> np.ndarray:
        """A class for every `thinning(name, recipe)`th frame."""
        mode, every = MODES[name], thinning(name, recipe)
        if mode.temporal and mode.decoder == "walk" and self.policy:
            return walk(
                self.policy,
                hidden_features(self.temporal[mode.temporal], outputs.features),
                self.grammar,
            )
        source = (
            self.temporal[mode.temporal].probabilities(outputs.features)
            if mode.temporal
            else outputs.probabilities
        )
        probabilities, stride = source[::every], recipe.snippet_stride // every
        if mode.decoder == "snippet":
            return decoders.snippet(probabilities).argmax(1)
        if mode.decoder == "window":
            return decoders.window(probabilities, stride).argmax(1)
        return grammar.decode(
            self.grammar,
            decoders.columns_by_age(probabilities, stride),
            recipe.fps,
            _lag(name, recipe),
        )

    def tensors(self) -> dict[str, Tensor]:
        tensors = prefixed(
            "grammar", {key: torch.from_numpy(array) for key, array in asdict(self.grammar).items()}
        )
        for name, model in self.temporal.items():
            tensors |= prefixed(name, model.state_dict())
        return tensors | prefixed("policy", self.policy.state_dict() if self.policy else {})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Labeller":
        labeller = cls(
            DurationHmm(
                **{key: tensor.numpy() for key, tensor in below("grammar", tensors).items()}
            )
        )
        classes = len(labeller.grammar.first)
        for name in DESIGNS:
            if state := below(name, tensors):
                labeller.temporal[name] = TemporalModel(name, len(state["mean"]), classes).eval()
                labeller.temporal[name].load_state_dict(state)
        if state := below("policy", tensors):
            labeller.policy = new_policy(classes)
            labeller.policy.load_state_dict(state)
        return labeller


def temporal_models(recipe: Recipe) -> list[str]:
    """Those that a recipe's modes need. Modes share them, and they share the frame model."""
    return sorted({temporal for name in recipe.modes if (temporal := MODES[name].temporal)})


def thinning(name: str, recipe: Recipe) -> int:
    return round(recipe.fps / (MODES[name].fps or recipe.fps))


def look_ahead_seconds(name: str, recipe: Recipe) -> float | None:
    """No frame later than this changes a mode's answer. None stands for the whole video."""
    mode = MODES[name]
    reach, lag = DESIGNS[mode.temporal].reach if mode.temporal else 0, _lag(name, recipe)
    return (
        None
        if reach is None or lag is None
        else round((recipe.frames_ahead + reach + lag) / recipe.fps, 6)
    )


def _lag(name: str, recipe: Recipe) -> int | None:
    """The frames that a mode's decoder waits for."""
    every = thinning(name, recipe)
    window = every * decoders.window_reach(
        len(recipe.labelled_offsets), recipe.snippet_stride // every
    )
    lags = {"snippet": 0, "causal": 0, "window": window, "lag": int(LAG_SECONDS * recipe.fps)}
    return lags.get(MODES[name].decoder)

"""Runs a temporal model on features as they arrive, with the answers it gives a whole video."""

import numpy as np
import torch

from raygest.decoding.decoder import Outputs
from raygest.models.temporal import TemporalModel, as_probabilities
from raygest.models.temporal_networks import Lstm, LstmState

ALIGNMENT = 4  # The TCNs pool four frames into one, counted from the start of the video.


class ConvolutionStage:
    """Runs a convolutional model again over the frames that its new answers depend on."""

    def __init__(self, model: TemporalModel) -> None:
        self._model = model
        self._kept: list[Outputs] = []
        self._answered = 0  # How many of the kept rows.

    def push(self, outputs: Outputs) -> Outputs | None:
        """The rows that no later frame can change, if any, with the model's probabilities."""
        self._kept.append(outputs._replace(probabilities=np.empty((outputs.frames, 0))))
        ahead = self._model.design.frames_ahead
        if ahead is None:
            return None
        return self._answer(held_back=ahead)

    def finish(self) -> Outputs | None:
        """The rows that were held back, if any."""
        return self._answer(held_back=0) if self._kept else None

    def _answer(self, held_back: int) -> Outputs | None:
        kept = Outputs.joined(self._kept)
        end = kept.frames - held_back
        if end <= self._answered:
            return None
        answers = Outputs(self._model.probabilities(kept.features), kept.features)
        new = answers.rows(slice(self._answered, end))
        behind = self._model.design.frames_behind
        forgotten = 0 if behind is None else max(0, end - behind) // ALIGNMENT * ALIGNMENT
        self._kept = [kept.rows(slice(forgotten, None))]
        self._answered = end - forgotten
        return new


class RecurrentStage:
    """Runs an LSTM on from its last state."""

    def __init__(self, model: TemporalModel, lstm: Lstm) -> None:
        self._model = model
        self._lstm = lstm
        self._state: LstmState | None = None

    @torch.no_grad()
    def push(self, outputs: Outputs) -> Outputs:
        """The same rows, with the model's probabilities."""
        x = self._model.standardised(outputs.features)
        logits, self._state = self._lstm.advance(x, self._state)
        return Outputs(as_probabilities(logits), outputs.features)

    def finish(self) -> None:
        """It holds nothing back."""


def temporal_stage(model: TemporalModel) -> ConvolutionStage | RecurrentStage:
    """The stage that runs a temporal model along one video."""
    if isinstance(model.network, Lstm):
        return RecurrentStage(model, model.network)
    return ConvolutionStage(model)

"""A mode's route for a whole video, as operations that ONNX has.

The decoders in `decoding/` keep state between frames, which no exporter can trace. These give the
same labels, and a test holds them to that. Loops over frames are the ONNX functions in `LOOPS`.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.decoding.hmm import FLOOR, CausalDecoder, HmmDecoder, LagDecoder, OfflineDecoder
from raygest.decoding.modes import Route
from raygest.decoding.window import SnippetDecoder, WindowDecoder, columns_by_age
from raygest.errors import InputError
from raygest.inference.model import Model
from raygest.metrics.calibration import TINY
from raygest.models.hmm import STATES

DOMAIN = "raygest"
OPSET = 20
EXPORTABLE = (SnippetDecoder, WindowDecoder, CausalDecoder, LagDecoder, OfflineDecoder)
LOOPS = [
    """Priors (evidence, first, transitions) => (priors) {
        last, priors = Scan <num_scan_inputs = 1, body = step (prior, likelihood) => (next, same) {
            joint = Mul (prior, likelihood)
            total = ReduceSum (joint)
            belief = Div (joint, total)
            next = MatMul (belief, transitions)
            same = Identity (prior)
        }> (first, evidence)
    }""",
    """Steady (posteriors, first, odds) => (labels) {
        last, labels = Scan <num_scan_inputs = 1, body = step (held, shares) => (next, label) {
            needed = Gather (odds, held)
            margins = Div (shares, needed)
            next = ArgMax <keepdims = 0> (margins)
            label = Identity (next)
        }> (first, posteriors)
    }""",
]


class WholeRoute(nn.Module):
    """From a whole video's features, or without a temporal model its probabilities, to labels."""

    ages: Tensor
    start: Tensor
    transitions: Tensor
    gesture_weights: Tensor
    switch_odds: Tensor
    ending: Tensor

    def __init__(self, model: Model, mode: str) -> None:
        super().__init__()
        self.route = Route.of(mode, model.recipe)
        if self.route.mode.decoder not in EXPORTABLE:
            raise InputError(f"the mode {mode} cannot be exported; name another with --mode")
        self.timing = self.route.timing
        learnt = model.sequence_models
        self.decoder = self.route.mode.decoder(self.timing, model.recipe, learnt)
        self.temporal = learnt.temporal[self.route.temporal] if self.route.temporal else None
        self.temperature = model.confidence.temperatures.get(mode, 1)
        each_column = np.eye(self.timing.columns, dtype=np.float32)[None]
        ages = columns_by_age(each_column, self.timing.stride)[0].copy()
        self.register_buffer("ages", torch.from_numpy(ages))
        if isinstance(self.decoder, HmmDecoder):
            steps = self.decoder.transitions
            each_state = np.eye(steps.start.size).reshape(-1, *steps.start.shape)
            self.register_buffer("start", torch.from_numpy(steps.start).flatten())
            self.register_buffer("transitions", torch.tensor(steps.forward(each_state)).flatten(1))
            self.register_buffer("gesture_weights", torch.from_numpy(self.decoder.gesture_weights))
        if isinstance(self.decoder, LagDecoder):
            self.register_buffer("switch_odds", torch.from_numpy(self.decoder.switch_odds))
        if isinstance(self.decoder, OfflineDecoder):
            self.register_buffer("ending", torch.from_numpy(self.decoder.ending).flatten())

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The class [frames] and the probabilities [frames, gestures] of each labelled frame."""
        if self.temporal:
            x = (rows - self.temporal.mean) / self.temporal.deviation
            logits = self.temporal.network(x.T[None])[-1]
            by_column = logits if logits.ndim == 3 else logits[:, None]
            rows = by_column.softmax(0).permute(2, 0, 1)
        probabilities = self._decoded(rows[:: self.route.thinning])
        labels = probabilities.argmax(1)
        if isinstance(self.decoder, LagDecoder):
            labels = _loop("Steady", [probabilities, labels[0], self.switch_odds], like=labels)
        powers = probabilities.float().clamp(min=float(TINY)) ** (1 / self.temperature)
        return labels, _normalised(powers)

    def _decoded(self, rows: Tensor) -> Tensor:
        if isinstance(self.decoder, SnippetDecoder):
            return rows[:, :, -1]
        means = self._means(rows)
        if not isinstance(self.decoder, HmmDecoder):
            return means[-1]
        weighted = (means.double() + FLOOR) * self.gesture_weights
        likelihoods = weighted**self.decoder.evidence_weight
        evidence = likelihoods.repeat_interleave(STATES, dim=-1)
        complete = evidence[-1]
        priors = _loop("Priors", [complete, self.start, self.transitions], like=complete)
        lag = self.decoder.look_ahead(self.timing)
        if lag is None:
            backwards = [complete.flip(0), self.ending, self.transitions.T]
            states = priors * complete * _loop("Priors", backwards, like=complete).flip(0)
        else:
            states = self._smoothed(priors, evidence, lag)
        posterior = states.unflatten(1, (-1, STATES)).sum(2)
        weight = self.decoder.weighing.hmm_weight
        if weight < 1:  # Only with no look-ahead, so the answers are the newest.
            posterior = posterior**weight * weighted[0] ** (1 - weight)
        return _normalised(posterior)

    def _means(self, rows: Tensor) -> Tensor:
        """[age, frame, gesture]: the mean of the answers for a frame that are at most so old."""
        by_age = (rows @ self.ages).permute(2, 0, 1)
        return _normalised(_shifted(by_age, range(len(by_age)), fill=0).cumsum(0))

    def _smoothed(self, priors: Tensor, evidence: Tensor, lag: int) -> Tensor:
        """Each frame's states, given what is known `lag` frames later."""
        oldest = len(evidence) - 1
        incomplete = max(0, oldest - lag)
        offsets = range(-incomplete, lag + 1)
        ages = torch.tensor([min(oldest, lag - offset) for offset in offsets])
        around = _shifted(evidence.index_select(0, ages), offsets, fill=1)
        frames = torch.arange(priors.shape[0])
        prior = priors.index_select(0, (frames - incomplete).clamp(min=0))
        for place, offset in enumerate(offsets[:incomplete]):
            advanced = _normalised(prior * around[place]) @ self.transitions
            prior = torch.where(frames[:, None] >= -offset, advanced, prior)
        future = torch.ones_like(prior)
        backwards = self.transitions.T
        for place in range(incomplete + lag, incomplete, -1):
            future = _normalised((future * around[place]) @ backwards)
        return prior * around[incomplete] * future


def _loop(name: str, inputs: list[Tensor], like: Tensor) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{name}", inputs, dtype=like.dtype, shape=like.shape, version=1
    )


def _shifted(layers: Tensor, offsets: range, fill: float) -> Tensor:
    """[layer, frame, n], with each layer's rows from its offset later, or else the fill."""
    before = max(0, -offsets[0])
    padded = F.pad(layers, (0, 0, before, offsets[-1]), value=fill)
    places = torch.tensor(offsets)[:, None] + before + torch.arange(layers.shape[1])
    return padded.gather(1, places[:, :, None].expand_as(layers))


def _normalised(rows: Tensor) -> Tensor:
    return rows / rows.sum(-1, keepdim=True)

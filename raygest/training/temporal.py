"""Temporal models, which learn from a trained frame model's features of the training videos."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.data.plan import IGNORED
from raygest.models.temporal import EncoderDecoderTcn, Lstm, MsTcn, StateTcn, StCnn
from raygest.training.loop import Curve, curve_of

Optimiser = Callable[..., torch.optim.Optimizer]
RMSPROP: Optimiser = partial(torch.optim.RMSprop, lr=1e-3, alpha=0.9)


@dataclass(frozen=True)
class Design:
    build: Callable[[int, int], nn.Module]  # From the numbers of features and classes.
    reach: int | None  # Frames ahead that it sees. None stands for the whole video.
    optimiser: Optimiser
    epochs: int
    videos_per_step: int = 1
    class_weights: bool = False
    smoothness: float = 0
    corrupts: bool = False


DESIGNS = {
    "st_cnn": Design(partial(StCnn, length=200), 100, partial(torch.optim.Adam, lr=1e-3), 200, 8),
    "tcn_causal": Design(partial(EncoderDecoderTcn, length=10, causal=True), 3, RMSPROP, 200, 8),
    "tcn_10": Design(partial(EncoderDecoderTcn, length=10), 33, RMSPROP, 200, 8),
    "tcn_75": Design(partial(EncoderDecoderTcn, length=75), 225, RMSPROP, 200, 8),
    "state_tcn": Design(
        StateTcn,
        None,
        partial(torch.optim.Adam, lr=1e-5, weight_decay=1e-4),
        300,
        class_weights=True,
    ),
    "ms_tcn": Design(
        MsTcn, None, partial(torch.optim.Adam, lr=5e-4), 50, smoothness=0.15, corrupts=True
    ),
    "lstm": Design(Lstm, 0, partial(torch.optim.Adam, lr=1e-3), 50, smoothness=0.15, corrupts=True),
}


class TemporalModel(nn.Module):
    """A temporal network, with the training videos' mean and deviation of each feature."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, channels: int, classes: int) -> None:
        super().__init__()
        self.network = DESIGNS[name].build(channels, classes)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def standardised(self, features: np.ndarray) -> Tensor:
        """[T, channels] as the network's input."""
        return ((torch.tensor(features, device=self.mean.device) - self.mean) / self.deviation).T[
            None
        ]

    @torch.no_grad()
    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """[T, classes, 1]: like a frame model's, with one column."""
        return self.network(self.standardised(features))[-1].softmax(0).T[:, :, None].cpu().numpy()


def fit_temporal(
    name: str,
    videos: Sequence[tuple[np.ndarray, np.ndarray]],
    classes: int,
    effort: float,
    seed: int,
    device: torch.device,
    report: Callable[[float], None],
) -> tuple[TemporalModel, Curve]:
    """Trains on each video's features and classes. `report` is given the share that is done."""
    design, random = DESIGNS[name], np.random.default_rng(seed)
    torch.manual_seed(seed)
    model = TemporalModel(name, videos[0][0].shape[1], classes)
    frames = sum(len(features) for features, _ in videos)
    mean = sum(features.sum(0, dtype=np.float64) for features, _ in videos) / frames
    variance = sum(((features - mean) ** 2).sum(0) for features, _ in videos) / frames
    model.mean.copy_(torch.from_numpy(mean))
    # A feature that is nearly dead in training must not be blown up where a new video wakes it.
    model.deviation.copy_(torch.from_numpy(np.sqrt(variance + 0.01 * np.mean(variance) + 1e-12)))
    model.to(device)
    examples = [
        (model.standardised(x), torch.tensor(y, dtype=torch.long, device=device)) for x, y in videos
    ]
    counts = torch.cat([y[y != IGNORED] for _, y in examples]).bincount(minlength=classes)
    weights = 1 / counts.clamp(min=1) if design.class_weights else None

    optimiser, losses = (
        design.optimiser(model.parameters()),
        torch.zeros(math.ceil(effort * design.epochs), device=device),
    )
    with torch.backends.cudnn.flags(
        enabled=True, benchmark=False
    ):  # Autotuning would start anew for every length.
        for epoch in range(len(losses)):
            for batch in np.array_split(
                random.permutation(len(examples)), math.ceil(len(examples) / design.videos_per_step)
            ):
                optimiser.zero_grad()
                for x, y in (examples[index] for index in batch):
                    x, y = _corrupted(x, y, random) if design.corrupts else (x, y)
                    loss = _loss(model.network(x), y, weights, design.smoothness)
                    (loss / len(batch)).backward()
                    losses[epoch] += loss.detach() / len(examples)
                optimiser.step()
            report((epoch + 1) / len(losses))
    return model.cpu().eval(), curve_of(losses, len(losses), f"the {name} model")


def _loss(logits: Tensor, classes: Tensor, weights: Tensor | None, smoothness: float) -> Tensor:
    log_p, labelled = logits.log_softmax(1), classes != IGNORED
    total = F.nll_loss(
        log_p, classes.expand(len(logits), -1), weights, ignore_index=IGNORED, reduction="sum"
    )
    count = (labelled if weights is None else weights[classes] * labelled).sum()
    jumps = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=16)
    return total / count.clamp(min=1e-9) + smoothness * jumps.mean(1).sum() / len(classes)


def _corrupted(x: Tensor, classes: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Another pace, missing channels, and spans from elsewhere in the video.

    The frame model knows its training videos by heart, so without such faults there is nothing to learn to mend.
    """
    frames = (
        np.arange(0, len(classes), np.exp(random.uniform(-0.4, 0.4)))
        .astype(int)
        .clip(max=len(classes) - 1)
    )
    shown = frames.copy()
    for start, source in random.integers(len(frames), size=(len(frames) // 40, 2)):
        span = min(random.integers(2, 16), len(frames) - max(start, source))
        shown[start : start + span] = frames[source : source + span]
    return F.dropout1d(x[:, :, shown], 0.3), classes[frames]

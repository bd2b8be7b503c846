"""Temporal models, which relabel a video from its frame network's features, and their table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from raygest.models.ensemble import TemporalEnsemble
from raygest.models.temporal_networks import (
    DilatedTcn,
    EncoderDecoderTcn,
    FrameClassifier,
    Lstm,
    MsTcn,
    StateTcn,
    StCnn,
)
from raygest.own_code import import_class

Optimiser = Callable[..., torch.optim.Optimizer]


@dataclass(frozen=True)
class OnWholeVideos:
    """Training in which each step takes some whole videos."""

    optimiser: Optimiser
    epochs: int
    videos_per_step: int = 1
    class_weights: bool = False
    """Whether rare gestures weigh more in the loss."""
    smoothness: float = 0
    """The weight of MS-TCN's penalty on changes from frame to frame."""
    augments: bool = False
    """Whether features get time warping, channel dropout and swapped spans."""


@dataclass(frozen=True)
class OnWindows:
    """Training in which each step takes short windows, from augmented views of the videos."""

    steps: int
    windows_per_step: int = 8
    frames: int = 160
    views: int = 3
    """How often the frame network sees each training video, each time warped in time and space."""
    learning_rate: float = 3e-3


@dataclass(frozen=True)
class TemporalDesign:
    """A temporal network, the frames that it sees, and how it is trained."""

    build: Callable[[int, int], nn.Module]
    """Makes the network, from the numbers of features and gestures."""
    training: OnWholeVideos | OnWindows
    frames_ahead: int | None = None
    """The later frames that an answer depends on. None stands for the whole video."""
    frames_behind: int | None = None
    """At most so many earlier frames matter. None stands for all of them."""
    columns: int = 1
    """How many frames it answers for at each frame: that one, and those just before it."""


def _lea_tcn(length: int, frames_ahead: int, causal: bool = False) -> TemporalDesign:
    rmsprop = partial(torch.optim.RMSprop, lr=1e-3, alpha=0.9)
    return TemporalDesign(
        partial(EncoderDecoderTcn, length=length, causal=causal),
        OnWholeVideos(rmsprop, epochs=200, videos_per_step=8),
        frames_ahead=frames_ahead,
        frames_behind=6 * length if causal else 3 * length + 3,
    )


def _adam(rate: float, weight_decay: float = 0) -> Optimiser:
    return partial(torch.optim.Adam, lr=rate, weight_decay=weight_decay)


TEMPORAL_MODELS = {
    "dilated_causal": TemporalDesign(
        partial(DilatedTcn, layers=5, columns=16),
        OnWindows(steps=400),
        frames_ahead=0,
        frames_behind=77,
        columns=16,
    ),
    "dilated": TemporalDesign(
        partial(DilatedTcn, layers=6), OnWindows(steps=400), frames_ahead=63, frames_behind=63
    ),
    "long_causal": TemporalDesign(
        partial(DilatedTcn, layers=8, columns=4),
        OnWindows(steps=400, windows_per_step=4, frames=1024, views=1),
        frames_ahead=0,
        frames_behind=513,
        columns=4,
    ),
    "long": TemporalDesign(
        partial(DilatedTcn, layers=9),
        OnWindows(steps=400, windows_per_step=4, frames=1024, views=1),
        frames_ahead=511,
        frames_behind=511,
    ),
    "linear": TemporalDesign(
        FrameClassifier,
        OnWindows(steps=400, windows_per_step=512, frames=1),
        frames_ahead=0,
        frames_behind=0,
    ),
    "st_cnn": TemporalDesign(
        partial(StCnn, length=200),
        OnWholeVideos(_adam(1e-3), epochs=200, videos_per_step=8),
        frames_ahead=100,
        frames_behind=99,
    ),
    "tcn_causal": _lea_tcn(10, frames_ahead=3, causal=True),
    "tcn_10": _lea_tcn(10, frames_ahead=33),
    "tcn_75": _lea_tcn(75, frames_ahead=225),
    "state_tcn": TemporalDesign(
        StateTcn, OnWholeVideos(_adam(1e-5, weight_decay=1e-4), epochs=300, class_weights=True)
    ),
    "ms_tcn": TemporalDesign(
        MsTcn, OnWholeVideos(_adam(5e-4), epochs=50, smoothness=0.15, augments=True)
    ),
    "lstm": TemporalDesign(
        Lstm, OnWholeVideos(_adam(1e-3), epochs=50, smoothness=0.15, augments=True), frames_ahead=0
    ),
}


class TemporalNetwork(nn.Module):
    """The base of the user's own temporal model, which is built from `channels` and `gestures`.

    Its `forward` turns one video's standardised features [1, channels, frames] into logits
    [1, gestures, frames]. A model of several stages gives each one's, along the first axis.
    """

    frames_ahead: ClassVar[int | None] = None
    """The later frames that an answer depends on. None stands for the whole video."""
    frames_behind: ClassVar[int | None] = None
    """At most so many earlier frames matter. With None, a stream keeps them all."""
    learning_rate: ClassVar[float] = 1e-3
    """Adam's rate."""
    epochs: ClassVar[int] = 50
    """Passes over the training videos, at a `temporal_effort` of 1."""


def temporal_design(name: str) -> TemporalDesign:
    """A row of the table, or the design of the user's own class, which is imported."""
    if name in TEMPORAL_MODELS:
        return TEMPORAL_MODELS[name]
    own = import_class(name, TemporalNetwork)
    training = OnWholeVideos(_adam(own.learning_rate), own.epochs, smoothness=0.15, augments=True)
    return TemporalDesign(own, training, own.frames_ahead, own.frames_behind)


class TemporalModel(nn.Module):
    """A temporal network, with the training videos' mean and deviation of each feature.

    The features of an ensemble come with the `widths` of its members. A design that trains on
    windows then has a network for each.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, channels: int, gestures: int, widths: Sequence[int] = ()) -> None:
        super().__init__()
        self.name = name
        self.gestures = gestures
        self.design = temporal_design(name)
        self.network: nn.Module
        if widths and isinstance(self.design.training, OnWindows):
            build = self.design.build
            self.network = TemporalEnsemble(lambda own: build(own, gestures), channels, widths)
        else:
            self.network = self.design.build(channels, gestures)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def standardised(self, features: np.ndarray) -> Tensor:
        """Features [frames, channels] as the network's input [1, channels, frames]."""
        return self.scaled(features).T[None]

    def scaled(self, features: np.ndarray) -> Tensor:
        """Features with their channels last, less the mean and over the deviation."""
        x = torch.tensor(features, dtype=torch.float32, device=self.mean.device)
        return x.sub_(self.mean).div_(self.deviation)

    @torch.no_grad()
    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """The answers for a whole video, shaped like a frame network's."""
        return as_probabilities(self.network(self.standardised(features)))


def as_probabilities(logits: Tensor) -> np.ndarray:
    """A temporal network's last stage as probabilities [frames, gestures, columns]."""
    last_stage = logits[-1]
    by_column = last_stage.reshape(len(last_stage), -1, last_stage.shape[-1])
    return by_column.softmax(0).permute(2, 0, 1).cpu().numpy()

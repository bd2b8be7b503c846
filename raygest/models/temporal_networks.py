"""Temporal networks. Each turns a video's features [1, channels, T] into logits [1, gestures, T].

A network of several stages gives each stage's logits, along the first axis.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygest.models.ops.fourier import convolve_by_fft, is_faster_by_fft

DILATED_WIDTH = 48

LstmState = tuple[Tensor, Tensor]


class TemporalConv(nn.Conv1d):
    """A convolution that keeps the length. It sees `length // 2` frames ahead, unless causal."""

    def __init__(self, inputs: int, outputs: int, length: int, causal: bool = False) -> None:
        super().__init__(inputs, outputs, length)
        ahead = 0 if causal else length // 2
        self._padding = (length - 1 - ahead, ahead)

    def forward(self, x: Tensor) -> Tensor:
        """Pads with zeros, and convolves."""
        padded = F.pad(x, self._padding)
        # Prediction stays direct: there, not even rounding may reach past the look-ahead.
        if self.training and is_faster_by_fft(x, self.weight):
            return convolve_by_fft(padded, self.weight, self.bias)
        return super().forward(padded)


class MaxNormalisation(nn.Module):
    """Lea's channel normalisation, along any axis."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        """Divides by the largest magnitude."""
        return x / (x.abs().amax(self._axis, keepdim=True) + 1e-5)


class StCnn(nn.Sequential):
    """The ST-CNN of Lea et al. (ECCV 2016): one long convolution."""

    def __init__(self, channels: int, gestures: int, length: int) -> None:
        super().__init__(
            TemporalConv(channels, 64, length), nn.ReLU(), TemporalConv(64, gestures, 1)
        )


class EncoderDecoderTcn(nn.Sequential):
    """The temporal convolutional network (TCN) of Lea et al. (CVPR 2017)."""

    def __init__(self, channels: int, gestures: int, length: int, causal: bool = False) -> None:
        def block(inputs: int, outputs: int) -> nn.Module:
            conv = TemporalConv(inputs, outputs, length, causal)
            return nn.Sequential(conv, nn.Dropout1d(0.3), nn.ReLU(), MaxNormalisation(1))

        super().__init__(
            block(channels, 64),
            nn.MaxPool1d(2),
            block(64, 96),
            nn.MaxPool1d(2),
            nn.Upsample(scale_factor=2),
            block(96, 96),
            nn.Upsample(scale_factor=2),
            block(96, 64),
            TemporalConv(64, gestures, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Pads the video to a length that pooling divides, and scores its frames."""
        frames = x.shape[2]
        padded = F.pad(x, (0, -frames % 4), value=-1)
        return super().forward(padded)[:, :, :frames]


class StateTcn(nn.Module):
    """The TCN of Liu and Jiang (MICCAI 2018), whose hidden features their RL agent observes."""

    def __init__(self, channels: int, gestures: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((channels, 64), (64, 96), (96, 128)):
            conv = TemporalConv(inputs, outputs, 51)
            layers += [conv, MaxNormalisation(2), nn.ReLU(), nn.MaxPool1d(2)]
        for inputs, outputs in ((128, 96), (96, 64), (64, 64)):
            # At stride 1, their transposed convolution is a plain one.
            conv = TemporalConv(inputs, outputs, 51)
            layers += [nn.Upsample(scale_factor=2), conv, MaxNormalisation(2), nn.ReLU()]
        self.body = nn.Sequential(*layers, TemporalConv(64, 32, 1))
        self.head = nn.Sequential(nn.ReLU(), TemporalConv(32, gestures, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Scores each frame."""
        return self.head(self.hidden(x))

    def hidden(self, x: Tensor) -> Tensor:
        """32 hidden features of each frame."""
        frames = x.shape[2]
        return self.body(F.pad(x, (0, -frames % 8)))[:, :, :frames]


class MsTcn(nn.Module):
    """The MS-TCN of Abu Farha and Gall (CVPR 2019): four stages, each refining the one before."""

    def __init__(self, channels: int, gestures: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        for inputs in (channels, gestures, gestures, gestures):
            first = TemporalConv(inputs, 64, 1)
            layers = [_DilatedResidual(2**depth) for depth in range(10)]
            self.stages.append(nn.Sequential(first, *layers, TemporalConv(64, gestures, 1)))

    def forward(self, x: Tensor) -> Tensor:
        """Each stage's scores of each frame."""
        logits = []
        for stage in self.stages:
            logits.append(stage(x))
            x = logits[-1].softmax(1)
        return torch.cat(logits)


class _DilatedResidual(nn.Sequential):
    def __init__(self, dilation: int) -> None:
        wide = nn.Conv1d(64, 64, 3, padding=dilation, dilation=dilation)
        super().__init__(wide, nn.ReLU(), nn.Conv1d(64, 64, 1), nn.Dropout(0.5))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Lstm(nn.Module):
    """An LSTM that runs forwards only, so it is causal."""

    def __init__(self, channels: int, gestures: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(TemporalConv(channels, 64, 1), nn.ReLU())
        self.recurrent = nn.LSTM(64, 64, batch_first=True)
        self.head = TemporalConv(64, gestures, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Scores each frame, from the start of a video."""
        logits, _ = self.advance(x, None)
        return logits

    def advance(self, x: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        """Scores the frames that follow a state, and gives the state after them."""
        hidden, after = self.recurrent(self.narrow(x).mT, state)
        return self.head(hidden.mT), after


class FrameClassifier(nn.Conv1d):
    """A linear classifier of each frame on its own, which takes batches."""

    def __init__(self, channels: int, gestures: int) -> None:
        super().__init__(channels, gestures, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Logits [batch, gestures, 1, T]."""
        return super().forward(x)[:, :, None]


class DilatedTcn(nn.Module):
    """A small stack of dilated residual convolutions, which takes batches.

    It gives logits [batch, gestures, columns, T]. With several columns it is causal, and answers
    for that many of its newest frames, as the 3D network does. With one it looks both ways.
    """

    def __init__(self, channels: int, gestures: int, *, layers: int, columns: int = 1) -> None:
        super().__init__()
        self._columns = columns
        self.narrow = nn.Sequential(nn.Dropout1d(0.4), nn.Conv1d(channels, DILATED_WIDTH, 1))
        self.layers = nn.ModuleList(
            nn.Linear(3 * DILATED_WIDTH, DILATED_WIDTH) for _ in range(layers)
        )
        self.dropout = nn.Dropout1d(0.2)
        self.head = nn.Linear(DILATED_WIDTH, gestures)
        if columns > 1:
            self.hindsight = nn.Linear(DILATED_WIDTH, gestures * columns)

    def forward(self, x: Tensor) -> Tensor:
        """Scores each frame."""
        hidden = self.narrow(x).mT  # With channels last, a convolution is one matrix product.
        for depth, layer in enumerate(self.layers):
            change = layer(self._taps(hidden, dilation=2**depth)).relu()
            hidden = hidden + self.dropout(change.mT).mT
        logits = self.head(hidden).mT
        if self._columns == 1:
            return logits[:, :, None]
        # An earlier frame's score is the one that it got then, corrected by what is known now.
        earlier = F.pad(logits, (self._columns - 1, 0)).unfold(2, self._columns, 1).mT
        return earlier + self.hindsight(hidden).mT.unflatten(1, (-1, self._columns))

    def _taps(self, hidden: Tensor, dilation: int) -> Tensor:
        """Three frames side by side for each frame of [batch, T, channels]."""
        frames = hidden.shape[1]
        ahead = dilation if self._columns == 1 else 0
        padded = F.pad(hidden, (0, 0, 2 * dilation - ahead, ahead))
        return torch.cat([padded[:, tap * dilation :][:, :frames] for tap in range(3)], 2)

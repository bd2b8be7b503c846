"""Temporal networks. Each takes a video's features [1, channels, T] and gives logits [stages, classes, T]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TemporalConv(nn.Conv1d):
    """Keeps the length. It sees `length // 2` frames ahead, or none if it is causal."""

    def __init__(self, inputs: int, outputs: int, length: int, causal: bool = False) -> None:
        super().__init__(inputs, outputs, length)
        ahead = 0 if causal else length // 2
        self._padding = length - 1 - ahead, ahead

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, self._padding))


class DividedByLargest(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.abs().amax(self._axis, keepdim=True) + 1e-5)


class StCnn(nn.Sequential):
    """Lea et al., ECCV 2016: one long convolution."""

    def __init__(self, channels: int, classes: int, length: int) -> None:
        super().__init__(
            TemporalConv(channels, 64, length), nn.ReLU(), TemporalConv(64, classes, 1)
        )


class EncoderDecoderTcn(nn.Sequential):
    """Lea et al., CVPR 2017."""

    def __init__(self, channels: int, classes: int, length: int, causal: bool = False) -> None:
        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                TemporalConv(inputs, outputs, length, causal),
                nn.Dropout1d(0.3),
                nn.ReLU(),
                DividedByLargest(1),
            )

        encoder = block(channels, 64), nn.MaxPool1d(2), block(64, 96), nn.MaxPool1d(2)
        decoder = (
            nn.Upsample(scale_factor=2),
            block(96, 96),
            nn.Upsample(scale_factor=2),
            block(96, 64),
        )
        super().__init__(*encoder, *decoder, TemporalConv(64, classes, 1))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, (0, -x.shape[2] % 4), value=-1))[:, :, : x.shape[2]]


class StateTcn(nn.Module):
    """Liu and Jiang, MICCAI 2018. Its 32 hidden features are the state of their walking agent."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((channels, 64), (64, 96), (96, 128)):
            layers += [
                TemporalConv(inputs, outputs, 51),
                DividedByLargest(2),
                nn.ReLU(),
                nn.MaxPool1d(2),
            ]
        for inputs, outputs in (
            (128, 96),
            (96, 64),
            (64, 64),
        ):  # At stride 1, a transposed convolution is a plain one.
            layers += [
                nn.Upsample(scale_factor=2),
                TemporalConv(inputs, outputs, 51),
                DividedByLargest(2),
                nn.ReLU(),
            ]
        self.body = nn.Sequential(*layers, TemporalConv(64, 32, 1))
        self.head = nn.Sequential(nn.ReLU(), TemporalConv(32, classes, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(x))

    def hidden(self, x: Tensor) -> Tensor:
        return self.body(F.pad(x, (0, -x.shape[2] % 8)))[:, :, : x.shape[2]]


class MsTcn(nn.Module):
    """Abu Farha and Gall, CVPR 2019: four stages of dilated layers, each refining the one before."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(
                TemporalConv(inputs, 64, 1),
                *(_Dilated(2**layer) for layer in range(10)),
                TemporalConv(64, classes, 1),
            )
            for inputs in (channels, classes, classes, classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        logits = []
        for stage in self.stages:
            logits.append(stage(x))
            x = logits[-1].softmax(1)
        return torch.cat(logits)


class _Dilated(nn.Sequential):
    def __init__(self, dilation: int) -> None:
        wide = nn.Conv1d(64, 64, 3, padding=dilation, dilation=dilation)
        super().__init__(wide, nn.ReLU(), nn.Conv1d(64, 64, 1), nn.Dropout(0.5))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Lstm(nn.Module):
    """Runs forwards only, so it is causal."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(TemporalConv(channels, 64, 1), nn.ReLU())
        self.recurrent = nn.LSTM(64, 64, batch_first=True)
        self.head = TemporalConv(64, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.recurrent(self.narrow(x).mT)[0].mT)

"""The spatial CNN of Lea et al. (ECCV 2016): a frame, and how its four neighbours differ from it."""

import math

import torch
from torch import Tensor, nn


class SpatialCnn(nn.Module):
    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        units = [
            nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, ceil_mode=True), nn.ReLU()
            )
            for inputs, outputs in ((15, 32), (32, 64), (64, 128))
        ]
        self.body = nn.Sequential(
            *units, nn.Flatten(), nn.Linear(128 * math.ceil(size / 27) ** 2, 128), nn.ReLU()
        )
        self.head = nn.Sequential(
            nn.Dropout(0.5), nn.Linear(128, classes), nn.Unflatten(1, (classes, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        """[B, 3, 5, H, W] to the middle frame's logits [B, classes, 1]."""
        return self.head(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        frames = x.permute(0, 3, 4, 2, 1).unbind(3)
        channels = torch.cat(
            [frames[2], *(frames[other] - frames[2] for other in (0, 1, 3, 4))], -1
        )
        return self.body(channels.permute(0, 3, 1, 2))

"""From RGB bytes to the numbers that a network expects."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Normalisation:
    """The mean and the standard deviation of red, green and blue, on a scale from 0 to 1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]

    def __call__(self, pixels: Tensor, axis: int = -1) -> Tensor:
        """Standardises values from 0 to 255, whose colours lie along an axis."""
        colours = zip(pixels.float().unbind(axis), self.mean, self.deviation, strict=True)
        planes = [(colour / 255).sub_(mean).div_(deviation) for colour, mean, deviation in colours]
        return torch.stack(planes, axis)


IMAGENET = Normalisation(mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225))

"""The paper's 2D baseline: torchvision's ResNet-18 on single frames."""

from typing import Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork
from raygest.models.ops.convolution import channels_last
from raygest.models.ops.norm import BatchNorm, fold_batch_norms

LAYERS = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4", "avgpool")


class ResNet2D(FrameNetwork):
    """ResNet-18 with dropout before its classifier. Its weights have torchvision's names."""

    cost = 0.06

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        from torchvision.models import resnet18  # Importing torchvision takes seconds.

        super().__init__(recipe, gestures)
        resnet = resnet18(norm_layer=BatchNorm)
        for name in LAYERS:
            self.add_module(name, resnet.get_submodule(name))
        linear = nn.Linear(512, gestures)
        nn.init.normal_(linear.weight, std=0.001)
        nn.init.zeros_(linear.bias)
        self.head = nn.Sequential(nn.Dropout(0.7), linear)

    def features(self, snippets: Tensor) -> Tensor:
        """The mean of the last maps."""
        x = snippets[:, :, 0].contiguous(memory_format=torch.channels_last)
        for name in LAYERS:
            x = self.get_submodule(name)(x)
        return x.flatten(1)

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy whose convolutions have absorbed their batch norms."""
        return channels_last(fold_batch_norms(super().frozen()))

"""The paper's 2D baseline: torchvision's ResNet-18 on single frames."""

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, ResNet

from raygest.models.ops.norm import BatchNorm


class ResNet2D(ResNet):
    def __init__(self, classes: int) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], norm_layer=BatchNorm)
        self.fc = nn.Identity()
        linear = nn.Linear(512, classes)
        nn.init.normal_(linear.weight, std=0.001)
        nn.init.zeros_(linear.bias)
        self.head = nn.Sequential(nn.Dropout(0.7), linear, nn.Unflatten(1, (classes, 1)))

    def forward(self, x: Tensor) -> Tensor:
        """[B, 3, 1, H, W] to logits [B, classes, 1]."""
        return self.head(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        return super().forward(x[:, :, 0])

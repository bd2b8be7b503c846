"""Networks that see one frame beside its differences from four earlier ones."""

from typing import Self

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.device.hardware import Hardware
from raygest.models.network import FrameNetwork, Weights
from raygest.models.normalisation import Normalisation
from raygest.models.ops.convolution import channels_last
from raygest.models.ops.norm import BatchNorm, fold_batch_norms

SPANS = 4
PLANES = SPANS + 3  # The motion over each span, and the colours.
FEATURES = 96
# Inputs are squashed, so that faint motion counts nearly as much as that of a bright instrument.
# A difference of this size, about 12 levels of 255, gives half of the largest input.
HALF_SATURATION = 0.2
COLOUR_WEIGHT = 0.1
# How a picture looks differs between users more than how it moves, so training mostly hides it.
PICTURE_DROPOUT = 0.75


class MotionNetwork(FrameNetwork):
    """Convolutions over planes of motion and colour.

    Its maps are averaged over the picture, so it hardly matters where a gesture happens.
    """

    frame_offsets = (-8, -4, -2, -1, 0)
    normalisation = Normalisation(mean=(0.5, 0.5, 0.5), deviation=(0.225, 0.225, 0.225))

    def __init__(self, recipe: Recipe, gestures: int, body: nn.Module, channels: int) -> None:
        super().__init__(recipe, gestures)
        self.body = body
        self.neck = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(channels, FEATURES), nn.LayerNorm(FEATURES)
        )
        self.head = nn.Linear(FEATURES, gestures)

    def features(self, snippets: Tensor) -> Tensor:
        """96 features of the newest frame."""
        return self.features_of_planes(self.planes(snippets))

    def planes(self, snippets: Tensor) -> Tensor:
        """Seven planes of the newest frame: its motion over four spans, and its colours."""
        red, green, blue = snippets.unbind(1)
        grey = (red + green).add_(blue).div_(3)
        motion = grey[:, -1:] - grey[:, :-1]
        return torch.cat([motion, COLOUR_WEIGHT * snippets[:, :, -1]], 1)

    def features_of_planes(self, planes: Tensor) -> Tensor:
        """The features. Training makes the planes itself, ahead of its augmentation."""
        if self.training:
            is_shown = torch.rand(len(planes), 1, 1, 1, device=planes.device) > PICTURE_DROPOUT
            is_motion = torch.arange(PLANES, device=planes.device)[:, None, None] < SPANS
            planes = planes * (is_motion | is_shown)
        squashed = planes / planes.abs().add_(HALF_SATURATION)
        maps = self.body(squashed.contiguous(memory_format=torch.channels_last))
        return self.neck(maps.mean((2, 3)))

    def prepare_for_training(self, recipe: Recipe, hardware: Hardware) -> None:
        """Switches to channels-last weights."""
        channels_last(self)

    def frozen(self) -> Self:
        """A channels-last copy whose convolutions have absorbed their batch norms."""
        return channels_last(fold_batch_norms(super().frozen()))


class LightCnn(MotionNetwork):
    """Four convolutions, which cost little enough to train from scratch on a laptop."""

    cost = 0.005

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        width = recipe.width
        body = nn.Sequential(
            _unit(PLANES, width, kernel=6, stride=4),
            _unit(width, 2 * width, kernel=3, stride=2),
            _unit(2 * width, 2 * width, kernel=3, stride=1),
            _unit(2 * width, 3 * width, kernel=3, stride=2),
        )
        super().__init__(recipe, gestures, body, channels=3 * width)


class MotionResNet(MotionNetwork):
    """ResNet-18 up to the first block of its third stage. Its body has torchvision's names."""

    cost = 0.045

    def __init__(self, recipe: Recipe, gestures: int) -> None:
        from torchvision.models import resnet18  # Importing torchvision takes seconds.

        resnet = resnet18(norm_layer=BatchNorm)
        resnet.conv1 = nn.Conv2d(PLANES, 64, 7, stride=2, padding=3, bias=False)
        resnet.layer3 = resnet.layer3[:1]
        body = nn.Sequential()
        # Pooling before the ReLU gives the same, and leaves it a quarter of the work.
        for name in ("conv1", "bn1", "maxpool", "relu", "layer1", "layer2", "layer3"):
            body.add_module(name, resnet.get_submodule(name))
        super().__init__(recipe, gestures, body, channels=256)

    def adapted(self, backbone: Weights) -> Weights:
        """A ResNet-18 for pictures fills the body, and the neck stays as it is."""
        stem = backbone.get("conv1.weight")
        if stem is None or stem.shape != (64, 3, 7, 7):
            return backbone
        body = {
            f"body.{name}": tensor
            for name, tensor in backbone.items()
            if not name.startswith(("layer3.1.", "layer4.0.", "layer4.1."))
        }
        body["body.conv1.weight"] = torch.cat([_motion_kernels(stem), stem], 1)
        return body | self.neck.state_dict(prefix="neck.")


def _motion_kernels(rgb: Tensor) -> Tensor:
    """First-layer kernels for the motion planes, from those for red, green and blue.

    Each span gets the response to brightness, and that to one colour. So kernels that contrast
    colours begin by contrasting spans.
    """
    brightness = rgb.sum(1, keepdim=True)
    colours = rgb - brightness / 3
    return 0.3 * brightness + 0.375 * colours[:, [0, 0, 1, 2]]


def _unit(inputs: int, outputs: int, *, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(conv, BatchNorm(outputs), nn.ReLU(inplace=True))

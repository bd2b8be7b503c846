import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raygest.config import Recipe
from raygest.models.ops.norm import BatchNorm
from raygest.models.resnet3d import ResNet3D
from raygest.training.temporal import LabelledFeatures

SLOW = pytest.mark.slow
SHAPES = [
    (3, 112),
    pytest.param(1, 160, marks=SLOW),
    pytest.param(1, 224, marks=SLOW),
]  # Batch and size.


def resnet3d(gestures, width=64, shortcut="B"):
    return ResNet3D(Recipe(width=width, shortcut=shortcut), gestures)


def noisy_video(random, frames=240, noise=1.2):
    """Gestures 0, 1, 2 in turn, each seen through noise."""
    truth = np.repeat(np.arange(40) % 3, random.integers(15, 30, 40))[:frames]
    features = 2 * np.eye(3)[truth] + random.normal(0, noise, (frames, 3))
    return LabelledFeatures(features.astype(np.float32), truth)


def trained_looking(network):
    """Gives batch norms uneven statistics and scales of both signs, in place of ones and zeros."""
    torch.manual_seed(0)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, BatchNorm):
                module.weight.normal_(0.3, 1)
                module.bias.normal_(0, 0.3)
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.5, 1.5)
            elif hasattr(module, "reset_parameters"):
                module.reset_parameters()
    return network


def stock_stem(x, weight, norm):
    y = F.conv3d(x, weight, None, (1, 2, 2), 3)
    y = F.batch_norm(y, norm.running_mean, norm.running_var, norm.weight, norm.bias, training=True)
    return F.max_pool3d(F.relu(y), (1, 3, 3), (1, 2, 2), (0, 1, 1))


def gradients(output, module, x=None):
    """The output, and its gradients along a fixed random direction."""
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    output.backward(direction.to(output))
    found = {
        name: parameter.grad
        for name, parameter in module.named_parameters()
        if parameter.grad is not None
    }
    return {"output": output.detach(), **found} | ({} if x is None else {"input": x.grad})


def relative_error(got, expected):
    assert got.shape == expected.shape
    return float(
        (got.detach().cpu().double() - expected.detach().double()).norm()
        / expected.detach().double().norm()
    )

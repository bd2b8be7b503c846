"""The long convolutions of the paper's temporal models, against torch's own."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.bench import Bench, Row, against_best
from raygest.models.temporal_networks import TemporalConv

FRAMES = 1400  # A typical Suturing video at 10 fps.
KERNELS = {"tcn_51": 51, "tcn_75": 75, "st_cnn": 200}


def temporal(bench: Bench) -> list[Row]:
    """Forward and backward passes of each model's first layer, over one video."""
    device = bench.hardware.device
    features = torch.randn(1, 128, FRAMES, device=device)
    rows = []
    for mode, length in KERNELS.items():
        layer = TemporalConv(128, 64, length).to(device)
        direct = partial(F.conv1d, weight=layer.weight, bias=layer.bias, padding=length // 2)
        stock = {f"{mode}, stock": 1e3 * bench.time(partial(_step, direct, features))}
        ours = {f"{mode}, raygest": 1e3 * bench.time(partial(_step, layer, features))}
        rows += against_best(stock, ours, "ms")
    return rows


def _step(layer: Callable[[Tensor], Tensor], features: Tensor) -> None:
    layer(features).square().mean().backward()

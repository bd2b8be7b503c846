"""The baselines: the same network in stock PyTorch layers, and the conventional way to feed it."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from raygest.data.plan import SCALES
from raygest.training.augmentation import DEVIATION, MEAN

CLASSES = 10


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int | tuple[int, int, int]
) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm3d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), nn.ReLU(True), conv_norm(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x), inplace=True)


def stock_network() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        conv_norm(3, 64, 7, (1, 2, 2)),
        nn.ReLU(True),
        nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool3d((2, 1, 1)),
        nn.Flatten(2),
        nn.ConvTranspose1d(512, CLASSES, 11, 5),
    )


class Stock:
    """The stock network under one combination of PyTorch's switches."""

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        channels_last: bool,
        compile_mode: str | None,
    ) -> None:
        torch.compiler.reset()
        self._device, self._dtype, self._mode = device, dtype, compile_mode
        self._layout = torch.channels_last_3d if channels_last else torch.contiguous_format
        self._network = nn.utils.convert_conv3d_weight_memory_format(
            stock_network().to(device), self._layout
        )
        self._run = (
            torch.compile(self._network, mode=compile_mode, dynamic=False)
            if compile_mode
            else self._network
        )
        self._optimiser = torch.optim.Adam(self._network.parameters(), 2.5e-4, fused=True)

    def on_device(self, x: Tensor) -> Tensor:
        return x.to(self._device, non_blocking=True).contiguous(memory_format=self._layout)

    def train(self, x: Tensor) -> None:
        self._optimiser.zero_grad()
        classes = torch.zeros(len(x), 16, dtype=torch.long, device=self._device)
        F.cross_entropy(self._logits(x).float(), classes).backward()
        self._optimiser.step()

    @torch.no_grad()
    def infer(self, x: Tensor) -> Tensor:
        if self._network.training:
            self._network.eval()
        return self._logits(x).float().softmax(1)

    def _logits(self, x: Tensor) -> Tensor:
        if self._mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32):
            return self._run(x)


class PilSnippets(torch.utils.data.Dataset):
    """Preloaded frames, each cropped and resized by PIL."""

    def __init__(self, frames: Sequence[np.ndarray], size: int) -> None:
        self._frames, self._size = [Image.fromarray(frame) for frame in frames], size

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, _: int) -> Tensor:
        first, side = (
            random.randrange(len(self._frames) - 16),
            int(self._frames[0].height * random.choice(SCALES)),
        )
        shape, box = (self._size, self._size), (0, 0, side, side)
        crops = np.stack(
            [
                f.crop(box).resize(shape, Image.Resampling.BILINEAR)
                for f in self._frames[first : first + 16]
            ]
        )
        return (
            (torch.from_numpy(crops) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
        ).permute(3, 0, 1, 2)


def variants(device: torch.device, half: torch.dtype) -> dict[str, Callable[[], Stock]]:
    """Every stock set-up worth trying on a device."""
    name = str(half).removeprefix("torch.")
    switches = {
        "stock float32": (torch.float32, False, None),
        f"stock {name}, channels-last": (half, True, None),
    }
    if device.type == "cuda":
        switches[f"stock {name}, channels-last, compiled"] = half, True, "default"
        switches[f"stock {name}, channels-last, compiled, CUDA graphs"] = (
            half,
            True,
            "reduce-overhead",
        )
    return {title: partial(Stock, device, *options) for title, options in switches.items()}

"""The baselines: the 3D network in stock PyTorch layers, and the conventional way to feed it."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from raygest.data.plan import SCALES
from raygest.models.normalisation import IMAGENET

CLASSES = 10


def _conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int | tuple[int, int, int]
) -> nn.Module:
    conv = nn.Conv3d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            _conv_norm(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            _conv_norm(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x), inplace=True)


def stock_network() -> nn.Module:
    """The paper's network."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        _conv_norm(3, 64, 7, (1, 2, 2)),
        nn.ReLU(inplace=True),
        nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        *map(_Residual, widths, widths[1:]),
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
        *,
        channels_last: bool = True,
        compile_mode: str | None = None,
    ) -> None:
        torch.compiler.reset()
        self._device = device
        self._dtype = dtype
        self._compile_mode = compile_mode
        self._layout = torch.channels_last_3d if channels_last else torch.contiguous_format
        network = stock_network().to(device)
        self._network = nn.utils.convert_conv3d_weight_memory_format(network, self._layout)
        self._run = self._network
        if compile_mode:
            self._run = torch.compile(self._network, mode=compile_mode, dynamic=False)
        self._optimiser = torch.optim.Adam(self._network.parameters(), 2.5e-4, fused=True)

    def on_device(self, snippets: Tensor) -> Tensor:
        """Snippets on the device, in the network's layout."""
        return snippets.to(self._device, non_blocking=True).contiguous(memory_format=self._layout)

    def train(self, snippets: Tensor) -> None:
        """Takes one training step."""
        self._optimiser.zero_grad()
        classes = torch.zeros(len(snippets), 16, dtype=torch.long, device=self._device)
        F.cross_entropy(self._logits(snippets).float(), classes).backward()
        self._optimiser.step()

    @torch.no_grad()
    def infer(self, snippets: Tensor) -> Tensor:
        """The probabilities for some snippets."""
        if self._network.training:
            self._network.eval()
        return self._logits(snippets).float().softmax(1)

    def _logits(self, snippets: Tensor) -> Tensor:
        if self._compile_mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32):
            return self._run(snippets)


class PilSnippets(torch.utils.data.Dataset):
    """Preloaded frames, each cropped and resized by PIL."""

    def __init__(self, frames: Sequence[np.ndarray], size: int) -> None:
        self._frames = [Image.fromarray(frame) for frame in frames]
        self._size = size

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, _: int) -> Tensor:
        first = random.randrange(len(self._frames) - 16)
        side = int(self._frames[0].height * random.choice(SCALES))
        crops = []
        for frame in self._frames[first : first + 16]:
            crop = frame.crop((0, 0, side, side))
            crops.append(crop.resize((self._size, self._size), Image.Resampling.BILINEAR))
        return IMAGENET(torch.from_numpy(np.stack(crops))).permute(3, 0, 1, 2)


def variants(device: torch.device, half: torch.dtype) -> dict[str, Callable[[], Stock]]:
    """Every stock set-up that is worth trying on a device."""
    tuned = f"stock {str(half).removeprefix('torch.')}, channels-last"
    make = partial(Stock, device, half)
    found: dict[str, Callable[[], Stock]] = {
        "stock float32": partial(Stock, device, torch.float32, channels_last=False),
        tuned: make,
    }
    if device.type == "cuda":
        found[f"{tuned}, compiled"] = partial(make, compile_mode="default")
        found[f"{tuned}, compiled, CUDA graphs"] = partial(make, compile_mode="reduce-overhead")
    return found

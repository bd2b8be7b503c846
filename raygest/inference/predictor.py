"""Runs a frame network along a video. Folds, evaluation, files and streams all come here."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.decoding.decoder import Outputs
from raygest.device.graphs import Graphed
from raygest.device.hardware import Hardware, is_fault_of_path
from raygest.device.upload import upload
from raygest.errors import one_line
from raygest.models.network import FrameNetwork
from raygest.models.networks import NETWORKS

# The pixels of all snippets in a batch. A CPU is fastest while the activations stay near the size
# of its cache.
CPU_BATCH_PIXELS = 8 * 16 * 112**2
GPU_BATCH_PIXELS = 64 * 16 * 224**2
LARGEST_BATCH = 128

logger = logging.getLogger(__name__)


class Predictor:
    """A frame network on a device, which takes one video after another.

    Pictures are RGB bytes [size, size, 3] at the recipe's `fps`. `note` is told if a fast path
    cannot be used.
    """

    def __init__(
        self,
        network: FrameNetwork,
        recipe: Recipe,
        hardware: Hardware,
        batch: int | None = None,
        note: Callable[[str], None] = logger.warning,
    ) -> None:
        self.frames_behind = network.frames_behind(recipe)
        self.frames_ahead = network.frames_ahead(recipe)
        self._hardware = hardware
        self.size = recipe.size
        self._normalisation = network.normalisation
        self._batch = batch or _batch_size(network, recipe, hardware)
        # Others' networks may mix in fp32 tensors, so they run under autocast, as they trained.
        self._autocasts = recipe.network not in NETWORKS
        self._dtype = torch.float32 if self._autocasts else hardware.dtype
        with self._needing_memory():
            self._network = network.sliding(recipe, hardware).to(hardware.device, self._dtype)
        self._note = note

    def whole(
        self,
        pictures: Iterable[np.ndarray],
        *,
        with_features: bool = True,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> Outputs:
        """The outputs for each picture of a video. `transform` changes batches on the device."""
        parts: list[Outputs] = []
        for batch in upload(self._batches(pictures), self._hardware.device):
            pixels = transform(batch["pixels"]) if transform else batch["pixels"]
            if not parts:
                self.restart(pixels[0])
            outputs = self.advance(pixels)
            if not with_features:
                outputs = outputs._replace(features=np.empty((outputs.frames, 0)))
            parts.append(outputs)
        return Outputs.joined(parts).rows(slice(self.frames_ahead, None))

    @torch.no_grad()
    def restart(self, first: Tensor) -> None:
        """Begins a video. Its first picture stands for all that came before."""
        with self._needing_memory():
            self._network.restart(self._normalised(first))

    @torch.no_grad()
    def skip(self, pixels: Tensor) -> None:
        """Takes pictures without answering for them. Later answers still see their motion."""
        with self._needing_memory():
            self._network.remember(self._normalised(pixels))

    @torch.no_grad()
    def advance(self, pixels: Tensor) -> Outputs:
        """Takes the next batch of pictures. Only a video's last batch may be short.

        The outputs are for the frames that lie `frames_ahead` before these.
        """
        count = len(pixels)
        needs_full_batch = self._hardware.compiled or self._hardware.graphed
        with self._needing_memory():
            pixels = pixels.to(self._hardware.device)
            if needs_full_batch and count < self._batch:
                pixels = torch.cat([pixels, pixels[-1:].expand(self._batch - count, -1, -1, -1)])
            probabilities, features = self._forward_or_slower(pixels)
            return Outputs(probabilities[:count].cpu().numpy(), features[:count].cpu().numpy())

    @cached_property
    def _forward(self) -> Callable[..., tuple[Tensor, Tensor]]:
        forward = self._hardware.compile(self._answers)
        return Graphed(forward) if self._hardware.graphed else forward

    def _forward_or_slower(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """A call that fails to compile or to capture has not run, so can be made again."""
        while self._hardware.compiled or self._hardware.graphed:
            try:
                return self._forward(pixels=pixels)
            except Exception as error:
                if not is_fault_of_path(error):
                    raise
                self._note(self._hardware.stepping_down("prediction", one_line(error)))
            self._hardware = self._hardware.slower()
            vars(self).pop("_forward", None)
        return self._forward(pixels=pixels)

    def _answers(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with self._hardware.autocast() if self._autocasts else nullcontext():
            logits, features = self._network(self._normalised(pixels))
        return logits.float().softmax(1), features.half()

    def _normalised(self, pixels: Tensor) -> Tensor:
        return self._normalisation(pixels.to(self._hardware.device)).to(self._dtype)

    def _batches(self, pictures: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        source = _with_last_repeated(pictures, self.frames_ahead)
        while batch := list(itertools.islice(source, self._batch)):
            yield {"pixels": np.stack(batch)}

    def _needing_memory(self) -> AbstractContextManager[None]:
        need = f"predicting at size={self.size}"
        return self._hardware.needing_memory_for(need)


def _batch_size(network: FrameNetwork, recipe: Recipe, hardware: Hardware) -> int:
    pixels = GPU_BATCH_PIXELS if hardware.is_gpu else CPU_BATCH_PIXELS
    snippet_pixels = len(network.frame_offsets) * recipe.size**2
    return max(1, min(LARGEST_BATCH, pixels // snippet_pixels))


def _with_last_repeated(pictures: Iterable[np.ndarray], times: int) -> Iterator[np.ndarray]:
    for picture in pictures:
        yield picture
    for _ in range(times):
        yield picture

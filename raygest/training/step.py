"""One training step: augment, forward, backward, exchange gradients, update."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.data.plan import IGNORED
from raygest.device.graphs import Graphed
from raygest.device.hardware import Hardware
from raygest.device.upload import Tensors
from raygest.models.motion import LightCnn, MotionNetwork, MotionResNet
from raygest.models.network import FrameNetwork
from raygest.models.ops.norm import share_statistics
from raygest.training.augmentation import jitter_colour, mix_planes, mixup, warp, warp_planes
from raygest.training.worker import ProcessGroup

WARM_UP_SHARE = 0.08


def learning_rate(recipe: Recipe, step: int) -> float:
    """The rate of a step, counted from 0."""
    if recipe.schedule == "steps":
        fifth = 5 * step // recipe.steps
        return recipe.learning_rate / 5**fifth
    return recipe.learning_rate * warm_cosine(step, recipe.steps)


def warm_cosine(step: int, steps: int) -> float:
    """The share of the peak rate under a linear warm-up and a cosine decay."""
    rising = (step + 1) / (WARM_UP_SHARE * steps)
    falling = (1 + math.cos(math.pi * step / steps)) / 2
    return min(rising, falling)


def targets(classes: Tensor, gestures: int, smoothing: float) -> Tensor:
    """Classes [batch, columns] as distributions [batch, gestures, columns].

    That of an unlabelled frame is all zeros.
    """
    one_hot = classes[:, None] == torch.arange(gestures, device=classes.device)[:, None]
    is_labelled = (classes != IGNORED)[:, None]
    return (one_hot * (1 - smoothing) + smoothing / gestures) * is_labelled


def summed_loss(logits: Tensor, target: Tensor, frame_weights: str) -> Tensor:
    """Cross-entropy, as a weighted mean over each snippet's frames and a sum over the snippets."""
    positions = torch.arange(1, logits.shape[2] + 1, device=logits.device)
    weights = positions**2 if frame_weights == "recent" else torch.ones_like(positions)
    return -(logits.log_softmax(1) * target * weights).sum() / weights.sum()


def for_training(hardware: Hardware, group: ProcessGroup) -> Hardware:
    """The hardware, without its graph if a step cannot be one.

    fp16's scaler reads from the device. A replayed all-reduce would escape NCCL's watchdog, so a
    stalled network would hang the job for ever.
    """
    if hardware.dtype == torch.float16 or group.size > 1:
        return replace(hardware, graphed=False)
    return hardware


class Step:
    """Trains a network in place. Each worker passes its own rows of the global batch."""

    def __init__(
        self, network: FrameNetwork, recipe: Recipe, hardware: Hardware, group: ProcessGroup
    ) -> None:
        if group.size > 1:
            share_statistics(network)
        hardware = for_training(hardware, group)
        self.network = network.to(hardware.device).train()
        self.network.prepare_for_training(recipe, hardware)
        # A user's subclass may override what the shorter way through a motion network skips.
        is_shipped = type(network) in (LightCnn, MotionResNet)
        self._motion_network = cast(MotionNetwork, network) if is_shipped else None
        self._recipe = recipe
        self.hardware = hardware
        self._group = group
        needs_scaling = hardware.dtype == torch.float16
        self._scaler = torch.amp.GradScaler(hardware.device.type, enabled=needs_scaling)
        self._rate = torch.zeros((), device=hardware.device)
        self.optimiser = torch.optim.AdamW(
            network.parameters(),
            lr=self._rate,
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=hardware.graphed,
        )
        self._compiled_augment = hardware.compile(self._augment)
        self._compiled_loss = hardware.compile(self._loss)
        self._run = Graphed(self._update) if hardware.graphed else self._update

    def __call__(self, batch: Tensors, rate: float) -> Tensor:
        """Takes a step. Gives the mean loss of the global batch, valid until the next call."""
        self._rate.fill_(rate)
        loss: Tensor = self._run(**batch)
        return loss

    def _update(
        self, pixels: Tensor, classes: Tensor, affine: Tensor, colour: Tensor, blend: Tensor
    ) -> Tensor:
        self.optimiser.zero_grad()
        inputs = self._compiled_augment(pixels, affine, colour, blend)
        loss = self._compiled_loss(inputs, classes, blend)
        self._scaler.scale(loss).backward()
        loss = loss.detach()
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        self._group.sum_in_place([loss, *gradients])
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss

    def _augment(self, pixels: Tensor, affine: Tensor, colour: Tensor, blend: Tensor) -> Tensor:
        """The network's input: snippets, or the planes that a motion network makes of them."""
        size = self._recipe.size
        if self._motion_network:
            # All these steps are affine, so the warp can come later, where it has half the work.
            planes = mix_planes(pixels, partial(self._planes, colour=colour))
            inputs = warp_planes(planes, affine, size)
        else:
            inputs = self._coloured(warp(pixels, affine, size), colour)
        if self._recipe.mixup:
            inputs = mixup(inputs, blend)
        return inputs.to(self.hardware.dtype)

    def _coloured(self, snippets: Tensor, colour: Tensor) -> Tensor:
        return jitter_colour(self.network.normalisation(snippets, axis=2), colour)

    def _planes(self, snippets: Tensor, colour: Tensor) -> Tensor:
        assert self._motion_network
        return self._motion_network.planes(self._coloured(snippets, colour).transpose(1, 2))

    def _loss(self, inputs: Tensor, classes: Tensor, blend: Tensor) -> Tensor:
        with self.hardware.autocast():
            if self._motion_network:
                logits = self.network.classify(self._motion_network.features_of_planes(inputs))
            else:
                logits = self.network(inputs.transpose(1, 2))
        target = targets(classes, self.network.gestures, self._recipe.label_smoothing)
        loss = summed_loss(logits.float(), mixup(target, blend), self._recipe.frame_weights)
        return loss / self._recipe.batch_size

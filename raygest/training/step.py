"""One training step: augment, forward, backward, exchange gradients, update."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.data.plan import IGNORED
from raygest.device import Graphed, Hardware, Tensors
from raygest.models.ops.convolution import channels_last
from raygest.models.ops.norm import share_statistics
from raygest.models.ops.stem import folded_stem
from raygest.models.resnet3d import ResNet3D
from raygest.training.augmentation import augment, mix
from raygest.training.process_group import ProcessGroup

WARM_UP_SHARE = 0.08


def learning_rate(recipe: Recipe, step: int) -> float:
    if recipe.schedule == "steps":
        return recipe.learning_rate / 5 ** (5 * step // recipe.steps)
    rising, falling = (
        (step + 1) / (WARM_UP_SHARE * recipe.steps),
        (1 + math.cos(math.pi * step / recipe.steps)) / 2,
    )
    return recipe.learning_rate * min(rising, falling)


def targets(classes: Tensor, count: int, smoothing: float) -> Tensor:
    """[B, T] to distributions [B, count, T]. That of an unlabelled frame is all zeros."""
    one_hot = classes[:, None] == torch.arange(count, device=classes.device)[:, None]
    return (one_hot * (1 - smoothing) + smoothing / count) * (classes != IGNORED)[:, None]


def summed_loss(logits: Tensor, target: Tensor, frame_weights: str) -> Tensor:
    """Cross-entropy, as a weighted mean over each snippet's frames and a sum over the snippets."""
    weights = torch.arange(1, logits.shape[2] + 1, device=logits.device) ** (
        2 if frame_weights == "recent" else 0
    )
    return -(logits.log_softmax(1) * target * weights).sum() / weights.sum()


class Step:
    """Trains a network in place. Each worker passes its own rows of the global batch."""

    def __init__(
        self, network: nn.Module, recipe: Recipe, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self.network = channels_last(network.to(hardware.device)).train()
        self._recipe, self._hardware, self._team = recipe, hardware, group
        if hardware.folded_stem and isinstance(network, ResNet3D):
            network.stem = folded_stem
            if recipe.kernels == "triton":
                from raygest.models.ops.kernels import fused_norm_and_pool

                network.stem = partial(folded_stem, finish=fused_norm_and_pool)
        if group.size > 1:
            share_statistics(network)
        self._scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.dtype == torch.float16
        )
        graphed = hardware.graphed and group.can_be_graphed and not self._scaler.is_enabled()
        self._rate = torch.zeros((), device=hardware.device)
        self.optimiser = torch.optim.AdamW(
            network.parameters(),
            self._rate,
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=graphed,
        )
        self._inputs, self._loss = (
            hardware.compile(self._inputs_of),
            hardware.compile(self._loss_of),
        )
        self._update = Graphed(self._update_with) if graphed else self._update_with

    def __call__(self, batch: Tensors, rate: float) -> Tensor:
        """The mean loss of the global batch, valid until the next call."""
        self._rate.fill_(rate)
        loss: Tensor = self._update(**batch)
        return loss

    def _update_with(
        self, pixels: Tensor, classes: Tensor, affine: Tensor, colour: Tensor, blend: Tensor
    ) -> Tensor:
        self.optimiser.zero_grad()
        loss = self._loss(self._inputs(pixels, affine, colour, blend), classes, blend)
        self._scaler.scale(loss).backward()
        loss = loss.detach()
        self._team.sum_in_place(
            [loss, *(p.grad for p in self.network.parameters() if p.grad is not None)]
        )
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss

    def _inputs_of(self, pixels: Tensor, affine: Tensor, colour: Tensor, blend: Tensor) -> Tensor:
        x = augment(pixels, affine, colour, self._recipe.size)
        return (
            (mix(x, blend) if self._recipe.mixup else x)
            .to(self._hardware.dtype)
            .permute(0, 4, 1, 2, 3)
        )

    def _loss_of(self, x: Tensor, classes: Tensor, blend: Tensor) -> Tensor:
        with self._hardware.autocast():
            logits = self.network(x)
        target = mix(targets(classes, logits.shape[1], self._recipe.label_smoothing), blend)
        return (
            summed_loss(logits.float(), target, self._recipe.frame_weights)
            / self._recipe.batch_size
        )

"""Tries a few training steps on this machine, with made-up pixels."""

import time
from dataclasses import dataclass

import torch

from raygest.config import Recipe, load_recipe
from raygest.device.hardware import Hardware
from raygest.device.upload import Tensors
from raygest.models.weights import new_network
from raygest.training.fallback import Difference, fastest_step, outcome_of
from raygest.training.step import Step
from raygest.training.worker import ProcessGroup

GESTURES = 10
TIMED_SECONDS = 1
FEWEST_TIMED_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """How the 3D network trains here. Rates are in snippets a second."""

    recipe: Recipe
    path: str
    fallbacks: list[str]
    """Why each faster path was left."""
    difference: Difference
    """From stock PyTorch's step."""
    agrees: bool
    rate: float
    stock_rate: float


def diagnose(hardware: Hardware) -> Diagnosis:
    """Chooses a path as a fold would, then compares and times it beside stock PyTorch, eager."""
    recipe = load_recipe("fast")
    if not hardware.is_gpu:
        recipe = recipe.updated({"size": 48, "batch_size": 4})
    torch.manual_seed(0)
    network = new_network(recipe, GESTURES)
    batch = _made_up_batch(recipe, hardware)
    # On a CPU, stock bf16 convolutions have wrong gradients.
    stock_hardware = hardware.plain() if hardware.is_gpu else Hardware(hardware.device)
    fallbacks: list[str] = []
    with hardware.needing_memory_for("a step of the recipe fast"):
        stock = Step(network.exportable(), recipe, stock_hardware, ProcessGroup())
        expected = outcome_of(stock, batch)
        stock_rate = _rate(stock, batch)
        step = fastest_step(
            network, recipe, hardware, ProcessGroup(), batch=batch, note=fallbacks.append
        )
        difference = outcome_of(step, batch).against(expected)
        return Diagnosis(
            recipe=recipe,
            path=step.hardware.path,
            fallbacks=fallbacks,
            difference=difference,
            agrees=difference.is_rounding_in(hardware.dtype),
            rate=_rate(step, batch),
            stock_rate=stock_rate,
        )


def _made_up_batch(recipe: Recipe, hardware: Hardware) -> Tensors:
    snippets = recipe.batch_size
    side = recipe.stored_side
    gain_and_offset = torch.stack([torch.ones(3), torch.zeros(3)])
    batch = {
        "pixels": torch.randint(256, (snippets, 16, side, side, 3), dtype=torch.uint8),
        "classes": torch.randint(GESTURES, (snippets, 16)),
        "affine": torch.eye(2, 3).repeat(snippets, 1, 1),
        "colour": gain_and_offset.repeat(snippets, 1, 1),
        "blend": torch.zeros(snippets),
    }
    return {name: tensor.to(hardware.device) for name, tensor in batch.items()}


def _rate(step: Step, batch: Tensors) -> float:
    steps = 0
    start = time.perf_counter()
    while steps < FEWEST_TIMED_STEPS or time.perf_counter() - start < TIMED_SECONDS:
        float(step(batch, rate=0))  # Reading the loss waits for the device.
        steps += 1
    return steps * len(batch["pixels"]) / (time.perf_counter() - start)

"""Finds the fastest training step that works on a device, and that computes the right thing."""

import copy
import gc
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.device.graphs import WARM_UP_CALLS
from raygest.device.hardware import Hardware, is_fault_of_path, without_autotuning
from raygest.device.upload import Tensors
from raygest.errors import one_line
from raygest.models.network import FrameNetwork
from raygest.training.step import Step, for_training
from raygest.training.worker import ProcessGroup

MOST_LOSS_SCALINGS = 20  # In fp16, gradients overflow until the scaler has backed off.


class Difference(NamedTuple):
    """A step's relative errors: in its loss, and in the gradients of the network's worst part."""

    loss: float
    gradients: float

    def __str__(self) -> str:
        return f"{self.loss:.2%} in loss and {self.gradients:.1%} in gradients"

    def is_rounding_in(self, dtype: torch.dtype) -> bool:
        """Whether rounding explains it. That also flips ReLUs, so moves gradients far more."""
        most = Difference(0.02, 0.8) if dtype.itemsize == 2 else Difference(0.002, 0.1)
        return self.loss <= most.loss and self.gradients <= most.gradients


class Outcome(NamedTuple):
    """A step's loss, and on the host the gradients of each of the network's top-level parts."""

    loss: float
    gradients: dict[str, Tensor]

    def against(self, expected: "Outcome") -> Difference:
        """Its errors. They are not a number if either outcome is not."""
        tiny = 1e-12  # A batch of unlabelled frames has neither loss nor gradient.
        loss_error = abs(self.loss - expected.loss) / (abs(expected.loss) + tiny)
        errors = [
            torch.dist(self.gradients[part], gradients) / (gradients.norm() + tiny)
            for part, gradients in expected.gradients.items()
        ]
        return Difference(loss_error, float(torch.stack(errors).max()))


def fastest_step(
    network: FrameNetwork,
    recipe: Recipe,
    hardware: Hardware,
    group: ProcessGroup,
    *,
    batch: Tensors,
    note: Callable[[str], None],
) -> Step:
    """A step on the hardware's fastest path that agrees with the plain one on a batch.

    The network is left as it was. `note` is told of each step down.
    """
    hardware = for_training(hardware, group)
    plain = hardware.plain()
    if hardware == plain:
        return Step(network, recipe, plain, group)
    gc.collect()  # A step refers to itself, and the one before holds much of the GPU's memory.
    with without_autotuning():
        expected = outcome_of(Step(copy.deepcopy(network), recipe, plain, group), batch)
    while hardware != plain:
        step = None
        gc.collect()
        try:
            step = Step(network, recipe, hardware, group)
            fault = _fault_in(outcome_of(step, batch).against(expected), hardware)
        except Exception as error:
            if not is_fault_of_path(error):
                raise
            fault = one_line(error)
        faults = [each for each in group.gather(fault) if each]
        if step and not faults:
            return step
        note(hardware.stepping_down("training", faults[0]))
        hardware = hardware.slower()
    return Step(network, recipe, plain, group)


def outcome_of(step: Step, batch: Tensors) -> Outcome:
    """What a new step computes for a batch once it is warmed up. It leaves no trace in training."""
    state = {name: tensor.clone() for name, tensor in step.network.state_dict().items()}
    try:
        if step.hardware.graphed:
            other_batch = batch | {"pixels": 255 - batch["pixels"]}  # A replay must not keep it.
            for _ in range(WARM_UP_CALLS + 1):
                step(other_batch, rate=0)
        for _ in range(MOST_LOSS_SCALINGS):
            torch.manual_seed(0)
            loss = float(step(batch, rate=0))
            gradients = _gradients_by_part(step.network)
            if all(part.isfinite().all() for part in gradients.values()):
                break
        return Outcome(loss, gradients)
    finally:  # In place, as a graph holds these tensors.
        step.network.load_state_dict(state)
        for moments in step.optimiser.state.values():
            for tensor in moments.values():
                tensor.zero_()


def _gradients_by_part(network: FrameNetwork) -> dict[str, Tensor]:
    parts = defaultdict(list)
    for name, parameter in network.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        parts[name.partition(".")[0]].append(gradient.flatten())
    return {part: torch.cat(gradients).cpu() for part, gradients in parts.items()}


def _fault_in(difference: Difference, hardware: Hardware) -> str:
    if difference.is_rounding_in(hardware.dtype):
        return ""
    return f"its step differs from the plain one by {difference}"

"""Finds the fastest training step that works on a device, and that computes the right thing."""

import copy
import gc
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raygest.config import Recipe
from raygest.device.graphs import WARM_UP_CALLS
from raygest.device.hardware import Hardware, is_fault_of_path
from raygest.device.upload import Tensors
from raygest.errors import one_line
from raygest.models.network import FrameNetwork
from raygest.training.step import Step
from raygest.training.worker import ProcessGroup

MOST_LOSS_SCALINGS = 20  # In fp16, gradients overflow until the scaler has backed off.


class Difference(NamedTuple):
    """The relative errors of a step: in its loss, and in all of its gradients as one vector."""

    loss: float
    gradients: float

    def __str__(self) -> str:
        return f"{self.loss:.2%} in loss and {self.gradients:.1%} in gradients"

    def is_rounding_in(self, dtype: torch.dtype) -> bool:
        """Whether rounding explains it. That also flips ReLUs, so moves gradients far more."""
        most = Difference(0.02, 0.6) if dtype.itemsize == 2 else Difference(0.002, 0.1)
        return self.loss <= most.loss and self.gradients <= most.gradients


class Outcome(NamedTuple):
    """A step's loss, and its gradients as one vector on the host."""

    loss: float
    gradients: Tensor

    def against(self, expected: "Outcome") -> Difference:
        """Its errors. They are not a number if either outcome is not."""
        tiny = 1e-12  # A batch of unlabelled frames has neither loss nor gradient.
        loss_error = abs(self.loss - expected.loss) / (abs(expected.loss) + tiny)
        distance = torch.dist(self.gradients, expected.gradients)
        return Difference(loss_error, float(distance / (expected.gradients.norm() + tiny)))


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
    plain = hardware.plain()
    if hardware == plain:
        return Step(network, recipe, plain, group)
    expected = outcome_of(Step(copy.deepcopy(network), recipe, plain, group), batch)
    while hardware != plain:
        gc.collect()  # A step refers to itself, and the one before holds much of the GPU's memory.
        step = Step(network, recipe, hardware, group)
        faults = [fault for fault in group.gather(_fault_of(step, batch, expected)) if fault]
        if not faults:
            return step
        note(step.hardware.stepping_down("training", faults[0]))
        hardware = step.hardware.slower()
        del step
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
            gradients = [p.grad for p in step.network.parameters() if p.grad is not None]
            joined = torch.cat([gradient.flatten() for gradient in gradients]).cpu()
            if joined.isfinite().all():
                break
        return Outcome(loss, joined)
    finally:  # In place, as a graph holds these tensors.
        step.network.load_state_dict(state)
        for moments in step.optimiser.state.values():
            for tensor in moments.values():
                tensor.zero_()


def _fault_of(step: Step, batch: Tensors, expected: Outcome) -> str:
    """What is wrong with a step, if anything."""
    try:
        difference = outcome_of(step, batch).against(expected)
    except Exception as error:
        if not is_fault_of_path(error):
            raise
        return one_line(error)
    if difference.is_rounding_in(step.hardware.dtype):
        return ""
    return f"its step differs from the plain one by {difference}"

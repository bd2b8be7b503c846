"""Checkpoints of one network's training: its weights, the optimiser's state and the losses."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import torch
from torch import Tensor

from raygest import storage
from raygest.storage.tensors import (
    DamagedFile,
    below,
    prefixed,
    read_tensors,
    snapshot,
    write_tensors,
)
from raygest.training.step import Step

KEPT = 2


class Checkpoints:
    """A folder of checkpoints. Leaving its `with` block waits for the last write."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wait()

    def restore(self, step: Step) -> Tensor:
        """Loads the newest sound checkpoint, if any. Returns the losses of the steps before it."""
        for location in reversed(self._locations()):
            try:
                saved = read_tensors(location)
            except DamagedFile:
                continue  # It will be written over or pruned.
            step.network.load_state_dict(below("network", saved))
            for name, parameter in step.network.named_parameters():
                state = below(f"optimiser/{name}", saved)
                step.optimiser.state[parameter] = _laid_out_like(parameter, state)
            return saved["losses"]
        return torch.empty(0)

    def save(self, step: Step, losses: Tensor, *, final: bool) -> None:
        """Writes in the background while training goes on. The final one needs no optimiser."""
        self._wait()
        state = {"losses": losses} | prefixed("network", step.network.state_dict())
        if not final:
            for name, parameter in step.network.named_parameters():
                state |= prefixed(f"optimiser/{name}", step.optimiser.state[parameter])
        thread = ThreadPoolExecutor(1)
        self._writing = thread.submit(self._write, snapshot(state))
        thread.shutdown(wait=False)

    def _wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _write(self, state: dict[str, Tensor]) -> None:
        name = f"step-{len(state['losses']):012}.safetensors"
        write_tensors(storage.join(self._folder, name), state)
        for location in self._locations()[:-KEPT]:
            storage.remove(location)

    def _locations(self) -> list[str]:
        names = storage.list_files(self._folder)
        return [storage.join(self._folder, name) for name in names if name.startswith("step-")]


def _laid_out_like(parameter: Tensor, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fused Adam walks memory in order, so its moments need the layout of their parameter."""
    laid_out = {}
    for key, tensor in state.items():
        if key == "step":
            laid_out[key] = tensor.to(parameter.device)
        else:
            laid_out[key] = torch.empty_like(parameter).copy_(tensor)
    return laid_out

"""Checkpoints of one network's training: its weights, the optimiser's state and the losses."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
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
    """A folder of checkpoints. Leaving its `with` block waits for the last write.

    `announce` is given the location of each that has been written.
    """

    def __init__(self, folder: str, announce: Callable[[str], None]) -> None:
        self._folder = folder
        self._announce = announce
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wait()

    def newest(self) -> dict[str, Tensor]:
        """The tensors of the newest sound checkpoint. With none, there are no losses so far."""
        for location in reversed(self._locations()):
            with suppress(DamagedFile):  # It will be written over or pruned.
                return read_tensors(location)
        return {"losses": torch.empty(0)}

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
        self._announce(storage.join(self._folder, name))
        for location in self._locations()[:-KEPT]:
            storage.remove(location)

    def _locations(self) -> list[str]:
        names = storage.list_files(self._folder)
        return [storage.join(self._folder, name) for name in names if name.startswith("step-")]


def restore_optimiser(step: Step, saved: dict[str, Tensor]) -> None:
    """Loads a checkpoint's moments: in place if the step has some, as its graph holds those."""
    for name, parameter in step.network.named_parameters():
        state = step.optimiser.state[parameter]
        for key, tensor in below(f"optimiser/{name}", saved).items():
            if key not in state:
                # Fused Adam walks memory in order, so moments need the layout of their parameter.
                like = tensor if key == "step" else parameter
                state[key] = torch.empty_like(like, device=parameter.device)
            state[key].copy_(tensor)

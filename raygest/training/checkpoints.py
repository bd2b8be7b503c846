"""Checkpoints of one network's training: its weights, the optimiser's state and the losses."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from raygest import storage
from raygest.storage.tensors import (
    DamagedFile,
    below,
    prefixed,
    read_tensors,
    snapshot,
    write_tensors,
)

KEPT = 2
CHECKPOINT_SECONDS = 60


class Checkpoints:
    """A folder of checkpoints. Leaving its `with` block waits for the last write.

    `announce` is given the location of each that has been written.
    """

    def __init__(self, folder: str, announce: Callable[[str], None]) -> None:
        self._folder = folder
        self._announce = announce
        self._writing: Future[None] | None = None
        self._seconds = float(os.environ.get("RAYGEST_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        self._due_at: float | None = None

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

    def is_due(self) -> bool:
        """Whether it is time for the next one. The clock starts when it is first asked."""
        now = time.monotonic()
        if self._due_at is None:
            self._due_at = now + self._seconds
        if now < self._due_at:
            return False
        self._due_at = now + self._seconds
        return True

    def save(
        self, network: nn.Module, optimiser: Optimizer | None, others: dict[str, Tensor]
    ) -> None:
        """Writes in the background while training goes on. `others` hold at least the `losses`.

        The final one needs no optimiser.
        """
        self._wait()
        state = others | prefixed("network", network.state_dict())
        if optimiser:
            for name, parameter in network.named_parameters():
                state |= prefixed(f"optimiser/{name}", optimiser.state[parameter])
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


def restore(network: nn.Module, optimiser: Optimizer, saved: dict[str, Tensor]) -> None:
    """Loads a checkpoint's weights and moments: in place where it can, as a graph holds those."""
    network.load_state_dict(below("network", saved))
    for name, parameter in network.named_parameters():
        state = optimiser.state[parameter]
        for key, tensor in below(f"optimiser/{name}", saved).items():
            if key not in state:
                # Fused Adam walks memory in order, so moments need the layout of their parameter.
                like = tensor if key == "step" else parameter
                is_on_host = key == "step" and not optimiser.defaults.get("fused")
                state[key] = torch.empty_like(
                    like, device="cpu" if is_on_host else parameter.device
                )
            state[key].copy_(tensor)

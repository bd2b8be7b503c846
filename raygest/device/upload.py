"""Batches from the host to the device."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

BATCHES_IN_FLIGHT = 2

Arrays = Mapping[str, np.ndarray]
Tensors = dict[str, Tensor]


def upload(batches: Iterator[Arrays], device: torch.device) -> Iterator[Tensors]:
    """Batches on a device. For a GPU, the next one is copied while this one is used."""
    if device.type == "cuda":
        return overlapped(batches, device)
    return ({key: torch.tensor(array) for key, array in batch.items()} for batch in batches)


def overlapped(batches: Iterator[Arrays], device: torch.device) -> Iterator[Tensors]:
    """Batches on a GPU, which a thread copies there on a stream of its own."""
    copies = torch.cuda.Stream(device)

    def fetch() -> Tensors | None:
        batch = next(batches, None)
        if batch is None:
            return None
        with torch.cuda.stream(copies):
            tensors = {
                key: _pinned(array).to(device, non_blocking=True) for key, array in batch.items()
            }
        copies.synchronize()
        return tensors

    # A batch is held until the GPU has finished with it, which also stops the host from running
    # far ahead.
    in_use: deque[tuple[Any, Tensors]] = deque()
    # A new thread would start on card 0.
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as thread:
        tensors = thread.submit(fetch).result()
        while tensors is not None:
            coming = thread.submit(fetch)
            yield tensors
            in_use.append((torch.cuda.current_stream(device).record_event(), tensors))
            if len(in_use) > BATCHES_IN_FLIGHT:
                finished, _ = in_use[0]
                finished.synchronize()
                in_use.popleft()
            tensors = coming.result()
    torch.cuda.current_stream(device).synchronize()


def _pinned(array: np.ndarray) -> Tensor:
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor

"""What a device can do, and the means of using it: compilation, CUDA graphs and overlapped copies."""

import gc
import importlib.util
import re
import shutil
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygest.errors import RecipeError

WARM_UP_CALLS = 3
WORTH_COMPILING_PIXELS = 200_000 * 224**2
# As torch's allocators, CUDA, cuBLAS and cuDNN say it. Only the first has an exception of its own.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype = torch.float32
    folded_stem: bool = False
    compiled: bool = False
    graphed: bool = False

    @classmethod
    def best(cls, device: torch.device | str | None = None, precision: str = "auto") -> "Hardware":
        """The fastest way to run on a device; by default, on the GPU if there is one."""
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cpu":
            native = torch.cpu._is_avx512_bf16_supported()  # Emulated bf16 is far slower than fp32.
            return cls(device, torch.bfloat16 if native and precision == "auto" else torch.float32)
        torch.backends.cudnn.benchmark = True
        return cls.for_gpu(device, torch.cuda.get_device_capability(device)[0], precision)

    @classmethod
    def for_gpu(cls, device: torch.device, generation: int, precision: str) -> "Hardware":
        """`generation` is the major compute capability. Triton needs 8."""
        half = (
            torch.bfloat16
            if generation >= 8
            else torch.float16
            if generation == 7
            else torch.float32
        )
        compiled = generation >= 8 and triton_can_build()
        return cls(device, half if precision == "auto" else torch.float32, True, compiled, True)

    def __str__(self) -> str:
        name = (
            torch.cuda.get_device_name(self.device)
            if self.is_gpu
            else f"{torch.get_num_threads()} CPU threads"
        )
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def for_predicting(self, pixels: float = 0) -> "Hardware":
        """Compiling takes about half a minute, which only a great many frames repay."""
        return replace(self, compiled=self.compiled and pixels >= WORTH_COMPILING_PIXELS)

    @contextmanager
    def needing_memory_for(self, need: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not OUT_OF_MEMORY.search(str(error)):
                raise
            raise RecipeError(f"{self}: too little memory for {need}") from None

    def autocast(self) -> AbstractContextManager[Any]:
        # Casts are not cached, since a cache would outlive the capture of a graph.
        return torch.autocast(
            self.device.type, self.dtype, self.dtype.itemsize == 2, cache_enabled=False
        )

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.compiled:
            return function
        torch._dynamo.config.recompile_limit = (
            64  # Each new network or shape in a process counts as one.
        )
        return torch.compile(function, dynamic=False)

    def upload(self, batches: Iterator[Mapping[str, np.ndarray]]) -> Iterator[Tensors]:
        """Batches on the device. For a GPU, the next one is fetched and copied while this one is used."""
        if not self.is_gpu:
            return ({key: torch.tensor(array) for key, array in batch.items()} for batch in batches)
        return _overlapped(batches, self.device)


def triton_can_build() -> bool:
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return (
        has_headers
        and any(map(shutil.which, ("gcc", "clang")))
        and importlib.util.find_spec("triton") is not None
    )


class Graphed:
    """Calls a function of same-shaped tensors: directly at first, then by replaying a CUDA graph of it.

    Every call has its effect exactly once. A result is only valid until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: Tensors = {}
        self._result: Any = None

    def __call__(self, **inputs: Tensor) -> Any:
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._function(**inputs)
            torch.cuda.synchronize()
            return result
        if not self._inputs:
            self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            gc.collect()  # Frees an earlier stage's graph and memory now, rather than during the capture.
            # The thread that uploads batches goes on allocating during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._result = self._function(**self._inputs)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return self._result


def _overlapped(
    batches: Iterator[Mapping[str, np.ndarray]], device: torch.device
) -> Iterator[Tensors]:
    copies = torch.cuda.Stream(device)

    def fetch() -> Tensors | None:
        if (batch := next(batches, None)) is None:
            return None
        with torch.cuda.stream(copies):
            tensors = {
                key: _pinned(array).to(device, non_blocking=True) for key, array in batch.items()
            }
        copies.synchronize()
        return tensors

    # A batch is held until the GPU has finished with it, which also stops the host from running far ahead.
    in_use: deque[tuple[Any, Tensors]] = deque()
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while (tensors := coming.result()) is not None:
            coming = thread.submit(fetch)
            yield tensors
            in_use.append((torch.cuda.current_stream(device).record_event(), tensors))
            if len(in_use) > 2:
                in_use[0][0].synchronize()
                in_use.popleft()
    torch.cuda.synchronize(device)


def _pinned(array: np.ndarray) -> Tensor:
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor

"""What a device can do, and the means of using it: compiling, CUDA graphs, overlapped copies."""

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
BATCHES_IN_FLIGHT = 2
# As torch's allocators, CUDA, cuBLAS and cuDNN say it. Only the first has an exception of its own.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Hardware:
    """A device, with the precision and the fast paths to use on it."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    folded_stem: bool = False
    compiled: bool = False
    graphed: bool = False

    @classmethod
    def best(cls, device: torch.device | str | None = None, precision: str = "auto") -> "Hardware":
        """The fastest way to run on a device; by default, on the GPU if it is usable."""
        device = torch.device(device or ("cuda" if has_usable_gpu() else "cpu"))
        if device.type == "cpu":
            # Emulated bf16 is far slower than fp32.
            uses_bf16 = precision == "auto" and torch.cpu._is_avx512_bf16_supported()
            return cls(device, torch.bfloat16 if uses_bf16 else torch.float32)
        torch.backends.cudnn.benchmark = True
        generation, _ = torch.cuda.get_device_capability(device)
        return cls.for_gpu(device, generation, precision)

    @classmethod
    def for_gpu(cls, device: torch.device, generation: int, precision: str) -> "Hardware":
        """The fastest way on a GPU of a major compute capability. Triton needs 8."""
        if precision != "auto" or generation < 7:
            dtype = torch.float32
        elif generation == 7:
            dtype = torch.float16
        else:
            dtype = torch.bfloat16
        compiled = generation >= 8 and triton_can_build()
        return cls(device, dtype, folded_stem=True, compiled=compiled, graphed=True)

    def __str__(self) -> str:
        precision = str(self.dtype).removeprefix("torch.")
        if self.is_gpu:
            return f"{torch.cuda.get_device_name(self.device)}, {precision}"
        return f"{torch.get_num_threads()} CPU threads, {precision}"

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a CUDA GPU."""
        return self.device.type == "cuda"

    def uncompiled(self) -> "Hardware":
        """The same without compiling, for work too short to repay half a minute of that."""
        return replace(self, compiled=False)

    @contextmanager
    def needing_memory_for(self, need: str) -> Iterator[None]:
        """Turns running out of memory into an error that names the need."""
        try:
            yield
        except RuntimeError as error:
            if not OUT_OF_MEMORY.search(str(error)):
                raise
            raise RecipeError(f"{self}: too little memory for {need}") from None

    def autocast(self) -> AbstractContextManager[Any]:
        """Mixed precision, if the precision is 16 bits."""
        is_half = self.dtype.itemsize == 2
        # Casts are not cached, since a cache would outlive the capture of a graph.
        return torch.autocast(self.device.type, self.dtype, enabled=is_half, cache_enabled=False)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, compiled if this hardware compiles."""
        if not self.compiled:
            return function
        # Each new network or shape in a process counts as one recompilation.
        torch._dynamo.config.recompile_limit = 64
        return torch.compile(function, dynamic=False)

    def upload(self, batches: Iterator[Mapping[str, np.ndarray]]) -> Iterator[Tensors]:
        """Batches on the device. For a GPU, the next one is copied while this one is used."""
        if self.is_gpu:
            return _overlapped(batches, self.device)
        return ({key: torch.tensor(array) for key, array in batch.items()} for batch in batches)


def has_usable_gpu() -> bool:
    """Whether torch finds a GPU and has kernels for it. For one that is too old, it only warns."""
    if not torch.cuda.is_available():
        return False
    built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(map(int, built_for), default=0)


def triton_can_build() -> bool:
    """Whether Triton is installed, with the C compiler and the headers that it needs."""
    has_triton = importlib.util.find_spec("triton") is not None
    has_compiler = any(map(shutil.which, ("gcc", "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_triton and has_compiler and has_headers


class Graphed:
    """Calls a function of same-shaped tensors: directly at first, then by replaying a CUDA graph.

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
        """The function's result."""
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up(inputs)
        if not self._inputs:
            self._capture(inputs)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return self._result

    def _warm_up(self, inputs: Tensors) -> Any:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(**inputs)
        torch.cuda.synchronize()
        return result

    def _capture(self, inputs: Tensors) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        gc.collect()  # Frees an earlier stage's graph now, rather than during the capture.
        # The thread that uploads batches goes on allocating during the capture.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._result = self._function(**self._inputs)


def _overlapped(
    batches: Iterator[Mapping[str, np.ndarray]], device: torch.device
) -> Iterator[Tensors]:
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
    with ThreadPoolExecutor(1) as thread:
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
    torch.cuda.synchronize(device)


def _pinned(array: np.ndarray) -> Tensor:
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor

"""A device with its precision, and the paths from the fastest to the plain one."""

import importlib.util
import re
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from raygest.device.choice import PATHS, fastest_path_allowed, is_cpu_only
from raygest.errors import GpuInUse, OutOfMemory, RaygestError

GIB = 1 << 30
# As torch's allocators, CUDA, cuBLAS and cuDNN say it. Only the first has an exception of its own.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")
CUDA_CONTEXT_BYTES = 2 * GIB  # At most. torch does not count it as its own.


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
        path = fastest_path_allowed()
        device = torch.device(device or ("cuda" if has_usable_gpu() else "cpu"))
        if device.type == "cpu":
            # Emulated bf16 is far slower than fp32.
            uses_bf16 = precision == "auto" and torch.cpu.get_capabilities().get("avx512_bf16")
            return cls(device, torch.bfloat16 if uses_bf16 else torch.float32)
        if device.index is None:  # Other threads have another current device.
            device = torch.device("cuda", torch.cuda.current_device())
        torch.backends.cudnn.benchmark = True
        if precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False
        generation, _ = torch.cuda.get_device_capability(device)
        return cls.for_gpu(device, generation, precision).at_most(path)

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
        if self.is_gpu:
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        return f"{torch.get_num_threads()} CPU threads, {self.precision}"

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a CUDA GPU."""
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        """The name of its floating-point type."""
        return str(self.dtype).removeprefix("torch.")

    @property
    def path(self) -> str:
        """The name of the way in which it runs a network."""
        if self.graphed:
            return "compiled graph" if self.compiled else "graph"
        if self.compiled:
            return "compiled"
        return "eager" if self.folded_stem else "plain"

    def uncompiled(self) -> "Hardware":
        """The same without compiling, for work too short to repay half a minute of that."""
        return replace(self, compiled=False)

    def plain(self) -> "Hardware":
        """The same with no fast path."""
        return Hardware(self.device, self.dtype)

    def slower(self) -> "Hardware":
        """The same on the next path down."""
        if self.compiled:
            return self.uncompiled()
        if self.graphed:
            return replace(self, graphed=False)
        return self.plain()

    def at_most(self, path: str) -> "Hardware":
        """The same on its first path that is no faster than the named one."""
        hardware = self
        while PATHS.index(hardware.path) < PATHS.index(path):
            hardware = hardware.slower()
        return hardware

    def stepping_down(self, work: str, reason: str) -> str:
        """The line that tells the user why some work takes the next path down."""
        return f"{work} falls back from the {self.path} path to {self.slower().path}: {reason}"

    @contextmanager
    def needing_memory_for(self, need: str) -> Iterator[None]:
        """Turns running out of memory into an error that names the need, or else the neighbours."""
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            taken_gib = self._taken_gib()
            if taken_gib:
                raise GpuInUse(
                    f"{self}: other processes hold {taken_gib:.1f} GiB, "
                    f"which leaves too little memory for {need}"
                ) from None
            raise OutOfMemory(f"{self}: too little memory for {need}") from None

    def _taken_gib(self) -> float:
        """What other processes hold of the GPU, if this one has no cap and yet holds less."""
        if not self.is_gpu or torch.cuda.get_per_process_memory_fraction(self.device) < 1:
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        own = torch.cuda.memory_reserved(self.device) + CUDA_CONTEXT_BYTES
        taken = total - free - own
        return taken / GIB if taken > own else 0

    def autocast(self) -> AbstractContextManager[Any]:
        """Mixed precision, if the precision is 16 bits."""
        is_half = self.dtype.itemsize == 2
        # Casts are not cached, since a cache would outlive the capture of a graph.
        return torch.autocast(self.device.type, self.dtype, enabled=is_half, cache_enabled=False)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, compiled if this hardware compiles. Its dropout stays that of eager."""
        if not self.compiled:
            return function
        return torch.compile(function, dynamic=False, options={"fallback_random": True})


def without_autotuning() -> AbstractContextManager[None]:
    """For shapes that cuDNN meets too seldom to repay trying all of its kernels."""
    cudnn = torch.backends.cudnn
    return cudnn.flags(enabled=True, benchmark=False, allow_tf32=cudnn.allow_tf32)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error of torch's says that memory ran out."""
    return OUT_OF_MEMORY.search(str(error)) is not None


def is_fault_of_path(error: Exception) -> bool:
    """Whether a slower path might do without this error."""
    return not isinstance(error, RaygestError) and not is_out_of_memory(error)


def has_usable_gpu() -> bool:
    """Whether there is a GPU that torch can use, and may."""
    return not why_no_gpu()


def why_no_gpu() -> str:
    """Why no GPU is used, or nothing if one is. For one that is too old, torch only warns."""
    if is_cpu_only():
        return "RAYGEST_DEVICE is cpu"
    if not torch.cuda.is_available():
        if not torch.backends.cuda.is_built():
            return "this build of torch has no CUDA"
        return f"torch finds no GPU with a driver for CUDA {torch.version.cuda}"
    built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(map(int, built_for), default=0):
        return f"this build of torch has no kernels for compute capability {major}.{minor}"
    return ""


def triton_can_build() -> bool:
    """Whether Triton is installed, with the C compiler and the headers that it needs."""
    has_triton = importlib.util.find_spec("triton") is not None
    has_compiler = any(map(shutil.which, ("gcc", "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_triton and has_compiler and has_headers

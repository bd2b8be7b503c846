"""CUDA graphs: a function's kernels, recorded once and then launched as one."""

import gc
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WARM_UP_CALLS = 3

# Autotuning and the start of a capture wait for the whole device, which spoils any other capture.
_setting_up = threading.Lock()


class Graphed:
    """Calls a function of same-shaped tensors: directly at first, then by replaying a CUDA graph.

    Every call has its effect exactly once, and one whose capture fails has none. A result is only
    valid until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: dict[str, Tensor] = {}
        self._result: Any = None

    def __call__(self, **inputs: Tensor) -> Any:
        """The function's result."""
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up(inputs)
        if self._graph is None:
            self._graph = self._captured(inputs)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return self._result

    def _warm_up(self, inputs: dict[str, Tensor]) -> Any:
        self._stream.wait_stream(torch.cuda.current_stream())
        with _setting_up, torch.cuda.stream(self._stream):
            result = self._function(**inputs)
        self._stream.synchronize()
        return result

    def _captured(self, inputs: dict[str, Tensor]) -> torch.cuda.CUDAGraph:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        with _setting_up:
            gc.collect()  # Frees an earlier stage's graph now, rather than during the capture.
            try:
                self._capture(graph, lambda: self._function(**self._inputs))
            except Exception:
                # A broken capture leaves the random generator unusable until another one ends.
                self._capture(torch.cuda.CUDAGraph(), next(iter(inputs.values())).clone)
                raise
        return graph

    def _capture(self, graph: torch.cuda.CUDAGraph, work: Callable[[], Any]) -> None:
        # The thread that uploads batches goes on allocating during the capture.
        capture = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        errors: list[Exception] = []
        try:
            with torch.cuda.stream(self._stream), capture:  # A broken one would stay on its stream.
                try:
                    self._result = work()
                except Exception as error:
                    errors.append(error)
        except RuntimeError as error:  # The end of a broken capture only says that it was broken.
            errors.append(error)
        if errors:
            raise errors[0]

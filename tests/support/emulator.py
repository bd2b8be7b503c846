"""CUDA's streams and graphs, acted out on the CPU, so that raygest's own use of them can run.

A capture lists the operations and takes back what they wrote. A replay repeats them on the very
same tensors and runs no Python of the function's, so it goes wrong where a real graph would.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from raygest.device import upload
from tests.support.training import CPU

GRAPHED = replace(CPU, folded_stem=True, graphed=True)
NEED_THE_HOST = {"_local_scalar_dense", "equal", "lift_fresh", "nonzero"}


def tensors_in(nest):
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


class EmulatedGraph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []
        self.originals = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.overloadpacket.__name__ in NEED_THE_HOST:
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        if operation.namespace == "profiler":
            return operation(*args, **kwargs)
        for tensor in tensors_in([args, kwargs]):
            memory = tensor.untyped_storage()
            if memory.data_ptr() not in self.originals:
                self.originals[memory.data_ptr()] = memory, memory.clone()
        result = operation(*args, **kwargs)
        call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))
        self.calls.append((operation, *call))
        return result

    @torch.no_grad()
    def replay(self):
        EmulatedGraph.replays += 1
        for operation, args, kwargs, recorded in self.calls:
            result = operation(*args, **kwargs)
            for target, value in zip(tensors_in(recorded), tensors_in(result), strict=True):
                if target.data_ptr() != value.data_ptr():
                    target.copy_(value)


@contextmanager
def capturing(graph, **options):
    with torch.random.fork_rng(devices=[]):
        try:
            with graph:
                yield
        finally:
            for memory, original in graph.originals.values():
                memory.copy_(original)


def emulate_cuda(monkeypatch):
    stand_ins = {
        "CUDAGraph": EmulatedGraph,
        "graph": capturing,
        "Stream": Mock(),
        "current_stream": Mock(),
        "set_device": Mock(),
        "stream": nullcontext,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "cpu", torch.Tensor.clone)  # As it copies from a GPU.
    monkeypatch.setattr(upload, "_pinned", torch.tensor)
    for user in ("raygest.training.loop", "raygest.inference.predictor"):
        monkeypatch.setattr(f"{user}.upload", upload.overlapped)
    monkeypatch.setattr(EmulatedGraph, "replays", 0)

"""Safetensors files that carry a checksum, so damage is noticed. Reading one runs no code."""

import hashlib
from collections.abc import Mapping

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from raygest import storage
from raygest.errors import InputError, RaygestError


class DamagedFile(InputError):
    """A tensor file cannot be parsed, or does not match its checksum."""


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies of the tensors on the CPU, in the contiguous memory format."""
    layout = torch.contiguous_format
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=layout)
        for name, tensor in tensors.items()
    }


def write_tensors(location: str, tensors: Mapping[str, Tensor]) -> None:
    """Writes tensors to a safetensors file, with their checksum in its metadata."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with storage.writing(location) as path:
        try:
            save_file(tensors, path, {"sha256": checksum(tensors)})
        except SafetensorError as error:
            raise RaygestError(f"{location}: {error}") from None


def read_tensors(location: str) -> dict[str, Tensor]:
    """A file's tensors, on the CPU. Raises DamagedFile unless they match its checksum."""
    with storage.reading(location) as path:
        try:
            with safe_open(path, "pt") as file:
                names = file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
                metadata = file.metadata() or {}
                if metadata.get("sha256") == checksum(tensors):
                    return tensors
        except SafetensorError:
            pass
    raise DamagedFile(f"{location}: the file is damaged")


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors with `prefix/` put before each name."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def below(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix/`, with that taken off."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): tensor
        for name, tensor in tensors.items()
        if name.startswith(start)
    }


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """The SHA-256 of the tensors' names, types, shapes and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        as_bytes = tensor.reshape(-1).view(torch.uint8)
        digest.update(as_bytes.numpy().data)
    return digest.hexdigest()

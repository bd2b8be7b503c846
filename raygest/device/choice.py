"""The user's choice of device and path. This module does not import torch."""

import os

from raygest.errors import InputError

PATHS = ("compiled graph", "compiled", "graph", "eager", "plain")


def is_cpu_only() -> bool:
    """Whether RAYGEST_DEVICE says to leave all GPUs alone."""
    written = os.environ.get("RAYGEST_DEVICE", "")
    choice = written.strip().lower()
    if choice not in ("", "auto", "cpu"):
        raise InputError(f"RAYGEST_DEVICE={written}: expected cpu or auto")
    return choice == "cpu"


def fastest_path_allowed() -> str:
    """The path that RAYGEST_GPU_PATH makes a GPU start from."""
    written = os.environ.get("RAYGEST_GPU_PATH", "")
    choice = written.strip().lower()
    if choice in ("", "auto"):
        return PATHS[0]
    if choice not in ("graph", "eager", "plain"):
        raise InputError(f"RAYGEST_GPU_PATH={written}: expected auto, graph, eager or plain")
    return choice

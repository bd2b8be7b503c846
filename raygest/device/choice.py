"""The user's choice of device. This module does not import torch."""

import os

from raygest.errors import InputError


def is_cpu_only() -> bool:
    """Whether RAYGEST_DEVICE says to leave all GPUs alone."""
    written = os.environ.get("RAYGEST_DEVICE", "")
    choice = written.strip().lower()
    if choice not in ("", "auto", "cpu"):
        raise InputError(f"RAYGEST_DEVICE={written}: expected cpu or auto")
    return choice == "cpu"

"""Surgical gesture recognition from video, trained on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raygest.errors import InputError, RaygestError

if TYPE_CHECKING:
    from raygest.runs.models import load
    from raygest.workflows.trainable import trainable

__all__ = ["InputError", "RaygestError", "load", "trainable"]
__version__ = "0.2.0.dev0"

_HOMES = {"load": "raygest.runs.models", "trainable": "raygest.workflows.trainable"}


def __getattr__(name: str) -> Any:
    """torch and Ray take seconds to import, so they wait until they are wanted."""
    if name not in _HOMES:
        raise AttributeError(f"module 'raygest' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

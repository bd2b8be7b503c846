"""Surgical gesture recognition from video, trained on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raygest.errors import InputError, RaygestError

if TYPE_CHECKING:
    from raygest.api import louo, train
    from raygest.models.network import FrameNetwork
    from raygest.models.normalisation import Normalisation
    from raygest.models.temporal import TemporalNetwork
    from raygest.runs.finished import open_run
    from raygest.runs.models import load
    from raygest.workflows.trainable import trainable

__all__ = [
    "FrameNetwork",
    "InputError",
    "Normalisation",
    "RaygestError",
    "TemporalNetwork",
    "load",
    "louo",
    "open_run",
    "train",
    "trainable",
]
__version__ = "0.2.0.dev0"

_HOMES = {
    "FrameNetwork": "raygest.models.network",
    "Normalisation": "raygest.models.normalisation",
    "TemporalNetwork": "raygest.models.temporal",
    "load": "raygest.runs.models",
    "louo": "raygest.api",
    "open_run": "raygest.runs.finished",
    "train": "raygest.api",
    "trainable": "raygest.workflows.trainable",
}


def __getattr__(name: str) -> Any:
    """torch and Ray take seconds to import, so they wait until they are wanted."""
    if name not in _HOMES:
        raise AttributeError(f"module 'raygest' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

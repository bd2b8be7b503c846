"""Says what raygest finds on this machine, and whether training works on it."""

import shutil
import subprocess
import uuid
from collections.abc import Callable
from typing import Any

import torch

from raygest import __version__, storage
from raygest.device.hardware import Hardware, why_no_gpu
from raygest.errors import RaygestError
from raygest.tracking.connection import cause_of, connect, shown_uri
from raygest.training.diagnosis import diagnose

NO_COMPILER = "compiling needs compute capability 8, Triton, a C compiler and Python's headers"


def examine() -> dict[str, Any]:
    """The output of `doctor --json`. `problems` lists what would stop or spoil a job."""
    hardware = Hardware.best()
    findings: dict[str, Any] = {
        "raygest": __version__,
        "torch": torch.__version__,
        "device": str(hardware).rpartition(", ")[0],
        "no_gpu_because": why_no_gpu() or None,
        "driver": _driver_version(),
        "precision": hardware.precision,
        "storage": storage.home(),
        "tracking": shown_uri(),
        "training": None,
        "problems": [],
    }

    def attempt(subject: str, check: Callable[[], Any]) -> Any:
        try:
            return check()
        except RaygestError as error:
            findings["problems"].append(f"{subject}: {error}")
            return None

    attempt("RAYGEST_HOME", _try_storage)
    attempt("tracking", _try_tracking)
    findings["training"] = training = attempt("training", lambda: _try_training(hardware))
    if training and not training["agrees"]:
        findings["problems"].append("a training step differs from stock PyTorch's beyond rounding")
    return findings


def _driver_version() -> str | None:
    """NVIDIA's tool knows it even where torch cannot use the driver."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.stdout.partition("\n")[0] if answer.returncode == 0 else None


def _try_storage() -> None:
    storage.require_reachable(storage.home())
    marker = storage.join(storage.home(), f".doctor-{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    storage.remove(marker)


def _try_tracking() -> None:
    try:
        connect().search_experiments(max_results=1)
    except RaygestError:
        raise
    except Exception as error:
        raise RaygestError(f"MLflow at {shown_uri()}: {cause_of(error)}") from None


def _try_training(hardware: Hardware) -> dict[str, Any]:
    found = diagnose(hardware)
    cannot_compile = hardware.is_gpu and not hardware.compiled
    return {
        "path": found.path,
        "fallbacks": [NO_COMPILER, *found.fallbacks] if cannot_compile else found.fallbacks,
        "size": found.recipe.size,
        "batch_size": found.recipe.batch_size,
        "loss_error": found.difference.loss,
        "gradient_error": found.difference.gradients,
        "agrees": found.agrees,
        "snippets_per_second": found.rate,
        "stock_snippets_per_second": found.stock_rate,
    }

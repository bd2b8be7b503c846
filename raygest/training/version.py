"""Which code made a fold, so that folds of different code are never mixed in silence."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import raygest

# Raise it whenever the same recipe, frames and labels would give another model or other labels.
TRAINING_VERSION = 1
RELEASE_0_1 = {"raygest": "0.1.0", "training": 1}  # It recorded nothing.
SOURCES = ("data", "decoding", "inference", "models", "training", "config", "device")

Maker = Mapping[str, Any]


def this_maker() -> dict[str, Any]:
    """The release, its training version, and a hash of the source that training runs."""
    return {"raygest": raygest.__version__, "training": TRAINING_VERSION, "code": _code_hash()}


def maker_of(record: Mapping[str, Any]) -> Maker:
    """What made a run's or a fold's record."""
    maker: Maker = record.get("made_by", RELEASE_0_1)
    return maker


def trains_alike(maker: Maker) -> bool:
    """Whether training computes the same under a maker as under this code."""
    return bool(maker["training"] == this_maker()["training"])


def describe(maker: Maker) -> str:
    """A maker in a few words."""
    code = f" (code {maker['code']})" if "code" in maker else ""
    return f"raygest {maker['raygest']}{code}"


@cache
def _code_hash() -> str:
    package = Path(raygest.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] in SOURCES:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]

"""From a MODEL, as users name one, to the model."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raygest import storage
from raygest.inference.model import CARD, Model


def load(model: str | os.PathLike[str]) -> Model:
    """Loads `models:/name@alias`, `models:/name/3`, or a model's folder on disk or at s3://.

    No stored code is run.
    """
    with located(os.fspath(model)) as (folder, _):
        return Model.read(folder)


@contextmanager
def located(model: str) -> Iterator[tuple[str, Any]]:
    """A folder that holds the model, and its version in the registry if it is named by one."""
    if not is_registered(model):
        yield storage.absolute(model), None
        return
    from raygest.tracking import registry  # Importing MLflow takes over a second.

    version = registry.resolve(model)
    with tempfile.TemporaryDirectory(prefix="raygest-") as scratch:
        yield registry.download(version, scratch), version


def is_registered(name: str) -> bool:
    """Whether a name is one of the registry's."""
    return name.startswith("models:")


def is_model(name: str) -> bool:
    """Whether a name is a MODEL, as opposed to a file of weights."""
    return is_registered(name) or storage.is_file(storage.join(storage.absolute(name), CARD))

"""From a MODEL, as users name one, to the model."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from raygest import storage
from raygest.config import Recipe
from raygest.inference.model import Model
from raygest.inference.model_folder import CARD, read_model, read_recipe


def load(model: str | os.PathLike[str], *, allow_code: Collection[str] = ()) -> Model:
    """Loads `models:/name@alias`, `models:/name/3`, or a model's folder on disk or at s3://.

    No stored code is run, and of the modules that it names only those in `allow_code` are imported.
    """
    allowed = [allow_code] if isinstance(allow_code, str) else allow_code
    with located(os.fspath(model)) as (folder, _):
        return read_model(folder, allowed, name=os.fspath(model))


def recipe_of(model: str) -> Recipe:
    """The recipe of a MODEL."""
    with located(model) as (folder, _):
        return read_recipe(folder)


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

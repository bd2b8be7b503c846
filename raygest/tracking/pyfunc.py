"""A model as an MLflow pyfunc: weights, settings, this module's name and what to install."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.config import Recipe
from raygest.errors import InputError
from raygest.tracking.requirements import requirements_of, write_wheel

if TYPE_CHECKING:
    from raygest.inference.model import Model

DATA = "data/model"
NPY = b"\x93NUMPY"  # How such a file begins.
# Of all videos in a request together.
MAX_REQUEST_MIB = 100
MAX_REQUEST_SECONDS = 3600
SEGMENT_COLUMNS = {
    "video": "long",
    "label": "string",
    "start_seconds": "double",
    "end_seconds": "double",
    "confidence": "double",
    "unfamiliar": "boolean",
}


def save_pyfunc(folder: str, target: str) -> None:
    """Packs a model's folder as a pyfunc in the folder `target`."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from raygest.inference.model_folder import read_recipe  # Listing the registry needs no torch.

    recipe = read_recipe(folder)
    signature = ModelSignature(
        inputs=Schema([ColSpec("binary", column) for column in _input_columns(recipe)]),
        outputs=Schema([ColSpec(kind, name) for name, kind in SEGMENT_COLUMNS.items()]),
        params=ParamSchema([ParamSpec("mode", "string", recipe.default_mode)]),
    )
    # An example would be a user's video.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with tempfile.TemporaryDirectory() as scratch:
        data = os.path.join(scratch, "model")
        for name in storage.list_files(folder):
            storage.copy(storage.join(folder, name), os.path.join(data, name))
        mlflow.pyfunc.save_model(
            target, __name__, data, signature=signature, pip_requirements=requirements_of(recipe)
        )
    write_wheel(recipe, target)


class Served:
    """A model as MLflow serves it. It never opens a path that a request names."""

    def __init__(self, model: "Model") -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Takes a row with the bytes of each video's files, and gives a row for each segment."""
        import pandas

        try:
            rows = list(self._rows(model_input, params.get("mode") if params else None))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pandas.DataFrame(rows, columns=list(SEGMENT_COLUMNS))

    def _rows(self, request: Any, mode: str | None) -> Iterator[dict[str, Any]]:
        model = self._model
        mode = model.choose_mode(mode)
        columns = {column: request[column] for column in _input_columns(model.recipe)}
        _require_bytes(columns)
        seconds_left = float(os.environ.get("RAYGEST_SERVE_SECONDS", MAX_REQUEST_SECONDS))
        for number, contents in enumerate(zip(*columns.values(), strict=True)):
            with tempfile.TemporaryDirectory() as scratch:
                paths = []
                for column, content in zip(columns, contents, strict=True):
                    suffix = ".npy" if column == "features" and content.startswith(NPY) else ""
                    paths.append(Path(scratch, f"{column} {number}{suffix}"))
                    paths[-1].write_bytes(content)
                video, *features = paths
                try:
                    outputs, timeline = model.read_video(
                        video, [mode], *features, max_seconds=seconds_left
                    )
                except InputError as error:
                    raise InputError(str(error).replace(f"{scratch}/", "")) from None
            seconds_left = max(0, seconds_left - timeline.end_seconds)
            for segment in model.segments(outputs, timeline, mode):
                yield {"video": number, **asdict(segment)}


def _input_columns(recipe: Recipe) -> list[str]:
    needs = {"video": recipe.reads_video, "features": recipe.reads_feature_files}
    return [column for column, is_needed in needs.items() if is_needed]


def _require_bytes(columns: Mapping[str, Sequence[Any]]) -> None:
    for column, contents in columns.items():
        for number, content in enumerate(contents):
            if not isinstance(content, bytes | bytearray):
                raise InputError(
                    f"{column} {number}: send the bytes of the {column}, not its name or text"
                )
    limit = float(os.environ.get("RAYGEST_SERVE_MIB", MAX_REQUEST_MIB))
    if sum(len(content) for each in columns.values() for content in each) > limit * 2**20:
        raise InputError(f"the videos of the request are larger than the limit of {limit:g} MiB")


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this. Stored models name this module, so it must keep its name."""
    from raygest.inference.model_folder import read_model

    return Served(read_model(path, name="the model"))

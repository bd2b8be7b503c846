"""A model as an MLflow pyfunc: weights, settings and this module's name, but no pickle or code."""

import os
import tempfile
import warnings
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.errors import InputError

if TYPE_CHECKING:
    from raygest.inference.model import Model
    from raygest.inference.outputs import Segment

DATA = "data/model"
SEGMENT_COLUMNS = {
    "video": "long",
    "label": "string",
    "start_seconds": "double",
    "end_seconds": "double",
    "confidence": "double",
}


def save_pyfunc(folder: str, target: str) -> None:
    """Packs a model's folder as a pyfunc in the folder `target`."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from raygest.inference.model import read_recipe  # Listing the registry needs no torch.

    signature = ModelSignature(
        inputs=Schema([ColSpec("binary", "video")]),
        outputs=Schema([ColSpec(kind, name) for name, kind in SEGMENT_COLUMNS.items()]),
        params=ParamSchema([ParamSpec("mode", "string", read_recipe(folder).default_mode)]),
    )
    # raygest itself is not listed: it is on no index, so pip could only find another's package.
    requirements = [f"mlflow=={version('mlflow')}"]
    # An example would be a user's video.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with tempfile.TemporaryDirectory() as scratch:
        data = os.path.join(scratch, "model")
        for name in storage.list_files(folder):
            storage.copy(storage.join(folder, name), os.path.join(data, name))
        mlflow.pyfunc.save_model(
            target, __name__, data, signature=signature, pip_requirements=requirements
        )


class Served:
    """A model as MLflow serves it. It never opens a path that a request names."""

    def __init__(self, model: "Model") -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Takes a row with the bytes of each video, and gives a row for each segment."""
        import pandas

        mode = params.get("mode") if params else None
        rows = []
        for number, content in enumerate(model_input["video"]):
            segments = self._segments(content, f"video {number}", mode)
            rows += [{"video": number, **asdict(segment)} for segment in segments]
        return pandas.DataFrame(rows, columns=list(SEGMENT_COLUMNS))

    def _segments(self, content: Any, name: str, mode: str | None) -> list["Segment"]:
        if not isinstance(content, bytes | bytearray):
            raise MlflowException.invalid_parameter_value(
                f"{name}: send the bytes of the video, not its name"
            )
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "video")
            path.write_bytes(content)
            try:
                return self._model.predict(path, mode)
            except InputError as error:
                message = str(error).replace(str(path), name)
                raise MlflowException.invalid_parameter_value(message) from None


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this. Stored models name this module, so it must keep its name."""
    from raygest.inference.model import Model

    return Served(Model.read(path))

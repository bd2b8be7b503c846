"""A model as an MLflow pyfunc: weights, settings and the name of this module. No pickle and no code is stored."""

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

DATA = "data/model"
SEGMENT_COLUMNS = {
    "video": "long",
    "label": "string",
    "start_seconds": "double",
    "end_seconds": "double",
    "confidence": "double",
}


def save_pyfunc(folder: str, target: str) -> None:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    signature = ModelSignature(
        Schema([ColSpec("binary", "video")]),
        Schema([ColSpec(kind, name) for name, kind in SEGMENT_COLUMNS.items()]),
        ParamSchema([ParamSpec("mode", "string", "window")]),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in storage.list_files(folder):
            storage.copy(storage.join(folder, name), os.path.join(scratch, "model", name))
        # raygest itself is not listed: it is on no index, so pip could only find somebody else's package.
        requirements = [f"mlflow=={version('mlflow')}"]
        data = os.path.join(scratch, "model")
        warnings.filterwarnings(
            "ignore", ".*An input example was not provided"
        )  # It would be a user's video.
        mlflow.pyfunc.save_model(
            target, __name__, data, signature=signature, pip_requirements=requirements
        )


class Served:
    """Takes a row of video bytes for each video, and gives a row for each segment. It never opens a path."""

    def __init__(self, model: "Model") -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        import pandas

        rows = []
        for number, content in enumerate(model_input["video"]):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "video")
                try:
                    if not isinstance(content, bytes | bytearray):
                        raise InputError(f"{path}: send the bytes of the video, not its name")
                    path.write_bytes(content)
                    segments = self._model.predict(path, (params or {}).get("mode", "window"))
                except InputError as error:
                    raise MlflowException.invalid_parameter_value(
                        str(error).replace(str(path), f"video {number}")
                    ) from None
            rows += [{"video": number, **asdict(segment)} for segment in segments]
        return pandas.DataFrame(rows, columns=list(SEGMENT_COLUMNS))


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this. Stored models name this module, so it must keep its name."""
    from raygest.inference.model import Model

    return Served(Model.read(path))

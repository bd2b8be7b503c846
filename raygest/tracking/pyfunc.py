"""A model as an MLflow pyfunc: weights, settings and this module's name, but no pickle or code."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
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
# Of all videos in a request together.
MAX_REQUEST_MIB = 100
MAX_REQUEST_SECONDS = 3600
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

        try:
            rows = list(self._rows(model_input["video"], params.get("mode") if params else None))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pandas.DataFrame(rows, columns=list(SEGMENT_COLUMNS))

    def _rows(self, videos: Sequence[Any], mode: str | None) -> Iterator[dict[str, Any]]:
        from raygest.data.video import decode

        model = self._model
        mode = model.choose_mode(mode)
        _require_bytes(videos)
        seconds_left = float(os.environ.get("RAYGEST_SERVE_SECONDS", MAX_REQUEST_SECONDS))
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "video")
            for number, content in enumerate(videos):
                path.write_bytes(content)
                name = f"video {number}"
                frames = decode(path, name, model.recipe.decoder, max_seconds=seconds_left)
                outputs = model.predict_frames(frames, [mode])
                seconds_left = max(0, seconds_left - outputs.end_seconds)
                for segment in model.segments(outputs, mode):
                    yield {"video": number, **asdict(segment)}


def _require_bytes(videos: Sequence[Any]) -> None:
    for number, content in enumerate(videos):
        if not isinstance(content, bytes | bytearray):
            raise InputError(f"video {number}: send the bytes of the video, not its name")
    limit = float(os.environ.get("RAYGEST_SERVE_MIB", MAX_REQUEST_MIB))
    if sum(map(len, videos)) > limit * 2**20:
        raise InputError(f"the videos of the request are larger than the limit of {limit:g} MiB")


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this. Stored models name this module, so it must keep its name."""
    from raygest.inference.model import Model

    return Served(Model.read(path))

"""Writes a model as ONNX files."""

from collections.abc import Collection

from raygest import storage
from raygest.errors import InputError, require_extra

SUFFIX = ".onnx"


def export(name: str, file: str, mode: str | None, allow_code: Collection[str]) -> dict[str, str]:
    """Writes a MODEL's whole pipeline, and any frame network that can classify on its own.

    That network is `file`, and the pipeline then lies beside it. Returns what each file holds.
    """
    if not file.endswith(SUFFIX):
        raise InputError(f"{file}: the file's name must end in {SUFFIX}")
    _require_free(file)
    require_extra("onnx", "onnxscript", "raygest export")
    from raygest.inference.export import frame_network_as_onnx, pipeline_as_onnx
    from raygest.runs.models import load

    model = load(name, allow_code=allow_code)
    mode = model.choose_mode(mode)
    graphs = {}
    pipeline = file
    if model.recipe.trains_network:
        pipeline = f"{file.removesuffix(SUFFIX)}.{mode}{SUFFIX}"
        _require_free(pipeline)
        graphs[file] = frame_network_as_onnx(model)
    graphs[pipeline] = pipeline_as_onnx(model, mode)
    for each, graph in graphs.items():
        storage.write_bytes(storage.absolute(each), graph)
    return {file: "the frame network alone", pipeline: f"the whole pipeline, in the mode {mode}"}


def _require_free(file: str) -> None:
    if storage.is_file(storage.absolute(file)):
        raise InputError(f"{file}: exists already; remove it, or give another name")

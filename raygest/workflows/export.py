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
    if storage.is_file(storage.absolute(file)):
        raise InputError(f"{file}: exists already; remove it, or give another name")
    require_extra("onnx", "onnxscript", "raygest export")
    from raygest.inference.export import frame_network_as_onnx, pipeline_as_onnx
    from raygest.runs.models import load

    model = load(name, allow_code=allow_code)
    mode = model.choose_mode(mode)
    pipeline = file
    if model.recipe.trains_network:
        pipeline = f"{file.removesuffix(SUFFIX)}.{mode}{SUFFIX}"
    files = {storage.absolute(pipeline): pipeline_as_onnx(model, mode)}
    if pipeline != file:
        files[storage.absolute(file)] = frame_network_as_onnx(model)
    storage.write_own(files)
    return {file: "the frame network alone", pipeline: f"the whole pipeline, in the mode {mode}"}

"""A model's frame network as ONNX. It needs the extra `onnx`."""

import json
import logging
import warnings
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from raygest import storage
from raygest.errors import require_extra
from raygest.inference.model import Model
from raygest.models.network import FrameNetwork
from raygest.region import rectangle_of


class _FromBytes(nn.Module):
    def __init__(self, network: FrameNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> Tensor:
        snippets = self.network.normalisation(frames).permute(0, 4, 1, 2, 3)
        return self.network(snippets).softmax(1)


def export_onnx(model: Model, location: str) -> None:
    """Writes a graph from RGB bytes [batch, frames, size, size, 3] to probabilities.

    Those are [batch, gestures, columns].
    """
    require_extra("onnx", "onnxscript", "raygest export")
    size = model.recipe.size
    example = torch.zeros(2, len(model.network.frame_offsets), size, size, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _FromBytes(model.network.exportable()).eval(),
            (example,),
            output_names=["probabilities"],
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program is not None
    for key, value in _metadata(model).items():
        program.model.metadata_props[key] = json.dumps(value)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, which hold this machine's paths.
    storage.write_bytes(location, program.model_proto.SerializeToString())


def _metadata(model: Model) -> dict[str, Any]:
    """How to prepare the graph's input, and how to read its output."""
    recipe = model.recipe
    network = model.network
    framing: dict[str, Any]
    if recipe.region == "centre":
        framing = {"resize_short_side": recipe.padded_size, "centre_crop": recipe.size}
    else:
        framing = {"rectangle": rectangle_of(recipe.region), "resize_both_sides": recipe.size}
    column_offsets = range(1 - network.columns, 1)
    return {
        "gestures": model.gestures,
        "pixels": "RGB, 0 to 255",
        **framing,
        "resize_filter": "area",
        "frame_offsets_seconds": [offset / recipe.snippet_fps for offset in network.frame_offsets],
        "column_offsets_seconds": [offset / recipe.snippet_fps for offset in column_offsets],
        "normalisation_in_graph": asdict(network.normalisation),
    }

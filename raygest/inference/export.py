"""A model's frame network as ONNX. It needs the extra `onnx`."""

import copy
import json
import logging
import warnings

import torch
from torch import Tensor, nn

from raygest import storage
from raygest.errors import require_extra
from raygest.inference.model import Model
from raygest.models.ops.convolution import Conv
from raygest.training.augmentation import DEVIATION, MEAN, normalise


class _FromBytes(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> Tensor:
        return self.network(normalise(frames).permute(0, 4, 1, 2, 3)).softmax(1)


def export_onnx(model: Model, location: str) -> None:
    """RGB bytes [batch, frames, size, size, 3] in, probabilities [batch, gestures, columns] out."""
    require_extra("onnx", "onnxscript", "raygest export")
    recipe, network = model.recipe, copy.deepcopy(model.network)
    for module in network.modules():
        if isinstance(module, Conv):
            module.stock = True
    example = torch.zeros(2, len(recipe.offsets), recipe.size, recipe.size, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _FromBytes(network).eval(),
            (example,),
            output_names=["probabilities"],
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    facts = {
        "gestures": model.gestures,
        "pixels": "RGB, 0 to 255",
        "resize_short_side": recipe.stored_side,
        "resize_filter": "area",
        "centre_crop": recipe.size,
        "frame_offsets_seconds": [offset / recipe.snippet_fps for offset in recipe.offsets],
        "column_offsets_seconds": [
            offset / recipe.snippet_fps for offset in recipe.labelled_offsets
        ],
        "normalisation_in_graph": {"mean": MEAN, "deviation": DEVIATION},
    }
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in facts.items()})
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, which hold this machine's paths.
    with storage.writing(location) as path:
        path.write_bytes(program.model_proto.SerializeToString())

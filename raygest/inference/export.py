"""A model as ONNX: its whole pipeline, and its frame network alone. It needs the extra `onnx`."""

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import onnx
import onnx.inliner
import torch
from torch import Tensor, nn

from raygest.errors import InputError, one_line
from raygest.inference.model import Model
from raygest.inference.onnx_decoders import DOMAIN, LOOPS, OPSET, WholeRoute
from raygest.models.network import FrameNetwork
from raygest.region import rectangle_of

SNIPPETS_AT_ONCE = 16
EXAMPLE_FRAMES = 43
# Runs the graph `batch`, which is put in later, on the snippet around each of a video's frames.
ALONG_THE_VIDEO = """
along (uint8[time, {size}, {size}, 3] frames) => (float[time, {row}] rows)
<int64 zero = {{0}}, int64 one = {{1}}, int64[1] last_axis = {{1}}, int64 at_once = {{{at_once}}},
 int64[{length}] offsets = {{{offsets}}}> {{
    shape = Shape (frames)
    count = Gather (shape, zero)
    last = Sub (count, one)
    numbers = Range (zero, count, one)
    anchors = Unsqueeze (numbers, last_axis)
    unbounded = Add (anchors, offsets)
    places = Clip (unbounded, zero, last)
    batches = SplitToSequence (places, at_once)
    answers = SequenceMap <body = batch () => () {{}}> (batches, frames)
    rows = ConcatFromSequence <axis = 0> (answers)
}}
"""


class _FromBytes(nn.Module):
    def __init__(self, network: FrameNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> Tensor:
        return self.network(self.normalised(frames)).softmax(1)

    def normalised(self, frames: Tensor) -> Tensor:
        return self.network.normalisation(frames).permute(0, 4, 1, 2, 3)


class _AtPlaces(nn.Module):
    """The features or the probabilities of the snippets at some places in a video."""

    def __init__(self, network: FrameNetwork, gives_features: bool) -> None:
        super().__init__()
        self.snippets = _FromBytes(network)
        self.gives_features = gives_features

    def forward(self, places: Tensor, video: Tensor) -> Tensor:
        frames = video.index_select(0, places.flatten()).unflatten(0, places.shape)
        if not self.gives_features:
            return self.snippets(frames)
        return self.snippets.network.features(self.snippets.normalised(frames))


class _Joined(nn.Module):
    def __init__(self, route: WholeRoute) -> None:
        super().__init__()
        self.route = route

    def forward(self, rows: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.route(torch.cat([rows, features], 1))


def frame_network_as_onnx(model: Model) -> bytes:
    """A graph from RGB bytes [batch, frames, size, size, 3] to [batch, gestures, columns]."""
    network = model.network
    size = model.recipe.size
    example = torch.zeros(2, len(network.frame_offsets), size, size, 3, dtype=torch.uint8)
    graph = _traced(_FromBytes(network.exportable()), {"frames": example}, ["probabilities"])
    columns = range(1 - network.columns, 1)
    fps = model.recipe.snippet_fps
    timing = {
        "frame_offsets_seconds": [offset / fps for offset in network.frame_offsets],
        "column_offsets_seconds": [offset / fps for offset in columns],
    }
    return _serialised(graph, {"gestures": model.gestures} | _pictures(model) | timing)


def pipeline_as_onnx(model: Model, mode: str) -> bytes:
    """A graph from a video's `frames` or `features`, or both, to `labels` and `probabilities`."""
    recipe = model.recipe
    route = WholeRoute(model, mode)
    examples = {}
    front = None
    if recipe.reads_video:
        front, examples["rows"] = _along_the_video(model, gives_features=route.temporal is not None)
    if model.training_files:
        examples["features"] = torch.zeros(EXAMPLE_FRAMES, model.training_files.channels)
    back = _Joined(route) if len(examples) == 2 else route
    graph = _traced(back, examples, ["labels", "probabilities"], first_axis="time")
    header = f'<domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>'
    graph.functions.extend(onnx.parser.parse_function(header + loop) for loop in LOOPS)
    graph = onnx.inliner.inline_local_functions(graph)
    standard = [each for each in graph.opset_import if each.domain != DOMAIN]
    del graph.opset_import[:]
    graph.opset_import.extend(standard)
    metadata = {
        "gestures": model.gestures,
        "mode": mode,
        "fps": recipe.fps,
        "label_fps": route.timing.fps,
    }
    if front:
        front.ir_version = graph.ir_version
        graph = onnx.compose.merge_models(front, graph, [("network/rows", "rows")])
        metadata |= _pictures(model)
    return _serialised(graph, metadata)


def _along_the_video(model: Model, *, gives_features: bool) -> tuple[onnx.ModelProto, Tensor]:
    """The frame network's graph for a whole video, and an example of what it gives."""
    size = model.recipe.size
    offsets = [offset * model.recipe.snippet_stride for offset in model.network.frame_offsets]
    module = _AtPlaces(model.network.exportable(), gives_features).eval()
    examples = {
        "places": torch.zeros(2, len(offsets), dtype=torch.long),
        "video": torch.zeros(3, size, size, 3, dtype=torch.uint8),
    }
    with torch.no_grad():
        row = module(**examples).shape[1:]
    batch = onnx.compose.add_prefix_graph(_traced(module, examples, ["answers"]).graph, "batch/")
    text = ALONG_THE_VIDEO.format(
        size=size,
        row=", ".join(map(str, row)),
        at_once=SNIPPETS_AT_ONCE,
        length=len(offsets),
        offsets=", ".join(map(str, offsets)),
    )
    graph = onnx.compose.add_prefix_graph(
        onnx.parser.parse_graph(text), "network/", rename_inputs=False
    )
    (loop,) = [node for node in graph.node if node.op_type == "SequenceMap"]
    loop.attribute[0].g.CopyFrom(batch)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets), torch.zeros(EXAMPLE_FRAMES, *row)


def _traced(
    module: nn.Module, examples: Mapping[str, Tensor], outputs: Sequence[str], first_axis: str = ""
) -> onnx.ModelProto:
    """A module's graph, in which each input's first axis may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = [first_axis or f"batch{number or ''}" for number in range(len(examples))]
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=[{0: name} for name in names],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = one_line(error.__cause__ or error)
        raise InputError(f"torch cannot export the model to ONNX: {cause}") from None
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, which hold this machine's paths.
    graph = program.model_proto
    for each in graph.graph.input:
        if not each.type.tensor_type.shape.dim[0].dim_param:
            raise InputError("torch cannot export the model to ONNX for inputs of any length")
    return graph


def _serialised(graph: onnx.ModelProto, metadata: Mapping[str, Any]) -> bytes:
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    return graph.SerializeToString()


def _pictures(model: Model) -> dict[str, Any]:
    """How to prepare a graph's pictures."""
    recipe = model.recipe
    framing: dict[str, Any]
    if recipe.region == "centre":
        framing = {"resize_short_side": recipe.padded_size, "centre_crop": recipe.size}
    else:
        framing = {"rectangle": rectangle_of(recipe.region), "resize_both_sides": recipe.size}
    return {
        "pixels": "RGB, 0 to 255",
        **framing,
        "resize_filter": "area",
        "normalisation_in_graph": asdict(model.network.normalisation),
    }

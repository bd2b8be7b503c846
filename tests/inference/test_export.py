"""The exported pipeline gives the labels that the model itself does."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from raygest.config import Recipe
from raygest.decoding.decoder import Outputs
from raygest.decoding.modes import Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.errors import InputError
from raygest.inference.confidence import Confidence
from raygest.inference.export import pipeline_as_onnx
from raygest.inference.model import Model, TrainingFiles
from raygest.inference.predictor import Predictor
from raygest.metrics.calibration import tempered
from raygest.models.hmm import DurationHmm
from raygest.models.temporal import TemporalModel
from raygest.models.weights import new_network
from tests.support.training import CPU

slow = pytest.mark.slow
FILE_CHANNELS = 5
FEATURES = {"network": "features", "temporal": "dilated"}
TINY_3D = {"width": 4, "size": 16}
CAUTIOUS = {"causal_evidence": 4, "causal_hmm_weight": 0.25, "causal_caution": 0.3}
CASES = [
    (FEATURES | {"hmm_balance": 0.4, "offline_evidence": 0.7, "offline_ending": True}, "offline"),
    pytest.param(
        {"network": "light", "size": 16, "width": 4, "features": "join"}, "lag", marks=slow
    ),
    pytest.param(FEATURES | CAUTIOUS | {"hmm_balance": 0.4}, "causal", marks=slow),
    pytest.param(FEATURES | {"lag_seconds": 1}, "lag", marks=slow),
    pytest.param(FEATURES | {"temporal": "long", "fps": 1}, "lag", marks=slow),
    pytest.param(FEATURES | {"temporal": "none"}, "window", marks=slow),
    *(
        pytest.param(FEATURES, mode, marks=slow)
        for mode in ("lstm_lag", "ms_tcn_offline", "tcn_10", "tcn_51", "st_cnn")
    ),
    pytest.param(TINY_3D | {"fps": 10}, "window", marks=slow),
    pytest.param(TINY_3D | {"fps": 10}, "window_5fps", marks=slow),
    pytest.param(TINY_3D, "causal", marks=slow),
    pytest.param({"network": "scnn", "size": 28}, "snippet", marks=slow),
    pytest.param({"network": "timm:test_resnet", "size": 32, "frozen": True}, "lag", marks=slow),
]


def untrained(keys, mode):
    """Its answers are scaled up, so that its labels change often."""
    torch.manual_seed(0)
    recipe = Recipe(modes=[mode], **keys)
    network = new_network(recipe, 3).eval()
    learnt = SequenceModels(DurationHmm.learn([np.array([0, 1, 2, 1, 0, 2]).repeat(6)], 3))
    files = TrainingFiles(FILE_CHANNELS, recipe.fps) if recipe.reads_feature_files else None
    channels = FILE_CHANNELS if files else 0
    if recipe.reads_video:
        picture = np.zeros((1, recipe.size, recipe.size, 3), np.uint8)
        channels += Predictor(network, recipe, CPU).whole(picture).features.shape[1]
    name = Route.of(mode, recipe).temporal
    if name:
        learnt.temporal[name] = TemporalModel(name, channels, 3).eval()
        learnt.temporal[name].deviation.fill_(0.1)
    confidence = Confidence({mode: 2.0})
    return Model(
        recipe, ["a", "b", "c"], network, learnt, confidence=confidence, training_files=files
    )


@pytest.mark.integration
@pytest.mark.parametrize(("keys", "mode"), CASES)
def test_the_pipeline_gives_the_models_labels_for_any_length(keys, mode):
    model = untrained(keys, mode)
    graph = pipeline_as_onnx(model, mode)
    onnx.checker.check_model(graph)
    assert __file__.partition("tests")[0].encode() not in graph
    session = onnxruntime.InferenceSession(graph)
    assert json.loads(session.get_modelmeta().custom_metadata_map["mode"]) == mode
    random = np.random.default_rng(0)
    size = model.recipe.size
    for length in (1, 7, 150):
        inputs = {}
        outputs = Outputs.of_features(np.empty((length, 0), np.float32))
        if model.recipe.reads_video:
            inputs["frames"] = random.integers(256, size=(length, size, size, 3), dtype=np.uint8)
            outputs = Predictor(model.network, model.recipe, CPU).whole(inputs["frames"])
        if model.training_files:
            steps = random.normal(size=(length, FILE_CHANNELS)).astype(np.float32)
            inputs["features"] = steps.repeat(10, axis=0)[:length]
            outputs = outputs.with_more_features(inputs["features"])
        labels, probabilities = session.run(None, inputs)
        expected = model.labels(outputs, mode)
        assert probabilities == pytest.approx(tempered(expected.probabilities, 2), abs=5e-3)
        assert labels.tolist() == expected.classes.tolist()


def test_the_agents_random_walk_is_refused():
    with pytest.raises(InputError, match="tcn_rl cannot be exported"):
        pipeline_as_onnx(untrained(FEATURES, "tcn_rl"), "tcn_rl")

"""Decoders and temporal stages on made-up outputs."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raygest.config import Recipe
from raygest.data.plan import IGNORED
from raygest.decoding import hmm
from raygest.decoding.decoder import Labels, Outputs, Timing
from raygest.decoding.hmm import CausalDecoder, LagDecoder, OfflineDecoder
from raygest.decoding.modes import MODES, Labeller, Route
from raygest.decoding.sequence_models import SequenceModels
from raygest.decoding.window import SnippetDecoder, WindowDecoder
from raygest.metrics.scores import score
from raygest.models.hmm import DurationHmm
from raygest.models.policy import new_policy
from raygest.models.temporal import TEMPORAL_MODELS, TemporalModel
from tests.support.numerics import noisy_video

CHANNELS = 8


def random_outputs(frames, columns=16, seed=0):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(np.full(3, 0.2), (frames, columns)).transpose(0, 2, 1)
    features = random.normal(size=(frames, CHANNELS))
    return Outputs(probabilities.astype(np.float32), features.astype(np.float16))


@pytest.fixture(scope="module")
def learnt():
    """Untrained temporal models, and an HMM of gestures that last three frames."""
    torch.manual_seed(0)
    classes = np.repeat(np.random.default_rng(0).integers(3, size=99), 3)
    temporal = {name: TemporalModel(name, CHANNELS, 3).eval() for name in TEMPORAL_MODELS}
    return SequenceModels(DurationHmm.learn([classes], 3), temporal, new_policy(3))


def decoded(decoder_type, probabilities, learnt, fps=5, stride=1, lag_seconds=3, **keys):
    timing = Timing(fps, probabilities.shape[2], stride, lag_seconds)
    decoder = decoder_type(timing, Recipe(**keys), learnt)
    return Labels.joined([decoder.push(Outputs(probabilities, probabilities)), decoder.finish()])


@pytest.mark.parametrize("frames", [1, 9, 50])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_window_adds_what_each_snippet_says_of_a_frame(learnt, frames, stride):
    probabilities = random_outputs(frames).probabilities
    total = np.zeros((frames, 3))
    for end in range(frames):
        columns = list(probabilities[end].T)
        if stride == 2:  # The paper's stretching for 10 fps.
            halves = [(math.floor((j - 1) / 2), math.ceil((j - 1) / 2)) for j in range(1, 32)]
            columns = [columns[0]] + [(columns[a] + columns[b]) / 2 for a, b in halves]
        for age, column in zip(range(end + 1), reversed(columns), strict=False):
            total[end - age] += column
    window = decoded(WindowDecoder, probabilities, learnt, stride=stride)
    assert window.probabilities == pytest.approx(total / total.sum(1, keepdims=True), abs=1e-6)
    snippet = decoded(SnippetDecoder, probabilities, learnt)
    assert np.array_equal(snippet.probabilities, probabilities[:, :, 15])


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=4)
@given(sizes=st.lists(st.sampled_from([1, 1, 2, 5, 31, 300]), min_size=1, max_size=12))
def test_labels_come_on_time_however_the_outputs_are_divided(learnt, mode, sizes):
    route = Route.of(mode, Recipe(fps=10, causal_hmm_weight=0.25, causal_caution=0.3))
    outputs = random_outputs(sum(sizes))
    labeller = Labeller(route, learnt)
    parts = []
    for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)]):
        parts.append(labeller.push(outputs.rows(slice(start, end))))
        waited = end if route.look_ahead_seconds is None else round(10 * route.look_ahead_seconds)
        due = range(0, end - waited, route.thinning)
        assert len(Labels.joined(parts).classes) == len(due)
    in_parts = Labels.joined([*parts, labeller.finish()])
    whole = Labeller(route, learnt).whole(outputs)
    assert in_parts.probabilities == pytest.approx(whole.probabilities, abs=1e-5)
    assert np.array_equal(in_parts.classes, whole.classes)


@pytest.mark.parametrize(
    "name", [name for name, design in TEMPORAL_MODELS.items() if design.frames_ahead is not None]
)
def test_a_temporal_network_sees_as_far_as_it_says(learnt, name):
    torch.manual_seed(0)
    design = TEMPORAL_MODELS[name]
    x = torch.randn(1, CHANNELS, 1200, requires_grad=True)
    logits = learnt.temporal[name].network(x)[-1, 0]
    offsets = []
    for frame in range(600, 608):
        (gradient,) = torch.autograd.grad(logits[..., frame].sum(), x, retain_graph=True)
        offsets += (gradient[0].any(0).nonzero()[:, 0] - frame).tolist()
    assert design.frames_ahead - 3 <= max(offsets) <= design.frames_ahead
    assert design.frames_behind is None or -min(offsets) <= design.frames_behind


@pytest.mark.parametrize("mode", ["window", "window_5fps", "causal", "lag"])
@pytest.mark.parametrize("fps", [5, 10])
def test_a_decoder_keeps_to_its_look_ahead_when_answers_are_close(learnt, mode, fps, monkeypatch):
    monkeypatch.setattr(hmm, "EVIDENCE_PER_SECOND", fps)
    monkeypatch.setattr(hmm, "SWITCH_ODDS", 1)
    route = Route.of(mode, Recipe(fps=fps, causal_evidence=fps))
    known = 60
    changed = []
    for one, future in itertools.pairwise(random_outputs(100, seed=seed) for seed in range(20)):
        other = Outputs.joined([one.rows(slice(known)), future.rows(slice(known, 80))])
        first, second = (Labeller(route, learnt).whole(each).classes for each in (one, other))
        changed += (np.flatnonzero(first[: len(second)] != second) * route.thinning).tolist()
    assert min(changed) < (known + 5 if mode == "causal" else known)
    assert min(changed) >= known - round(route.look_ahead_seconds * fps)


def test_more_look_ahead_decodes_better():
    random = np.random.default_rng(0)
    learnt = SequenceModels(DurationHmm.learn([noisy_video(random).classes for _ in range(5)], 3))
    logits, truth = noisy_video(random, 600)
    probabilities = torch.tensor(logits).softmax(1).numpy()[:, :, None]
    causal, lag, offline = (
        score(truth, decoded(decoder, probabilities, learnt).classes)
        for decoder in (CausalDecoder, LagDecoder, OfflineDecoder)
    )
    assert score(truth, logits.argmax(1))["edit"] < 30
    assert min(causal["edit"], lag["edit"], offline["edit"]) > 85
    assert causal["accuracy"] + 3 < lag["accuracy"]
    assert lag["accuracy"] > 90 and offline["accuracy"] > 90


@pytest.mark.parametrize("fps", [5, 30])
def test_the_hmm_weight_blends_the_posterior_with_the_newest_answer(learnt, fps):
    answers = random_outputs(40).probabilities
    alone, blend, posterior = (
        decoded(CausalDecoder, answers, learnt, fps, causal_evidence=5, causal_hmm_weight=weight)
        for weight in (0, 0.5, 1)
    )
    assert alone.probabilities == pytest.approx(answers[:, :, -1], abs=1e-3)
    assert posterior.probabilities != pytest.approx(answers[:, :, -1], abs=0.1)
    geometric_mean = np.sqrt(alone.probabilities * posterior.probabilities)
    expected = geometric_mean / geometric_mean.sum(1, keepdims=True)
    assert blend.probabilities == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("caution", "expected"), [(0, [0, 1, 0, 1, 0, 1]), (0.3, [0, 1, 1, 1, 0, 1])]
)
def test_with_caution_only_a_sure_answer_makes_an_unseen_change(caution, expected):
    in_a_circle = np.tile([0, 1, 2], 20).repeat(5)
    learnt = SequenceModels(DurationHmm.learn([in_a_circle], 3))
    first_share = np.array([0.9, 0.3, 0.7, 0.3, 0.99, 0.3])
    answers = np.stack([first_share, 1 - first_share, 0 * first_share], 1)[:, :, None]
    keys = {"causal_evidence": 5, "causal_hmm_weight": 0, "causal_caution": caution}
    assert decoded(CausalDecoder, answers, learnt, **keys).classes.tolist() == expected


@pytest.mark.parametrize("decoder", [CausalDecoder, LagDecoder, OfflineDecoder])
def test_balance_finds_a_rare_gesture_that_the_network_underrates(decoder):
    training = np.tile([0, 1], 5).repeat([90, 10] * 5)
    learnt = SequenceModels(DurationHmm.learn([training], 2))
    assert learnt.hmm.time_shares == pytest.approx([0.9, 0.1])
    rare_share = np.repeat([0.01, 0.4, 0.01], [40, 20, 40])
    answers = np.stack([1 - rare_share, rare_share], 1)[:, :, None]
    plain, balanced = (decoded(decoder, answers, learnt, hmm_balance=power) for power in (0, 1))
    assert np.all(balanced.probabilities[45:55, 1] > plain.probabilities[45:55, 1])


@given(st.lists(st.lists(st.integers(IGNORED, 2), max_size=9), max_size=6))
def test_the_hmm_knows_how_many_videos_end_with_each_gesture(videos):
    labelled = [[each for each in video if each != IGNORED] for video in videos]
    endings = [video[-1] for video in labelled if video]
    learnt = DurationHmm.learn([np.array(video, int) for video in videos], 3)
    assert learnt.last.tolist() == [endings.count(gesture) for gesture in range(3)]


def test_the_expected_ending_settles_a_doubt_but_yields_to_sure_answers():
    training = np.array([0, 1, 0, 1, 0, 2]).repeat(20)
    learnt = SequenceModels(DurationHmm.learn([training] * 30, 3))

    def last_label(answer, **keys):
        answers = np.repeat([[0.98, 0.01, 0.01], answer], 20, axis=0)[:, :, None]
        return decoded(OfflineDecoder, answers, learnt, **keys).classes[-1]

    assert last_label([0.02, 0.49, 0.49]) == 1
    assert last_label([0.02, 0.49, 0.49], offline_ending=True) == 2
    assert last_label([0.01, 0.98, 0.01], offline_ending=True) == 1


def test_offline_evidence_decides_whether_a_brief_answer_is_believed():
    training = np.tile([0, 1], 4).repeat([5, 5, 75, 75] * 2)
    learnt = SequenceModels(DurationHmm.learn([training], 2))
    second_share = np.repeat([0.01, 0.99, 0.01], [20, 5, 20])
    answers = np.stack([1 - second_share, second_share], 1)[:, :, None]
    few, many = (decoded(OfflineDecoder, answers, learnt, offline_evidence=n) for n in (0.7, 5))
    assert not few.classes.any()
    assert many.classes[22] == 1


def test_a_lag_as_long_as_the_video_is_offline_decoding(learnt):
    probabilities = random_outputs(40, columns=3).probabilities
    lag = decoded(LagDecoder, probabilities, learnt, fps=1, lag_seconds=45)
    offline = decoded(OfflineDecoder, probabilities, learnt, fps=1)
    assert lag.probabilities == pytest.approx(offline.probabilities, abs=1e-6)


@pytest.mark.parametrize("fps", [1, 2, 5, 25])
def test_the_lag_is_in_seconds_at_any_rate(fps):
    recipe = Recipe(network="features", fps=fps)
    assert Route.of("lag", recipe).look_ahead_seconds == 3
    assert Route.of("lag", recipe.updated({"lag_seconds": 10})).look_ahead_seconds == 10

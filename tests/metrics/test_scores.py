import json
from fractions import Fraction
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest.metrics.scores import GESTURE_TITLES, OVERLAPS, score

sequences = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(1, 9)), min_size=1, max_size=10
).map(lambda pieces: [label for label, length in pieces for _ in range(length)])
pairs = st.tuples(sequences, sequences).map(
    lambda two: [labels[: min(map(len, two))] for labels in two]
)


def test_the_papers_metric_code_is_matched(reference):
    cases = json.loads((reference / "metric_vectors.json").read_text())["cases"]
    assert len(cases) == 42
    for case in cases:
        expected = {metric: case[metric.replace("f1_", "f1_at_")] for metric in GESTURE_TITLES}
        found = score(case["truth"], case["pred"])
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6), case[
            "name"
        ]


def test_phases_that_are_absent_or_never_predicted():
    """C is never predicted, so has no precision. D is not in the truth, so has no score at all."""
    scores = score(list("AAAABBCC"), list("AAADBBBB"))
    assert scores["precision"] == pytest.approx(100 * (1 + 2 / 4) / 2)
    assert scores["recall"] == pytest.approx(100 * (3 / 4 + 1 + 0) / 3)
    assert scores["jaccard"] == pytest.approx(100 * (3 / 4 + 2 / 4 + 0) / 3)
    assert score(["A"], ["B"])["precision"] == 0


def test_the_last_segment_has_its_full_length():
    scores = score(list("AAAAAAAABB"), list("AAAAAAAAAB"))
    assert scores["f1_10"] == scores["f1_50"] == 100


@given(pairs)
def test_segmental_f1_agrees_with_its_definition(pair):
    real, guessed = (
        [
            (label, {frame for frame, _ in run})
            for label, run in groupby(enumerate(labels), lambda item: item[1])
        ]
        for labels in pair
    )
    for overlap in OVERLAPS:
        taken = set()
        for label, frames in guessed:
            ious = [
                Fraction(len(frames & other), len(frames | other)) * (label == name)
                for name, other in real
            ]
            if max(ious) >= Fraction(overlap, 100):
                taken.add(ious.index(max(ious)))
        assert score(*pair)[f"f1_{overlap}"] == pytest.approx(
            200 * len(taken) / (len(real) + len(guessed))
        )


@given(pairs)
def test_scores_do_not_depend_on_what_labels_are_called(pair):
    renamed = [
        [{"a": "background", "b": "SIL", "c": "0"}[label] for label in labels] for labels in pair
    ]
    assert score(*renamed) == pytest.approx(score(*pair))
    assert set(score(pair[0], pair[0]).values()) == {100}

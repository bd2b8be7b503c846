import math

import numpy as np
import pytest

from raygest.decoding import window as decoders


def random_probabilities(frames):
    return (
        np.random.default_rng(0)
        .dirichlet(np.ones(3), (frames, 16))
        .transpose(0, 2, 1)
        .astype(np.float32)
    )


@pytest.mark.parametrize("frames", [1, 9, 50])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_window_adds_what_each_snippet_says_of_a_frame(frames, stride):
    p, total = random_probabilities(frames), np.zeros((frames, 3))
    for end in range(frames):
        columns = list(p[end].T)
        if stride == 2:  # The paper's stretching for 10 fps.
            halves = [(math.floor((j - 1) / 2), math.ceil((j - 1) / 2)) for j in range(1, 32)]
            columns = [columns[0]] + [(columns[a] + columns[b]) / 2 for a, b in halves]
        for age, column in zip(range(end + 1), reversed(columns), strict=False):
            total[end - age] += column
    assert decoders.window(p, stride) == pytest.approx(
        total / total.sum(1, keepdims=True), abs=1e-6
    )
    assert np.array_equal(decoders.snippet(p), p[:, :, 15])

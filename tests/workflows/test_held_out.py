"""Nothing about a held-out user shapes that user's fold."""

import av
import numpy as np
import pytest

from tests.support.without_ray import run_louo, run_tune

pytestmark = pytest.mark.usefixtures("without_ray")
WEIGHTS = "folds/A-0/model/weights.safetensors"


def scramble_pixels(video):
    """Replaces a video by noise of the same length."""
    with av.open(str(video)) as source:
        rate = source.streams.video[0].average_rate
        frames = sum(1 for _ in source.decode(video=0))
    random = np.random.default_rng(list(video.name.encode()))
    with av.open(str(video), "w") as target:
        stream = target.add_stream("mpeg4", rate=rate, width=64, height=48)
        for noise in random.integers(256, size=(frames, 48, 64, 3), dtype=np.uint8):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(noise)))
        target.mux(stream.encode())


def test_scrambled_held_out_pixels_change_no_weight(manifest, study):
    """With a temporal model, whose features and statistics must not come from them either."""
    settings = ["temporal=dilated", "temporal_effort=0.01"]

    def files(data):
        folder = run_louo(data, settings).folder
        return [(folder / name).read_bytes() for name in (WEIGHTS, "folds/A-0/outputs.safetensors")]

    weights, outputs = files(manifest)
    scramble_pixels(study / "A1.mp4")
    same_weights, other_outputs = files(study)
    assert same_weights == weights and other_outputs != outputs
    scramble_pixels(study / "B1.mp4")
    assert files(study)[0] != weights


def test_an_outer_folds_labels_and_pixels_do_not_reach_its_search(manifest, study, tmp_path):
    space = tmp_path / "space.toml"
    space.write_text("learning_rate = { low = 1e-4, high = 3e-2, log = true }")
    (study / "A1.csv").write_text("start_seconds,end_seconds,label\n0,3,up\n5,9,something else\n")
    scramble_pixels(study / "A1.mp4")
    honest, scrambled = (run_tune(data, space).folder for data in (manifest, study))
    for name in ("search/A.json", "winners/A.toml", WEIGHTS):
        assert (honest / name).read_bytes() == (scrambled / name).read_bytes()
    on_everyone = "search/all-users.json"
    assert (honest / on_everyone).read_bytes() != (scrambled / on_everyone).read_bytes()

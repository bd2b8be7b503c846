import csv
import gc
import io
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnxruntime
import psutil
import pytest
import torch

import raygest as api
from raygest import storage
from raygest.data import video
from raygest.data.framing import ProportionalScaler, framing_for
from raygest.data.live import live_samples
from raygest.data.sampling import Sampler
from raygest.errors import InputError
from raygest.inference.outputs import Segment
from raygest.inference.writers import as_spreadsheet, as_webvtt
from raygest.models.normalisation import IMAGENET
from raygest.models.weights import new_network
from raygest.workflows.predict import predict_live
from tests.support.commands import raygest, raygest_json
from tests.support.servers import wait_for
from tests.support.videos import number_in, write, write_numbered


@pytest.fixture
def folder(trained):
    return f"{trained.folder}/model"


@pytest.fixture
def held_out(manifest):
    return Path(manifest).with_name("A1.mp4")


def pictures_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


@pytest.mark.parametrize("mode", ["snippet", "window"])
def test_a_folds_model_repeats_its_held_out_predictions(trained, folder, held_out, mode):
    rows = (
        storage.read_table(f"{trained.folder}/predictions.parquet")
        .to_pandas()
        .query("mode == @mode")
    )
    segments = api.load(folder).predict(held_out, mode)
    labels = np.repeat([s.label for s in segments], [s.end_frame - s.start_frame for s in segments])
    assert len(set(labels)) > 1 and labels[rows.frame].tolist() == rows.predicted.tolist()
    assert segments[-1].end_seconds == pytest.approx(len(pictures_of(held_out)) / 15, abs=1e-3)


@pytest.mark.parametrize(
    "keys", [{}, {"fps": 10}, {"network": "scnn", "fps": 10, "snippet_fps": 2}, {"network": "2d"}]
)
def test_a_stream_gives_the_offline_probabilities(folder, held_out, keys):
    model = api.load(folder)
    if keys:
        model.recipe = model.recipe.updated(keys)
    if "network" in keys:
        model.network = new_network(model.recipe, 4)
    frames = list(video.decode(held_out, "A1"))[:100]
    offline, _ = model.predict_frames(iter(frames), ["window"])
    stream = model.stream(fps=15)
    updates = [stream.push(frame.picture) for frame in frames] + [stream.finish()]
    settled = [estimate for update in updates for estimate in update.newly_settled]
    window = model.labels(offline.outputs, "window").probabilities
    assert [estimate.seconds for estimate in settled] == pytest.approx(offline.seconds, abs=1e-4)
    assert np.array([estimate.probabilities for estimate in settled]) == pytest.approx(
        window, abs=1e-4
    )
    currents = [update.current for update in updates if update.current]
    assert currents[0].seconds == 0
    for current in currents:
        at = np.abs(offline.seconds - current.seconds).argmin()
        assert current.probabilities == pytest.approx(
            offline.outputs.probabilities[at, :, -1], abs=1e-4
        )


def test_a_stream_of_oblong_pixels_gives_the_offline_probabilities(folder, tmp_path):
    model = api.load(folder)
    model.recipe = model.recipe.updated({"region": "centre"})  # Other regions are shares.
    path = write_numbered(tmp_path / "a.mp4", 5, 1365, fps=5, pixel_aspect=Fraction(1, 2))
    outputs = model.predict_frames(video.decode(path, "a"), ["snippet"])[0].outputs
    offline = pytest.approx(outputs.probabilities[:, :, -1], abs=1e-4)

    def streamed(**options):
        stream = model.stream(**options)
        return np.array([stream.push(frame).current.probabilities for frame in pictures_of(path)])

    assert streamed() == offline
    assert streamed(pixel_aspect=Fraction(1, 2)) == offline
    assert streamed(pixel_aspect=1) != offline


def test_a_stream_takes_arrays_with_their_own_times_in_constant_memory(folder, held_out):
    pictures = [picture.to_ndarray(format="rgb24") for picture in pictures_of(held_out)[::3]]
    stream, sizes = api.load(folder).stream(), []
    tracemalloc.start()
    for number in range(200):
        update = stream.push(pictures[number % len(pictures)], 1000 + number / 5)
        if number in (60, 199):
            gc.collect()
            sys._clear_type_cache()  # It keeps the names that torch looks up.
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert (update.current.seconds, update.settled.seconds) == pytest.approx((1039.8, 1036.8))
    assert sizes[1] - sizes[0] < 25_000  # Keeping each frame's probabilities would take twice that.
    with pytest.raises(InputError, match="in order"):
        stream.push(pictures[0], 5)
    for wrong in (pictures[0] / 255, pictures[0][:0], pictures[0].tobytes(), None):
        with pytest.raises(InputError, match=r"uint8 array \[height, width, 3\], not"):
            stream.push(wrong)
    stream.finish()
    with pytest.raises(InputError, match="the stream is finished"):
        stream.push(pictures[0])


def test_a_video_ten_times_as_long_needs_little_more_memory(folder, tmp_path):
    model, peaks, files = api.load(folder), [], psutil.Process().num_fds()
    for frames in (150, 1500):
        path = write(
            tmp_path / f"{frames}.mp4", [np.zeros((120, 160, 3), np.uint8)] * frames, fps=5
        )
        tracemalloc.start()
        assert model.predict(path)[-1].end_frame == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (
        peaks[1] - peaks[0] < 1350 * 1500
    )  # Probabilities take 256 bytes a frame here, and a picture 3,000.
    assert psutil.Process().num_fds() == files


@pytest.mark.parametrize(
    ("shape", "frames", "fps"), [((16, 16), 1, 30), ((320, 18), 40, 1), ((50, 130), 99, 120)]
)
def test_any_video_is_covered_from_start_to_end(folder, tmp_path, shape, frames, fps):
    path = write(tmp_path / "a.mkv", [np.full((*shape, 3), 99, np.uint8)] * frames, fps=fps)
    segments = api.load(folder).predict(path, "offline")
    assert (segments[0].start_seconds, segments[-1].end_frame) == (0, frames)
    assert segments[-1].end_seconds == pytest.approx(frames / fps, abs=0.003)


def test_every_format_says_the_same(folder, held_out, tmp_path):
    (record,) = raygest_json("predict", folder, held_out)
    for form, name in (("csv", "a.csv"), ("jigsaws", "a.txt")):
        (tmp_path / name).write_text(raygest("predict", folder, held_out, "--format", form))
    assert (
        raygest_json("score", tmp_path / "a.csv", tmp_path / "a.txt", "--fps=15")["summary"][
            "accuracy"
        ]
        == 100
    )
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    assert [(row["label"], float(row["end_seconds"])) for row in rows] == [
        (s["label"], s["end_seconds"]) for s in record["segments"]
    ]


def test_labels_stay_text_in_subtitles_and_spreadsheets():
    segments = [Segment("=1+1 <b>--> & co", 59.9996, 3661.5, 0.5, 0, 1)]
    assert (
        as_webvtt(segments)
        == "WEBVTT\n\n00:01:00.000 --> 01:01:01.500\n=1+1 &lt;b&gt;--&gt; &amp; co\n"
    )
    assert ",'=1+1 " in as_spreadsheet(segments)


def test_one_bad_video_does_not_lose_the_others_and_nothing_is_overwritten(folder, tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    good = write_numbered(tmp_path / "good.avi", 20)
    job = (
        "predict",
        folder,
        tmp_path / "bad.mp4",
        good,
        "--format=vtt",
        "--overlay",
        "--out",
        tmp_path / "out",
    )
    assert "bad.mp4: not a readable video" in raygest(*job, status=2)
    assert (tmp_path / "out/good.vtt").read_text().startswith("WEBVTT")
    drawn = list(video.decode(tmp_path / "out/good.gestures.mp4", "overlay"))
    assert [number_in(frame.picture.to_ndarray(format="rgb24")[:480]) for frame in drawn] == list(
        range(20)
    )
    assert [frame.seconds for frame in drawn] == pytest.approx(np.arange(20) / 30, abs=1e-3)
    assert "good.vtt: exists already" in raygest(*job, status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--live", "b.mp4"], "--live cannot be used with several sources"),
        (["--overlay"], "--overlay needs --out FOLDER"),
        (["b.mp4", "--format=csv"], "--format csv for several videos needs --out FOLDER"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message):
    assert raygest("predict", "model", "a.mp4", *options, status=2) == f"error: {message}\n"


def test_a_live_file_is_settled_whole(folder, tmp_path):
    lines = raygest(
        "predict", folder, write_numbered(tmp_path / "a.mp4", 15), "--live", "--json"
    ).splitlines()
    assert [
        estimate["seconds"] for line in lines for estimate in json.loads(line)["settled"]
    ] == pytest.approx([0, 0.2, 0.4])


def test_a_slow_consumer_gets_every_time_and_the_newest_pictures(tmp_path):
    sampler = Sampler(30, ProportionalScaler(24))
    backlogs = live_samples(str(write_numbered(tmp_path / "a.mp4", 30)), sampler, pictures_kept=3)
    first = next(backlogs)
    wait_for(lambda: not any(thread.name == "live" for thread in threading.enumerate()))
    (rest,) = backlogs
    assert [sample.number for sample in first + rest] == list(range(30))
    assert [number_in(sample.pixels) for sample in rest[-3:]] == [27, 28, 29]
    assert len({id(sample.pixels) for sample in rest}) == 4


@pytest.mark.parametrize(
    "keys", [{}, {"fps": 10}, {"network": "light"}, {"network": "scnn", "fps": 10}], ids=str
)
def test_skipped_frames_change_neither_the_motion_nor_the_clock(folder, held_out, keys):
    """The answers that are still computed are those of a stream that skipped nothing."""
    model = api.load(folder)
    model.recipe = model.recipe.updated(keys)
    if "network" in keys:
        model.network = new_network(model.recipe, 4)
    sampler = Sampler(model.recipe.fps, framing_for(model.recipe))
    samples = list(sampler.over(video.decode(held_out, "A1")))[:90]
    steady = model.stream(mode="lag")
    expected = [steady.take([sample]) for sample in samples]

    hurried = model.stream(mode="lag")
    settled = []
    for start, end in itertools.pairwise([0, 9, 10, 15, 60, 64, 65, 90]):
        update = hurried.catch_up(samples[start:end])
        wanted = expected[end - 1]
        assert update.current.seconds == wanted.current.seconds
        assert update.current.probabilities == pytest.approx(wanted.current.probabilities, abs=1e-5)
        assert (update.settled or [0])[0] == (wanted.settled or [0])[0]
        settled += update.newly_settled
    settled += hurried.finish().newly_settled
    assert [estimate.seconds for estimate in settled] == [sample.seconds for sample in samples]


def test_a_source_that_outruns_the_model_is_still_settled_whole(folder, held_out, monkeypatch):
    monkeypatch.setattr("raygest.data.live._paced", lambda frames: frames)
    model = api.load(folder)
    updates = []
    for update, skipped in predict_live(model, str(held_out), "snippet"):
        updates.append((update, skipped))
        time.sleep(0.2)
    offline, _ = model.predict_frames(video.decode(held_out, "A1"), ["snippet"])
    assert sum(skipped for _, skipped in updates) > len(offline.frames) / 2
    settled = [estimate.seconds for update, _ in updates for estimate in update.newly_settled]
    assert settled == offline.seconds.tolist()
    for update, _ in updates:
        row = settled.index(update.current.seconds)
        expected = offline.outputs.probabilities[row, :, -1]
        assert update.current.probabilities == pytest.approx(expected, abs=1e-4)


def test_a_stream_url_is_followed(tmp_path):
    content = write_numbered(tmp_path / "a.ts", 25, fps=25, codec="mpeg2video").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as client:
                client.sendall(content)

        threading.Thread(target=send, daemon=True).start()
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        backlogs = live_samples(url, Sampler(5, ProportionalScaler(24)), pictures_kept=9)
        numbers = [number_in(sample.pixels) for backlog in backlogs for sample in backlog]
        assert numbers == [0, 5, 10, 15, 20]


def test_onnx_runtime_agrees_with_pytorch(folder, trained, held_out, tmp_path):
    raygest("export", folder, tmp_path / "model.onnx")
    session, model = onnxruntime.InferenceSession(tmp_path / "model.onnx"), api.load(folder)
    facts = {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }
    assert (facts["gestures"], facts["resize_both_sides"], facts["frame_offsets_seconds"][0]) == (
        model.gestures,
        24,
        -3,
    )
    frames = torch.randint(256, (3, 16, 24, 24, 3), dtype=torch.uint8)
    expected = model.network(IMAGENET(frames).permute(0, 4, 1, 2, 3)).softmax(1).detach().numpy()
    assert session.run(None, {"frames": frames.numpy()})[0] == pytest.approx(expected, abs=1e-4)
    pipeline = onnxruntime.InferenceSession(tmp_path / "model.window.onnx")
    stored = trained.test["A1"]
    labels, _ = pipeline.run(
        None, {"frames": np.stack([*stored.read(range(len(stored.frames)))])[::2]}
    )
    assert labels.tolist() == model.outputs(held_out).classes.tolist()
    assert "model.onnx: exists already" in raygest(
        "export", folder, tmp_path / "model.onnx", status=2
    )
    assert api.__path__[0].encode() not in (tmp_path / "model.onnx").read_bytes()


def test_predicting_imports_nothing_slow_that_it_does_not_need(folder, held_out):
    code = "import sys, raygest; raygest.load(sys.argv[1]).predict(sys.argv[2]); "
    code += "print(*{'ray', 'mlflow', 'torch._dynamo', 'torchvision', 'pandas'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code, folder, held_out], text=True).strip()
        == ""
    )

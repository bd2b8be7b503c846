"""Frames, pictures and times are those that a player shows, or the video is refused."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import raygest as api
from raygest import storage
from raygest.config import Recipe
from raygest.data import inspection
from raygest.data.dataset import read_dataset
from raygest.data.framing import framing_for
from raygest.data.store import ensure_stored
from raygest.data.video import decode
from tests.support.commands import raygest
from tests.support.videos import (
    cut_off,
    number_in,
    numbered,
    remux,
    write,
    write_fields,
    write_numbered,
    zero,
)

RECIPE = Recipe(size=48, store_fps=10)
FPS = 25
FRAMES = 100
H264 = {"codec": "libx264", "fps": FPS, "g": "12", "sc_threshold": "0"}
CODECS = {
    ".mp4": ["libx264", "mpeg4"],
    ".mov": ["libx264", "mjpeg"],
    ".mkv": ["libx264", "mpeg4", "mjpeg"],
    ".webm": ["libvpx"],
    ".ts": ["libx264", "mpeg2video"],
    ".avi": ["mpeg4", "mjpeg"],
}


def checked(path, labels, fps=""):
    (path.parent / "labels.csv").write_text(labels)
    manifest = path.parent / "manifest.csv"
    manifest.write_text(f"video,annotation,user,fps\n{path.name},labels.csv,A,{fps}")
    return read_dataset(str(manifest))


def by_frames(count):
    """Each frame's label is the number that is drawn in it."""
    return "start_frame,end_frame,label\n" + "".join(f"{n},{n},{n}\n" for n in range(count))


def by_seconds(numbers, start=0.0):
    """The same, for a video that would show the frame numbered 0 at `start`."""
    spans = [(start + (n - 0.5) / FPS, start + (n + 0.5) / FPS, n) for n in numbers]
    rows = [f"{max(0, first):.4f},{last:.4f},{n}\n" for first, last, n in spans]
    return "start_seconds,end_seconds,label\n" + "".join(rows)


def stored_labels(dataset):
    """The label of each stored picture that has one, and the number that is drawn in it."""
    dataset.require_sound()
    (recording,) = dataset.recordings
    store = storage.join(dataset.location, "../store")
    stored, _ = ensure_stored(store, RECIPE, recording)
    labels = recording.labels_at(stored.frames, stored.seconds)
    drawn = [number_in(picture) for picture in stored.read(range(len(labels)))]
    pairs = [(int(label), number) for label, number in zip(labels, drawn, strict=True) if label]
    assert pairs
    return map(list, zip(*pairs, strict=True))


def problem_of(path):
    (problem,) = checked(path, by_frames(10)).problems
    return problem


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_time_runs_on_the_containers_clock(trained, tmp_path, suffix):
    source = write_numbered(tmp_path / "source.mp4", FRAMES, **H264)
    path = remux(source, tmp_path / f"late{suffix}", delay_seconds=2, sound_seconds=6)
    for labels in (by_seconds(range(FRAMES), start=2), by_frames(FRAMES)):
        given, drawn = stored_labels(checked(path, labels))
        assert given == drawn and drawn[0] == 0
    segments = api.load(f"{trained.folder}/model").predict(path)
    assert (segments[0].start_seconds, segments[-1].end_seconds) == pytest.approx((2, 6))


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_damage_is_refused_with_its_place(tmp_path, name, codec):
    path = zero(write_numbered(tmp_path / name, 500, **H264 | {"codec": codec}), 0.4, 0.45)
    problem = problem_of(path)
    assert name in problem and ("damaged at 00:00:0" in problem or "missing at 00:00:0" in problem)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_check_and_predict_say_that_a_file_is_cut_off(trained, tmp_path, name):
    path = write_numbered(tmp_path / f"whole{name}", 500, **H264 | {"codec": "mpeg4"})
    if name == "a.mp4":
        path = remux(path, tmp_path / name, movflags="faststart")
    cut_off(path, 0.6)
    assert "the file is cut off" in problem_of(path)
    assert "should last 00:00:20" in raygest("predict", f"{trained.folder}/model", path, status=2)


def test_a_stream_that_begins_between_keyframes_is_what_plays(tmp_path):
    source = write_numbered(tmp_path / "source.ts", FRAMES, **H264)
    dataset = checked(remux(source, tmp_path / "a.ts", skipped=5), by_frames(FRAMES - 12))
    given, drawn = stored_labels(dataset)
    assert dataset.recordings[0].frames == FRAMES - 12
    assert [number + 12 for number in given] == drawn


def test_a_camcorders_two_fields_are_one_frame(tmp_path):
    path = write_fields(tmp_path / "a.mts", 50)
    dataset = checked(path, by_frames(50))
    given, drawn = stored_labels(dataset)
    assert (dataset.recordings[0].frames, given) == (50, drawn)


def test_a_clock_that_jumps_between_joined_clips_is_closed(tmp_path):
    first = write_numbered(tmp_path / "first.ts", FRAMES, **H264)
    second = write_numbered(tmp_path / "second.ts", FRAMES, first=FRAMES, **H264)
    later = remux(second, tmp_path / "later.ts", delay_seconds=3600)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + later.read_bytes())
    dataset = checked(tmp_path / "a.ts", by_seconds(range(2 * FRAMES)))
    given, drawn = stored_labels(dataset)
    assert (dataset.recordings[0].duration_seconds, given) == (pytest.approx(8), drawn)


@pytest.mark.parametrize("name", ["a.ts", "a.mpg", "a.mxf", "a.mkv"])
def test_a_long_loss_is_not_taken_for_a_join(tmp_path, name):
    path = write_numbered(tmp_path / name, 2000, **H264 | {"codec": "mpeg2video"})
    assert not checked(path, by_frames(100)).problems
    assert "damaged" in checked(zero(path, 0.4, 0.6), by_seconds(range(100))).problems[0]


def test_a_few_frames_over_two_days_are_refused(trained, tmp_path):
    times = [*range(0, 1200, 100), 47 * 3_600_000, 47 * 3_600_000 + 100]
    path = write_numbered(tmp_path / "a.mkv", 14, codec="mjpeg", bf="0", milliseconds=times)
    assert "its clock jumps to 47:00:00" in problem_of(path)
    assert "its clock jumps" in raygest("predict", f"{trained.folder}/model", path, status=2)


@pytest.mark.parametrize("turns", range(4))
def test_a_display_matrix_that_mirrors_is_obeyed(tmp_path, turns):
    scene = numbered(0b101100111010, (96, 96)).copy()
    scene[:32] = 128
    path = write(tmp_path / "a.mp4", [scene] * 3, rotation=90 * turns, mirrored=True)
    shown = framing_for(Recipe(size=96))(next(decode(path, "a")))
    assert np.abs(shown.astype(int) - np.rot90(scene, turns)[:, ::-1]).mean() < 6


def test_a_title_in_another_encoding_does_no_harm(tmp_path):
    path = write_numbered(tmp_path / "a.avi", 50, fps=FPS)
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Müll".encode("latin-1")))
    given, drawn = stored_labels(checked(path, by_frames(50)))
    assert given == drawn


@pytest.mark.parametrize("name", ["a.txt", "a.jpg", "a.png", "a.gif", "jpeg.mp4"])
def test_text_and_still_pictures_are_no_videos(trained, tmp_path, name):
    path = tmp_path / name
    if name == "a.txt":
        path.write_text("0.25 0.5 0.75 1.0\n" * 5000)
    else:
        Image.fromarray(numbered(5)).save(path, "jpeg" if name == "jpeg.mp4" else None)
    assert "not a" in problem_of(path)
    assert f"{name}: " in raygest("predict", f"{trained.folder}/model", path, status=2)


def test_frame_numbers_across_missing_frames_need_their_rate(tmp_path):
    numbers = [*range(40), *range(50, FRAMES)]
    pictures = [numbered(number) for number in numbers]
    path = write(tmp_path / "a.mkv", pictures, milliseconds=40 * np.array(numbers), **H264)
    assert "frames are missing at 00:00:01.560" in checked(path, by_frames(80)).problems[0]
    given, drawn = stored_labels(checked(path, by_frames(FRAMES), fps=FPS))
    assert given == drawn


@pytest.mark.parametrize("place", ["disk", "s3"])
@pytest.mark.integration
def test_a_video_is_read_again_only_once_it_has_changed(tmp_path, place, request, monkeypatch):
    folder = request.getfixturevalue("bucket") if place == "s3" else str(tmp_path / "data")
    read = []
    reading = storage.reading
    monkeypatch.setattr(storage, "reading", lambda file: read.append(file) or reading(file))

    def check(first=None):
        if first is not None:
            storage.copy(str(write_numbered(tmp_path / "a.mp4", 30, first)), f"{folder}/a.mp4")
            time.sleep(0.05)
        return read_dataset(folder, for_training=False).recordings[0].sha256

    assert check(first=0) == check() != check(first=1) == check()
    assert len(read) == 2
    for name in storage.list_files(inspection.inspections_folder()):
        storage.write_bytes(f"{inspection.inspections_folder()}/{name}", b"damaged")
    assert check() == storage.sha256(tmp_path / "a.mp4")


@pytest.mark.filterwarnings("ignore:The .* encoder did not use")
@pytest.mark.parametrize("suffix", CODECS)
@settings(max_examples=40)
@given(data=st.data())
def test_a_video_is_refused_or_has_every_label_on_its_own_frame(tmp_path_factory, suffix, data):
    folder = tmp_path_factory.mktemp("video")
    codec = data.draw(st.sampled_from(CODECS[suffix]))
    b_frames = "0" if codec == "mjpeg" else data.draw(st.sampled_from("02"))
    options = H264 | {"codec": codec, "bf": b_frames, "qmin": "2", "qmax": "8", "crf": "8"}
    path = write_numbered(folder / f"source{suffix}", FRAMES, **options)
    start = 0.0
    first_shown = 0
    changes = {".avi": [], ".webm": ["offset"], ".mov": [], ".ts": ["offset", "cut"]}
    change = data.draw(st.sampled_from([None, *changes.get(suffix, ["offset", "late"])]))
    delay = data.draw(st.sampled_from([0.4, 2, 7]))
    if change == "offset":  # With no other stream, a player starts its clock at the picture.
        path = remux(path, folder / f"a{suffix}", delay_seconds=delay)
    elif change == "late":
        path = remux(path, folder / f"a{suffix}", delay_seconds=delay, sound_seconds=3)
        start = delay
    elif change == "cut" and b_frames == "0":
        skipped = data.draw(st.integers(1, 30))
        path = remux(path, folder / f"a{suffix}", skipped=skipped)
        first_shown = -(-skipped // 12) * 12
        start = -skipped / FPS

    harm = data.draw(st.sampled_from([None, "zeroed", "cut off"]))
    share = data.draw(st.integers(20, 95)) / 100
    if harm == "zeroed":
        zero(path, share, share + data.draw(st.sampled_from([0.002, 0.01, 0.05])))
    elif harm == "cut off":
        cut_off(path, share)

    in_frames = data.draw(st.booleans())
    labels = by_frames(60) if in_frames else by_seconds(range(first_shown, 70), start)
    dataset = checked(path, labels)
    if dataset.problems:
        assert harm, dataset.problems
        return
    given, drawn = stored_labels(dataset)
    expected = np.array(given) + (first_shown if in_frames else 0)
    wrong = expected[expected != drawn]
    if codec == "libvpx" and harm == "zeroed" and len(wrong):
        # VP8 cannot tell that its bytes are wrong. Pictures are then garbled, but stay in place.
        assert np.ptp(wrong) < 24
    else:
        assert not len(wrong)

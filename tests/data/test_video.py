from fractions import Fraction

import numpy as np
import pytest

from raygest.data import video
from raygest.data.framing import ProportionalScaler
from raygest.data.inspection import inspect
from raygest.data.sampling import Sampler
from raygest.errors import InputError
from tests.support.videos import number_in, numbered, write, write_numbered


def sampled(path, fps=5, side=24, decoder="pyav"):
    return list(Sampler(fps, ProportionalScaler(side)).over(video.decode(path, path.name, decoder)))


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.avi", "mpeg4", 30),
        ("a.mp4", "libx264", 30000 / 1001),
        ("a.mkv", "libx264", 25),
        ("a.mov", "mpeg4", 12),
        ("a.ts", "mpeg2video", 50),
        ("a.mp4", "mpeg4", 2),
        ("a.h264", "libx264", 25),
    ],
)
def test_each_tick_gets_the_frame_on_display(tmp_path, name, codec, rate):
    path = write_numbered(tmp_path / name, 100, fps=rate, codec=codec)
    samples = sampled(path)
    expected = [
        int((tick / 5 + 0.002) * rate) for tick in range(int(np.ceil((100 / rate - 0.002) * 5)))
    ]
    assert (
        [number_in(sample.pixels) for sample in samples]
        == [sample.number for sample in samples]
        == expected
    )
    assert [sample.seconds for sample in samples] == pytest.approx(
        np.array(expected) / rate, abs=1e-3
    )
    assert inspect(str(path), "pyav").seconds == pytest.approx(np.arange(100) / rate, abs=1e-3)


def test_a_falling_frame_rate_keeps_true_times(tmp_path):
    times = np.r_[np.arange(60) * 100 / 3, 2000 + np.arange(40) * 100].round()
    samples = sampled(write_numbered(tmp_path / "a.mp4", 100, codec="libx264", milliseconds=times))
    assert [number_in(sample.pixels) for sample in samples] == [
        *range(0, 60, 6),
        *range(60, 100, 2),
    ]
    assert [sample.seconds for sample in samples] == pytest.approx(np.arange(30) / 5, abs=1e-3)


@pytest.mark.parametrize("decoder", ["pyav", "decord"])
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_flag_is_obeyed(tmp_path, turns, decoder):
    if decoder == "decord":
        pytest.importorskip("decord")
    scene = numbered(0b101100111010).copy()
    scene[:16] = 128
    upright = sampled(write(tmp_path / "upright.mp4", [scene] * 3))[0].pixels
    turned = write(tmp_path / "turned.mp4", [np.rot90(scene, -turns)] * 3, rotation=90 * turns)
    assert np.abs(sampled(turned, decoder=decoder)[0].pixels.astype(int) - upright).mean() < 3


@pytest.mark.parametrize(
    ("shape", "pixel_aspect", "stored"),
    [
        ((48, 64), None, (24, 32)),
        ((64, 48), None, (32, 24)),
        ((16, 320), None, (24, 48)),
        ((48, 48), Fraction(3, 2), (24, 36)),
    ],
)
def test_pictures_keep_their_proportions(tmp_path, shape, pixel_aspect, stored):
    path = write(
        tmp_path / "a.mp4", [np.zeros((*shape, 3), np.uint8)] * 2, pixel_aspect=pixel_aspect
    )
    assert sampled(path)[0].pixels.shape == (*stored, 3)


@pytest.mark.parametrize("content", [b"", b"not a video at all"])
def test_a_file_that_is_no_video_is_named(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4: "):
        sampled(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_cannot_open_another_file(tmp_path, script, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = write_numbered(tmp_path / "other.ts", 30, codec="mpeg2video")
    (tmp_path / "a.m3u8").write_text(script.format(other))
    with pytest.raises(InputError):
        sampled(tmp_path / "a.m3u8")


def test_joined_recordings_have_one_clock(tmp_path):
    part = write_numbered(tmp_path / "part.ts", 50, fps=25, codec="mpeg2video").read_bytes()
    (path := tmp_path / "joined.ts").write_bytes(part * 2)
    decoded = [frame.seconds for frame in video.decode(path, "joined")]
    assert inspect(str(path), "pyav").seconds == pytest.approx(decoded) and decoded[
        -1
    ] == pytest.approx(3.96)

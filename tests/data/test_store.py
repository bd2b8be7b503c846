import av
import numpy as np
import pytest

from raygest import storage
from raygest.config import Recipe
from raygest.data.dataset import read_dataset
from raygest.data.store import ensure_stored
from raygest.errors import InputError
from tests.support.videos import number_in, write_numbered

RECIPE = Recipe(size=32)


def recording_of(path):
    return read_dataset(str(path.parent), for_training=False).recordings[0]


@pytest.fixture(params=["pyav", "decord"])
def decoder(request):
    if request.param == "decord":
        pytest.importorskip("decord")
    return request.param


def test_any_order_of_positions_gives_the_right_pictures(tmp_path, decoder):
    recording = recording_of(write_numbered(tmp_path / "a.avi", 700))
    clip, _ = ensure_stored(str(tmp_path), RECIPE.updated({"decoder": decoder}), recording)
    positions = [233, 0, 0, *np.random.default_rng(0).integers(234, size=200).tolist(), 233]
    assert len(clip.frames) == 234
    assert [number_in(picture) for picture in clip.read(positions)] == [
        3 * position for position in positions
    ]


def test_a_video_is_decoded_again_only_if_it_or_a_setting_changed(tmp_path):
    def ensure(**changes):
        clip, decoded = ensure_stored(
            str(tmp_path), RECIPE.updated(changes), recording_of(tmp_path / "a.avi")
        )
        return number_in(next(clip.read([1]))), decoded

    write_numbered(tmp_path / "a.avi", 30)
    assert [ensure(), ensure(), ensure(epochs=1)] == [(3, True), (3, False), (3, False)]
    assert [ensure(size=48), ensure(store_fps=5)] == [(3, True), (6, True)]
    write_numbered(tmp_path / "a.avi", 30, first=100)
    assert ensure() == (103, True)


def test_a_video_that_changes_after_its_check_is_not_stored(tmp_path):
    recording = recording_of(write_numbered(tmp_path / "a.avi", 30))
    write_numbered(tmp_path / "a.avi", 30, first=100)
    with pytest.raises(InputError, match="changed"):
        ensure_stored(str(tmp_path / "store"), RECIPE, recording)
    assert not storage.list_files(str(tmp_path / "store"))


def test_damage_anywhere_in_a_stored_file_is_harmless(tmp_path):
    recording = recording_of(write_numbered(tmp_path / "a.avi", 60))
    clip, _ = ensure_stored(str(tmp_path), RECIPE, recording)
    sound, pictures = storage.read_bytes(clip.location), np.stack(list(clip.read(range(20))))
    places = [*range(0, 1200, 23), len(sound) // 2, *range(len(sound) - 500, len(sound), 17)]
    flipped = [sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in places]
    for damaged in [b"", sound[:-100], *flipped]:
        storage.write_bytes(clip.location, damaged)
        again, _ = ensure_stored(str(tmp_path), RECIPE, recording)
        assert again.frames.tolist() == clip.frames.tolist()
        assert np.array_equal(np.stack(list(again.read(range(20)))), pictures)


@pytest.mark.parametrize("trial", ["Suturing_C004", "Suturing_G003"])  # 640x480 and 320x240
def test_real_frames_and_labels_match_a_plain_decode(reference, tmp_path, decoder, trial):
    task = reference / "jigsaws/Suturing"
    recording = next(r for r in read_dataset(str(task)).recordings if r.name == trial)
    clip, _ = ensure_stored(
        str(tmp_path),
        Recipe(decoder=decoder, store_fps=5, region="centre", crop_beyond_centre=True),
        recording,
    )
    assert clip.frames.tolist() == list(range(0, recording.frames, 6))

    with av.open(recording.video) as container:
        source = [
            f.to_ndarray(width=171, height=128, format="rgb24")
            for f, _ in zip(container.decode(video=0), range(960), strict=False)
        ]
    errors = np.array(
        [
            [
                np.abs(source[6 * position + offset].astype(int) - picture).mean()
                for offset in (-1, 0, 1)
            ]
            for position, picture in enumerate(clip.read(range(1, 159)), 1)
        ]
    )
    assert errors[:, 1].max() < 3
    assert (
        np.mean(errors[50:].argmin(1) == 1) > 0.9
    )  # Past the second keyframe, where seeking goes wrong.

    lines = [
        line.split() for line in (task / f"transcriptions/{trial}.txt").read_text().splitlines()
    ]
    by_frame = {
        number - 1: label
        for first, last, label in lines
        for number in range(int(first), int(last) + 1)
    }
    assert recording.labels_at(clip.frames, clip.seconds).tolist() == [
        by_frame.get(f, "") for f in clip.frames
    ]

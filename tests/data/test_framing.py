"""The region of the picture that a network sees."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest.config import Recipe, load_recipe
from raygest.data.framing import centre, framing_for, pixel_aspect_of
from raygest.data.playback import Frame
from raygest.data.video import decode
from raygest.errors import InputError
from raygest.inference.model_folder import read_model
from tests.support.training import TINY, finish, fold_job, weights_of
from tests.support.videos import write


def coordinates(height=180, width=320):
    """A picture whose red says how far right a pixel is, and whose green how far down."""
    picture = np.zeros((height, width, 3), np.uint8)
    picture[..., 0] = 255 * (np.arange(width) + 0.5) / width
    picture[..., 1] = 255 * (np.arange(height)[:, None] + 0.5) / height
    return picture


def edges_of(pixels):
    """The left, top, right and bottom of the part of `coordinates` that some pixels show."""
    quarter = len(pixels) // 4
    red, green = pixels[..., 0].mean(0) / 255, pixels[..., 1].mean(1) / 255
    middle = np.array([red.mean(), green.mean()])
    side = (
        np.array([each[-quarter:].mean() - each[:quarter].mean() for each in (red, green)]) / 0.75
    )
    return [*(middle - side / 2), *(middle + side / 2)]


def seen(frame, **keys):
    recipe = Recipe(size=56, **keys)
    return centre(framing_for(recipe)(frame), recipe.size)


@pytest.mark.parametrize(
    ("keys", "edges"),
    [
        ({}, [0, 0, 1, 1]),
        ({"region": "0.5,0.1,1,0.6"}, [0.5, 0.1, 1, 0.6]),
        ({"region": "centre"}, [0.254, 0.0625, 0.746, 0.9375]),
        ({"region": "centre", "crop_beyond_centre": True}, [0.254, 0.0625, 0.746, 0.9375]),
    ],
)
@pytest.mark.parametrize("turns", [0, 1, 2])
def test_a_region_is_a_part_of_the_upright_picture(tmp_path, keys, edges, turns):
    path = write(tmp_path / "a.mp4", [np.rot90(coordinates(), -turns)] * 2, rotation=90 * turns)
    pixels = seen(next(decode(path, "a")), **keys)
    assert pixels.shape == (56, 56, 3)
    assert edges_of(pixels) == pytest.approx(edges, abs=0.02)


shares = st.lists(st.integers(0, 1000), min_size=2, max_size=2, unique=True).map(sorted)


@given(shares, shares, st.integers(1, 99), st.integers(1, 99))
def test_any_rectangle_of_any_picture_gives_a_square(across, down, height, width):
    region = [edge / 1000 for edge in (across[0], down[0], across[1], down[1])]
    frame = Frame(0, 0, np.full((height, width, 3), 99, np.uint8))
    pixels = seen(frame, region=region)
    assert pixels.shape == (56, 56, 3) and np.abs(pixels - 99.0).max() < 4


@pytest.mark.parametrize(
    ("typed", "region"),
    [
        ("Center", "centre"),
        ("0, 0, 1, 1", "whole"),
        ("[.5, 0.0, 1.00, 1]", "0.5,0,1,1"),
        ("(0.5,0,1,1)", "0.5,0,1,1"),
    ],
)
def test_a_region_has_one_spelling(typed, region):
    assert load_recipe("fast", [f"region={typed}"]).region == region


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("left", "whole, centre, or LEFT,TOP,RIGHT,BOTTOM"),
        ("0,0,640,480", "shares of the picture from 0 to 1"),
        ("0,5,0,1,1", "LEFT,TOP,RIGHT,BOTTOM"),
        ("0,0,nan,1", "from 0 to 1"),
        ("0.5,0,0.5,1", "LEFT less than RIGHT"),
    ],
)
def test_what_is_no_region_is_named(typed, cause):
    with pytest.raises(InputError, match=f"region is '{typed}', but should .*{cause}"):
        load_recipe("fast", [f"region={typed}"])


@pytest.mark.parametrize("region", ["centre", "0.25,0,0.75,1"])
def test_nothing_outside_the_region_reaches_training_or_prediction(tmp_path, region):
    """The videos are lossless, so that their sides cannot change how their middle is coded."""
    inside = np.random.default_rng(0).integers(256, size=(2, 20, 32, 96, 3), dtype=np.uint8)
    results = []
    for sides in (0, 255):
        folder = tmp_path / str(sides)
        folder.mkdir()
        for user, pictures in zip("AB", inside.copy(), strict=True):
            pictures[:, :, :20] = pictures[:, :, -20:] = sides
            write(folder / f"{user}.avi", pictures, fps=5, codec="ffv1")
        (folder / "labels.txt").write_text("1 10 G1\n11 20 G2")
        rows = ["video,annotation,user", "A.avi,labels.txt,A", "B.avi,labels.txt,B"]
        (folder / "manifest.csv").write_text("\n".join(rows))
        job = finish(fold_job(folder, folder / "fold", TINY.updated({"region": region})))
        results.append(
            (weights_of(job), read_model(f"{job.folder}/model").predict(folder / "A.avi"))
        )
    assert results[0] == results[1]


@pytest.mark.parametrize("aspect", [None, Fraction(1, 2), Fraction(64, 45), Fraction(10, 11)])
@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])
def test_a_frame_says_what_shape_its_pixels_are(tmp_path, codec, aspect):
    path = write(tmp_path / "a.mp4", [coordinates()] * 2, codec=codec, pixel_aspect=aspect)
    assert pixel_aspect_of(next(decode(path, "a")).picture) == float(aspect or 1)

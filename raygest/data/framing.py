"""From a decoded frame to the upright, scaled RGB picture that is stored and predicted."""

from collections.abc import Callable

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from raygest.config import Recipe
from raygest.data.video import Frame
from raygest.region import WHOLE, Rectangle, rectangle_of

MAX_ASPECT = 2  # Wider or taller pictures lose their ends to a proportional scaler.


def framing_for(recipe: Recipe) -> Callable[[Frame], np.ndarray]:
    """What makes the pictures of one video, for the store, for files and for streams alike.

    A picture is the recipe's region at `size` by `size`. Only if the recipe stores its
    surroundings is it larger, and then its `centre` is the region.
    """
    if recipe.region != "centre":
        return RectangleScaler(rectangle_of(recipe.region), recipe.size)
    scale = ProportionalScaler(recipe.padded_size)
    if recipe.stores_surroundings:
        return scale
    return lambda frame: centre(scale(frame), recipe.size)


class RectangleScaler:
    """Scales a part of each frame to a square, whatever its proportions."""

    def __init__(self, rectangle: Rectangle, side: int) -> None:
        self._rectangle = rectangle
        self._side = side
        self._to_rgb = VideoReformatter()
        self._to_square = VideoReformatter()

    def __call__(self, frame: Frame) -> np.ndarray:
        """A frame's upright picture."""
        picture = _as_av(frame.picture)
        if self._rectangle != WHOLE:
            picture = _as_av(self._cut(picture))
        return _upright(_scaled(self._to_square, picture, self._side, self._side), picture)

    def _cut(self, picture: av.VideoFrame) -> np.ndarray:
        pixels = _upright(_scaled(self._to_rgb, picture, picture.height, picture.width), picture)
        left, top, right, bottom = self._rectangle
        height, width, _ = pixels.shape
        return pixels[_span(top, bottom, height), _span(left, right, width)]


class ProportionalScaler:
    """Scales a video's frames to a short side. The first frame fixes the shape."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._reformatter = VideoReformatter()
        self._shape: tuple[int, int] | None = None

    def __call__(self, frame: Frame) -> np.ndarray:
        """A frame's upright picture, with square pixels."""
        picture = _as_av(frame.picture)
        if self._shape is None:
            aspect = picture.width * frame.pixel_aspect / picture.height
            height = round(self._side * max(1, 1 / aspect))
            width = round(self._side * max(1, aspect))
            self._shape = (height, width)
        scaled = _scaled(self._reformatter, picture, *self._shape)
        return _upright(centre(scaled, MAX_ASPECT * self._side), picture)


def centre(pixels: np.ndarray, side: int) -> np.ndarray:
    """The middle of [..., height, width, 3] pixels, at most `side` in both directions."""
    height, width = pixels.shape[-3:-1]
    top = max(0, (height - side) // 2)
    left = max(0, (width - side) // 2)
    return pixels[..., top : top + side, left : left + side, :]


def _span(start: float, end: float, length: int) -> slice:
    """The pixels between two shares of a length, and at least one."""
    first = min(round(start * length), length - 1)
    return slice(first, max(round(end * length), first + 1))


def _as_av(picture: av.VideoFrame | np.ndarray) -> av.VideoFrame:
    if isinstance(picture, np.ndarray):
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
    return picture


def _scaled(
    reformatter: VideoReformatter, picture: av.VideoFrame, height: int, width: int
) -> np.ndarray:
    scaled = reformatter.reformat(picture, width, height, "rgb24", interpolation="AREA", threads=1)
    return scaled.to_ndarray()


def _upright(pixels: np.ndarray, picture: av.VideoFrame) -> np.ndarray:
    return np.rot90(pixels, round(picture.rotation / 90))

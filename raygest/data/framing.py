"""From a decoded frame to the upright, scaled RGB picture that is stored and predicted."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from raygest.config import Recipe
from raygest.data.playback import Frame
from raygest.errors import InputError
from raygest.region import WHOLE, Rectangle, rectangle_of

MAX_ASPECT = 2  # Wider or taller pictures lose their ends to a proportional scaler.
ASPECT_PROBE_WIDTH = 4096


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


def require_picture(picture: Any) -> None:
    """Refuses anything but an `av.VideoFrame` or an array of RGB bytes."""
    if isinstance(picture, av.VideoFrame):
        return
    given = type(picture).__name__
    if isinstance(picture, np.ndarray):
        if picture.dtype == np.uint8 and picture.shape[2:] == (3,) and picture.size:
            return
        given = f"{picture.dtype} {list(picture.shape)}"
    raise InputError(
        f"a frame must be an av.VideoFrame or a uint8 array [height, width, 3], not {given}"
    )


def pixel_aspect_of(picture: av.VideoFrame | np.ndarray) -> float:
    """A pixel's width over its height, where the picture says so, and else 1.

    PyAV does not show this property of a frame, but FFmpeg's scale filter can compute with it.
    """
    if isinstance(picture, np.ndarray):
        return 1
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=picture.width, height=picture.height, format=picture.format, time_base=Fraction(1)
    )
    scale = graph.add("scale", f"w={ASPECT_PROBE_WIDTH}*sar:h=2:eval=frame:flags=neighbor")
    graph.link_nodes(source, scale, graph.add("buffersink")).configure()
    graph.vpush(picture)
    aspect = Fraction(graph.vpull().width, ASPECT_PROBE_WIDTH)
    return float(aspect.limit_denominator(100))


def is_mirrored(picture: av.VideoFrame) -> bool:
    """Whether a player shows the picture's mirror image."""
    return bool(np.linalg.det(_display_matrix(picture)) < 0)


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
    """Turns and mirrors pixels as their picture's display matrix says."""
    matrix = _display_matrix(picture)
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels = pixels.swapaxes(0, 1)
        matrix = matrix[::-1]
    if matrix[0, 0] < 0:
        pixels = pixels[:, ::-1]
    if matrix[1, 1] < 0:
        pixels = pixels[::-1]
    return pixels


def _display_matrix(picture: av.VideoFrame) -> np.ndarray:
    """[2, 2], up to a factor: a stored pixel's (x, y), times this, is where it is shown."""
    stated = picture.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return np.eye(2)
    return np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].astype(float)

"""From a decoded frame to the upright, scaled RGB picture that is stored and predicted."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from raygest.config import Recipe
from raygest.data.video import Frame

MAX_ASPECT = 2  # Wider or taller pictures lose their ends to a proportional scaler.


class Framing:
    """Makes the pictures of one video, as a recipe says."""

    def __init__(self, recipe: Recipe) -> None:
        self._proportional = ProportionalScaler(recipe.stored_side)

    def __call__(self, frame: Frame) -> np.ndarray:
        """A frame's picture."""
        return self._proportional(frame)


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

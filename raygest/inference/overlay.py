"""A copy of a video with the current gesture and a timeline drawn in."""

import bisect
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from raygest.data.encoding import write_timed
from raygest.data.framing import ProportionalScaler
from raygest.data.playback import Frame
from raygest.data.video import decode
from raygest.inference.outputs import Segment
from raygest.text import colour

SHORT_SIDE = 480
BAND_HEIGHT = 56
RIBBON_HEIGHT = 16


def write_overlay(
    source: Path, name: str, segments: Sequence[Segment], gestures: list[str], target: Path
) -> None:
    """Writes the video at `source` to `target`, above a band that shows the segments."""
    painter = _Painter(segments, gestures)
    pictures = ((frame.seconds, painter.paint(frame)) for frame in decode(source, name))
    write_timed(target, pictures, fps=segments[-1].end_frame / segments[-1].end_seconds)


class _Painter:
    def __init__(self, segments: Sequence[Segment], gestures: list[str]) -> None:
        self._segments = segments
        self._start_frames = [segment.start_frame for segment in segments]
        self._colours = {gesture: colour(number) for number, gesture in enumerate(gestures)}
        self._scale = ProportionalScaler(SHORT_SIDE)
        self._font = ImageFont.truetype(findfont("DejaVu Sans"), 22)
        self._background: Image.Image | None = None

    def paint(self, frame: Frame) -> np.ndarray:
        picture = Image.fromarray(self._scale(frame))
        if self._background is None:  # H.264 needs even sides.
            self._background = self._timeline(picture.width // 2 * 2, picture.height // 2 * 2)
        canvas = self._background.copy()
        canvas.paste(picture)
        segment = self._segments[bisect.bisect(self._start_frames, frame.number) - 1]
        top = canvas.height - BAND_HEIGHT
        draw = ImageDraw.Draw(canvas)
        draw.rectangle((8, top + 10, 28, top + 30), self._colours[segment.label])
        draw.text((36, top + 7), f"{segment.label}   {segment.confidence:.0%}", "black", self._font)
        now = self._column(frame.seconds, canvas)
        marker = (now - 2, canvas.height - RIBBON_HEIGHT - 4, now + 2, canvas.height)
        draw.rectangle(marker, fill="black", outline="white")
        return np.asarray(canvas)

    def _timeline(self, width: int, height: int) -> Image.Image:
        canvas = Image.new("RGB", (width, height + BAND_HEIGHT), "white")
        draw = ImageDraw.Draw(canvas)
        for segment in self._segments:
            left = self._column(segment.start_seconds, canvas)
            right = self._column(segment.end_seconds, canvas)
            box = (left, canvas.height - RIBBON_HEIGHT, right, canvas.height)
            draw.rectangle(box, self._colours[segment.label])
        return canvas

    def _column(self, seconds: float, canvas: Image.Image) -> float:
        return canvas.width * seconds / self._segments[-1].end_seconds

"""A copy of a video with the current gesture and a timeline drawn in."""

import bisect
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from raygest.data import video
from raygest.data.encoding import write_timed
from raygest.inference.outputs import Segment
from raygest.text import colour

SIDE = 480
BAND = 56
RIBBON = 16


def write_overlay(
    source: Path, name: str, segments: Sequence[Segment], gestures: list[str], target: Path
) -> None:
    scaler, font = video.Scaler(SIDE), ImageFont.truetype(findfont("DejaVu Sans"), 22)
    starts, duration = [segment.start_frame for segment in segments], segments[-1].end_seconds
    background: Image.Image | None = None

    def drawn(frame: video.Frame) -> tuple[float, np.ndarray]:
        nonlocal background
        picture = Image.fromarray(scaler(frame))
        width, height = picture.width // 2 * 2, picture.height // 2 * 2
        if background is None:
            background = Image.new("RGB", (width, height + BAND), "white")
            for segment in segments:
                left, right = (
                    width * seconds / duration
                    for seconds in (segment.start_seconds, segment.end_seconds)
                )
                box = left, height + BAND - RIBBON, right, height + BAND
                ImageDraw.Draw(background).rectangle(box, colour(gestures.index(segment.label)))
        canvas = background.copy()
        canvas.paste(picture)
        draw, segment = ImageDraw.Draw(canvas), segments[bisect.bisect(starts, frame.number) - 1]
        draw.rectangle((8, height + 10, 28, height + 30), colour(gestures.index(segment.label)))
        draw.text((36, height + 7), f"{segment.label}   {segment.confidence:.0%}", "black", font)
        now = width * frame.seconds / duration
        draw.rectangle(
            (now - 2, height + BAND - RIBBON - 4, now + 2, height + BAND), "black", "white"
        )
        return frame.seconds, np.asarray(canvas)

    write_timed(target, map(drawn, video.decode(source, name)), segments[-1].end_frame / duration)

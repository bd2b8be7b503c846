"""Writes video."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

TICK = Fraction(1, 90_000)


def write_timed(path: Path, pictures: Iterable[tuple[float, np.ndarray]], fps: float) -> None:
    """Encodes (seconds, RGB picture) pairs as H.264 in MP4, with the same bytes every time.

    `fps` is only a hint: each picture is shown at its own time.
    """
    options = {"preset": "veryfast", "crf": "20", "bf": "0", "threads": "1"}
    with av.open(str(path), "w", format="mp4", options={"fflags": "+bitexact"}) as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options)
        stream.codec_context.time_base = TICK
        stream.time_base = TICK
        for number, (seconds, picture) in enumerate(pictures):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts = round(seconds / TICK)
            frame.time_base = TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

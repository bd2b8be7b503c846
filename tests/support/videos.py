"""Videos that show their own frame number, as 12 black or white bars."""

from fractions import Fraction

import av
import numpy as np

BITS = 12


def numbered(number, shape=(48, 96)):
    bars = np.repeat(255 * (number >> np.arange(BITS) & 1), shape[1] // BITS).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(bars[None, :, None], (*shape, 3)))


def number_in(pixels):
    centres = ((np.arange(BITS) + 0.5) * pixels.shape[1] / BITS).astype(int)
    return int(np.sum((pixels[:, centres].mean((0, 2)) > 127) << np.arange(BITS)))


def write(path, pictures, fps=30, codec="mpeg4", milliseconds=None, rotation=0, pixel_aspect=None):
    """With B-frames and distant keyframes. `milliseconds` gives each picture a time of its own."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, Fraction(fps).limit_denominator(1001), {"bf": "2", "g": "300", "qmax": "5"}
        )
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        if milliseconds is not None:
            stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            if milliseconds is not None:
                frame.pts, frame.time_base = int(milliseconds[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_numbered(path, frames, first=0, **options):
    return write(path, [numbered(first + number) for number in range(frames)], **options)

"""Videos that show their own frame number, as 12 black or white bars."""

import io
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


def write(
    path,
    pictures,
    fps=30,
    codec="mpeg4",
    milliseconds=None,
    rotation=0,
    pixel_aspect=None,
    mirrored=False,
    **options,
):
    """With B-frames and distant keyframes. `milliseconds` gives each picture a time of its own."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec,
            Fraction(fps).limit_denominator(1001),
            {"bf": "2", "g": "300", "qmax": "5"} | options,
        )
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        if milliseconds is not None:
            stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if codec == "mjpeg":
            stream.codec_context.pix_fmt = "yuvj420p"
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            if milliseconds is not None:
                frame.pts, frame.time_base = int(milliseconds[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, target, *, delay_seconds=0, sound_seconds=0, skipped=0, **options):
    """The same packets in another file, perhaps later, beside sound from time 0, or cut."""
    with av.open(str(source)) as reader, av.open(str(target), "w", options=options) as writer:
        original = reader.streams.video[0]
        stream = writer.add_stream_from_template(original)
        if sound_seconds:
            sound = writer.add_stream("mp2" if str(target).endswith("ts") else "flac", rate=48_000)
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, 96_000 * sound_seconds), np.int16), format="s16", layout="stereo"
            )
            silence.rate, silence.pts = 48_000, 0
            writer.mux([*sound.encode(silence), *sound.encode()])
        delay = round(delay_seconds / original.time_base)
        for packet in [packet for packet in reader.demux(original) if packet.size][skipped:]:
            packet.pts += delay
            packet.dts = None if packet.dts is None else packet.dts + delay
            packet.stream = stream
            writer.mux(packet)
    return target


def write_fields(path, frames):
    """Numbered H.264 at 25 fps with a packet for each field, as camcorders write and x264 cannot.

    The pictures are 96 by 32 pixels, in uncompressed macroblocks.
    """

    def golomb(number):
        return f"{number + 1:b}".zfill(2 * (number + 1).bit_length() - 1)

    def padded(bits):
        return int(bits + "0" * (-len(bits) % 8), 2).to_bytes((len(bits) + 7) // 8)

    # Main profile; 6 by 2 macroblocks, which may be fields; no other options.
    sequence = b"\x67\x4d\0\x1e" + padded(f"11{golomb(2)}{golomb(2)}0{golomb(5)}1001001")
    settings = b"\x68" + padded("1100111000111000" + "1")
    units = []
    for number in range(frames):
        luma = numbered(number, (16, 96))[:, :, 0].clip(16, 235)
        top = (b"\x65", f"1{golomb(7)}1000010{golomb(number % 2)}001")
        bottom = (b"\x61", f"1{golomb(7)}100001101")
        units += [sequence, settings]
        for unit, bits in (top, bottom):
            for left in range(0, 96, 16):
                unit += padded(bits + golomb(25)) + luma[:, left : left + 16].tobytes()
                unit += bytes([128]) * 128
                bits = ""
            units.append(unit + b"\x80")
    raw = io.BytesIO(b"".join(b"\0\0\0\1" + unit for unit in units))
    with av.open(raw, format="h264") as reader, av.open(str(path), "w", format="mpegts") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packets = [packet for packet in reader.demux(video=0) if packet.size]
        assert len(packets) == 2 * frames
        for number, packet in enumerate(packets):
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = number
            packet.duration = 1
            writer.mux(packet)
    return path


def zero(path, start, end):
    """Overwrites a part of a file, given in shares of its length."""
    content = bytearray(path.read_bytes())
    part = slice(int(start * len(content)), int(end * len(content)))
    content[part] = bytes(part.stop - part.start)
    path.write_bytes(content)
    return path


def cut_off(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    return path


def write_numbered(path, frames, first=0, **options):
    return write(path, [numbered(first + number) for number in range(frames)], **options)

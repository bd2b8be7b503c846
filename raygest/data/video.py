"""Reads video files, only ever in order: seeking in JIGSAWS's silently gives wrong pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from raygest.data.framing import is_mirrored
from raygest.data.playback import Damage, Frame, Playback, claimed_seconds
from raygest.errors import InputError
from raygest.text import clock

VERSION = 2  # Raise it whenever a file's frames, pictures or times come out differently.
MAX_SECONDS = 48 * 3600
# Costs follow a video's length, so it must have frames to show for it.
SECONDS_PER_FRAME = 10
GRACE_SECONDS = 60
# Playlists and concat scripts make FFmpeg open other files or URLs. A file here is one video.
SELF_CONTAINED = {"protocol_whitelist": "none"}
TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg would draw the text as a video.
PICTURE_FORMATS = ("apng", "gif", "ico", "mjpeg")
PICTURE_BRANDS = ("avif", "heic", "heix", "mif1")  # Photographs in MP4's container.


def decode(
    path: Path, name: str, library: str = "pyav", threads: int = 0, max_seconds: float = MAX_SECONDS
) -> Iterator[Frame]:
    """Every frame that a player shows. `name` is what an error calls the file.

    `threads=0` uses all cores.
    """
    with opened(path, name) as playback:
        playback.stream.codec_context.thread_type = "AUTO"
        playback.stream.codec_context.thread_count = threads
        frames = checked_frames(playback, name, max_seconds)
        yield from frames if library == "pyav" else with_decord(frames, path, name)


@contextmanager
def opened(path: Path, name: str) -> Iterator[Playback]:
    """A file's video. Within the block, its faults become an InputError."""
    if not path.stat().st_size:
        raise InputError(f"{name}: the file is empty")
    try:
        with path.open("rb") as file, av.open(file, "r", options=SELF_CONTAINED) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InputError(f"{name}: the file has no video stream")
            if stream.codec_context.name in TEXT_CODECS:
                raise InputError(f"{name}: this is text, not a video")
            if container.format.name == "image2" or container.format.name.endswith("_pipe"):
                raise InputError(f"{name}: this is a still picture, not a video")
            yield Playback(stream, file.fileno())
    except Damage as damage:
        raise InputError(f"{name}: {damage}") from None
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"{name}: not a readable video, or one that is cut off ({error.strerror})"
        ) from None


def checked_frames(
    playback: Playback, name: str, max_seconds: float = MAX_SECONDS
) -> Iterator[Frame]:
    """The frames of a video, which is refused as soon as it shows to be past a limit."""
    too_long = InputError(f"{name}: longer than the limit of {clock(max_seconds)[:-4]}")
    if claimed_seconds(playback.stream) > max_seconds:
        raise too_long
    count = 0
    start_seconds = 0.0
    for count, frame in enumerate(playback, 1):
        if count == 1:
            start_seconds = frame.seconds
        if frame.seconds > max_seconds:
            raise too_long
        if frame.seconds - start_seconds > GRACE_SECONDS + count * SECONDS_PER_FRAME:
            raise InputError(
                f"{name}: its clock jumps to {clock(frame.seconds)} at frame {frame.number}; "
                f"a video needs at least a frame for every {SECONDS_PER_FRAME} s"
            )
        yield frame
    if count == 0:
        raise InputError(f"{name}: no frame of the video can be decoded")
    if count == 1 and _may_be_a_picture(playback):
        raise InputError(f"{name}: this is a still picture, not a video")


def _may_be_a_picture(playback: Playback) -> bool:
    """Whether one frame here is a photograph or a sound file's cover, and not a short video."""
    brand = playback.stream.container.metadata.get("major_brand", "")
    is_cover = av.stream.Disposition.attached_pic in playback.stream.disposition
    return is_cover or playback.format in PICTURE_FORMATS or brand in PICTURE_BRANDS


def with_decord(frames: Iterator[Frame], path: Path, name: str) -> Iterator[Frame]:
    """The same frames with decord's pictures. It tells neither of times nor of damage."""
    try:
        import decord
    except ImportError:
        raise InputError("decord has no build for this platform; use decoder=pyav") from None
    unfit = InputError(f"{name}: decord cannot read this video rightly; use decoder=pyav")
    try:
        reader = decord.VideoReader(str(path), num_threads=1)
        count = 0
        for frame in frames:
            if is_mirrored(frame.picture):
                raise unfit
            count += 1
            pixels = reader.next().asnumpy()
            # decord applies the rotation flag itself.
            is_turned = pixels.shape[1] != frame.picture.width
            aspect = 1 / frame.pixel_aspect if is_turned else frame.pixel_aspect
            yield frame._replace(picture=pixels, pixel_aspect=aspect)
    except (decord.DECORDError, RuntimeError, StopIteration):
        raise unfit from None
    if count != len(reader):
        raise unfit

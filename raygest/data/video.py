"""Reads video, only ever in order: seeking in JIGSAWS's files silently gives wrong pictures."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np

from raygest.errors import InputError

MAX_SECONDS = 48 * 3600
SLACK_SECONDS = 0.002  # Containers round times to milliseconds.
# Playlists and concat scripts make FFmpeg open other files or URLs. A file here is one video.
SELF_CONTAINED = {"protocol_whitelist": "none"}
ASPECT_PROBE_WIDTH = 4096


class Frame(NamedTuple):
    """A decoded source frame."""

    number: int
    seconds: float
    picture: Any
    """An av.VideoFrame, or an RGB array of shape [height, width, 3]."""
    pixel_aspect: float = 1
    nominal_seconds: float = 0
    """How long its stream says that a frame lasts, where that is known."""


class Sample(NamedTuple):
    """The source frame that is on display at one tick of a steady clock, upright and scaled."""

    number: int
    seconds: float
    pixels: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """When each frame of a video is shown, read from the container without decoding."""

    seconds: np.ndarray
    duration_seconds: float
    frames_in_header: int


def read_timeline(path: Path, name: str) -> Timeline:
    """A video's timeline. `name` is what an error calls the file."""
    with _opened(path, name) as stream:
        display_stamps = []
        decoding_stamps = []
        for packet in stream.container.demux(stream):
            if packet.size and not packet.is_discard:
                display_stamps.append(_stamp(packet))
                decoding_stamps.append(packet.dts)
        if not display_stamps:
            raise InputError(f"{name}: the video has no frames")
        if None in display_stamps:
            seconds = np.arange(len(display_stamps)) * _frame_seconds(stream)
        else:
            seconds = _display_times(display_stamps, decoding_stamps, stream)
        _check_length(seconds[-1], name)
        last = seconds[-1] - seconds[-2] if len(seconds) > 1 else _frame_seconds(stream)
        return Timeline(seconds, float(seconds[-1] + last), stream.frames)


def decode(path: Path, name: str, library: str = "pyav", threads: int = 0) -> Iterator[Frame]:
    """Every frame in display order, timed from the first. `threads=0` uses all cores."""
    with _opened(path, name) as stream:
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = threads
        if library == "pyav":
            frames = timed_frames(stream)
        else:
            frames = _with_decord(path, name, stream, threads)
        is_empty = True
        for frame in frames:
            _check_length(frame.seconds, name)
            is_empty = False
            yield frame
        if is_empty:
            raise InputError(f"{name}: no frame of the video can be decoded")


class Sampler:
    """Picks frames at a steady rate from a source of any rate, and makes a picture of each."""

    def __init__(self, fps: float, make_picture: Callable[[Frame], np.ndarray]) -> None:
        self._fps = fps
        self._make_picture = make_picture
        self._ticks = 0
        self._shown: Frame | None = None
        self._shown_seconds = 0.0

    @property
    def frames(self) -> int:
        """How many source frames it has seen."""
        return self._shown.number + 1 if self._shown else 0

    @property
    def end_seconds(self) -> float:
        """When the last frame ends. It is taken to last as long as the one before."""
        if self._shown is None:
            return 0
        duration = self._shown_seconds or self._shown.nominal_seconds or 1 / self._fps
        return self._shown.seconds + duration

    def push(self, frame: Frame) -> Iterator[Sample]:
        """The samples that are settled once this frame is known."""
        if self._shown is not None:
            yield from self._until(frame.seconds - SLACK_SECONDS, self._shown)
            self._shown_seconds = frame.seconds - self._shown.seconds
        self._shown = frame
        yield from self._until(frame.seconds + SLACK_SECONDS, frame)

    def finish(self) -> Iterator[Sample]:
        """The samples during the last frame."""
        if self._shown is not None:
            yield from self._until(self.end_seconds - SLACK_SECONDS, self._shown)

    def over(self, frames: Iterator[Frame]) -> Iterator[Sample]:
        """The samples of a whole video."""
        for frame in frames:
            yield from self.push(frame)
        yield from self.finish()

    def _until(self, seconds: float, frame: Frame) -> Iterator[Sample]:
        sample = None
        while self._ticks / self._fps <= seconds:
            self._ticks += 1
            if sample is None:
                sample = Sample(frame.number, frame.seconds, self._make_picture(frame))
            yield sample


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


def timed_frames(stream: Any) -> Iterator[Frame]:
    """The frames of an open stream, on a clock that starts at 0 and never runs backwards."""
    unit = float(stream.time_base)
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    nominal = _frame_seconds(stream)
    origin = None  # The stamp of time 0.
    seconds = 0.0
    for number, (stamp, picture) in enumerate(_stamped_pictures(stream)):
        if stamp is not None and origin is not None and (stamp - origin) * unit > seconds:
            seconds = (stamp - origin) * unit
        else:
            seconds += nominal if number else 0
            origin = None if stamp is None else stamp - seconds / unit
        yield Frame(number, seconds, picture, pixel_aspect, nominal)


def _stamped_pictures(stream: Any) -> Iterator[tuple[int | None, Any]]:
    if stream.container.format.name != "avi":
        for picture in stream.container.decode(stream):
            yield picture.pts, picture
        return
    # AVI has no display times. With B-frames its pictures come out in order, and their stamps not.
    stamps: list[int] = []
    for packet in stream.container.demux(stream):
        stamp = _stamp(packet)
        if packet.size and stamp is not None:
            heapq.heappush(stamps, stamp)
        for picture in packet.decode():
            yield heapq.heappop(stamps) if stamps else None, picture


def _stamp(packet: Any) -> int | None:
    stamp: int | None = packet.pts if packet.pts is not None else packet.dts
    return stamp


def _display_times(
    display_stamps: list[Any], decoding_stamps: list[Any], stream: Any
) -> np.ndarray:
    """Joined recordings restart their clock. Within each, sorting puts B-frames in order."""
    times = np.array(display_stamps) * float(stream.time_base)
    restarts = np.flatnonzero(np.diff(np.array(decoding_stamps, float)) < 0) + 1
    ordered = np.concatenate([np.sort(stretch) for stretch in np.split(times, restarts)])
    steps = np.diff(ordered)
    return np.r_[0, np.where(steps > 0, steps, _frame_seconds(stream)).cumsum()]


def _with_decord(path: Path, name: str, stream: Any, threads: int) -> Iterator[Frame]:
    try:
        import decord
    except ImportError:
        raise InputError("decord has no build for this platform; use decoder=pyav") from None
    times = read_timeline(path, name).seconds
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    try:
        reader = decord.VideoReader(str(path), num_threads=threads)
        for number in range(min(len(reader), len(times))):
            pixels = reader.next().asnumpy()
            # decord applies the rotation flag itself.
            is_turned = pixels.shape[1] != stream.codec_context.width
            aspect = 1 / pixel_aspect if is_turned else pixel_aspect
            yield Frame(number, float(times[number]), pixels, aspect, _frame_seconds(stream))
    except (decord.DECORDError, RuntimeError, StopIteration):
        raise InputError(f"{name}: decord cannot read this video; try decoder=pyav") from None


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    if not path.stat().st_size:
        raise InputError(f"{name}: the file is empty")
    try:
        with path.open("rb") as file, av.open(file, "r", options=SELF_CONTAINED) as container:
            stream = container.streams.best("video")
            if stream is None:
                raise InputError(f"{name}: the file has no video stream")
            yield stream
    except av.FFmpegError as error:
        raise InputError(f"{name}: not a readable video ({error.strerror})") from None


def _frame_seconds(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _check_length(seconds: float, name: str) -> None:
    if seconds > MAX_SECONDS:
        raise InputError(f"{name}: longer than the limit of {MAX_SECONDS // 3600} hours")

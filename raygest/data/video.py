"""Video is only ever read in order: seeking in JIGSAWS's files returns wrong pictures without an error."""

import heapq
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from raygest.errors import InputError

MAX_ASPECT = 2  # Wider or taller pictures lose their ends.
MAX_SECONDS = 48 * 3600
SLACK_SECONDS = 0.002  # Containers round times to milliseconds.
# Playlists and concat scripts make FFmpeg open other files or URLs. A file here is one video and no more.
SELF_CONTAINED = {"protocol_whitelist": "none"}


class Frame(NamedTuple):
    """A decoded source frame."""

    number: int
    seconds: float
    picture: Any  # An av.VideoFrame, or an RGB array of shape [height, width, 3].
    pixel_aspect: float = 1
    nominal_seconds: float = 0  # How long its stream says that a frame lasts, where that is known.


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
    """`name` is what an error calls the file."""
    with _opened(path, name) as stream:
        packets = (
            packet
            for packet in stream.container.demux(stream)
            if packet.size and not packet.is_discard
        )
        pairs = [(_stamp(packet), packet.dts) for packet in packets]
        stamps = [shown for shown, _ in pairs]
        if not stamps:
            raise InputError(f"{name}: the video has no frames")
        if None in stamps:
            seconds = np.arange(len(stamps)) * _frame_seconds(stream)
        else:
            # Joined recordings restart their clock. Within each, sorting puts B-frames in order.
            times = np.array(stamps) * float(stream.time_base)
            restarts = (
                np.flatnonzero(np.diff(np.array([decoded for _, decoded in pairs], float)) < 0) + 1
            )
            steps = np.diff(
                np.concatenate([np.sort(stretch) for stretch in np.split(times, restarts)])
            )
            seconds = np.r_[0, np.where(steps > 0, steps, _frame_seconds(stream)).cumsum()]
        _check_length(seconds[-1], name)
        last = seconds[-1] - seconds[-2] if len(seconds) > 1 else _frame_seconds(stream)
        return Timeline(seconds, float(seconds[-1] + last), stream.frames)


def decode(path: Path, name: str, decoder: str = "pyav", threads: int = 0) -> Iterator[Frame]:
    """Every frame in display order, timed from the first. `threads=0` uses all cores."""
    with _opened(path, name) as stream:
        stream.thread_type, stream.thread_count = "AUTO", threads
        frames = (
            timed_frames(stream) if decoder == "pyav" else _with_decord(path, name, stream, threads)
        )
        empty = True
        for frame in frames:
            _check_length(frame.seconds, name)
            empty = False
            yield frame
        if empty:
            raise InputError(f"{name}: no frame of the video can be decoded")


class Sampler:
    """Picks frames at a steady rate from a source of any rate, even or not."""

    def __init__(self, fps: float, side: int) -> None:
        self._fps, self._scale = fps, Scaler(side)
        self._ticks = 0
        self._shown: Frame | None = None
        self._shown_seconds = 0.0

    @property
    def frames(self) -> int:
        return self._shown.number + 1 if self._shown else 0

    @property
    def end_seconds(self) -> float:
        """The last frame is taken to last as long as the one before."""
        last = self._shown
        return (
            last.seconds + (self._shown_seconds or last.nominal_seconds or 1 / self._fps)
            if last
            else 0
        )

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
        for frame in frames:
            yield from self.push(frame)
        yield from self.finish()

    def _until(self, seconds: float, frame: Frame) -> Iterator[Sample]:
        sample = None
        while self._ticks / self._fps <= seconds:
            self._ticks += 1
            sample = sample or Sample(frame.number, frame.seconds, self._scale(frame))
            yield sample


class Scaler:
    """Makes a video's frames upright RGB with a given short side. The first frame fixes the shape."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._reformatter = VideoReformatter()
        self._shape: tuple[int, int] | None = None

    def __call__(self, frame: Frame) -> np.ndarray:
        picture = frame.picture
        if isinstance(picture, np.ndarray):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
        if self._shape is None:
            aspect = picture.width * frame.pixel_aspect / picture.height
            self._shape = round(self._side * max(1, 1 / aspect)), round(self._side * max(1, aspect))
        height, width = self._shape
        scaled = self._reformatter.reformat(
            picture, width, height, "rgb24", interpolation="AREA", threads=1
        )
        return np.rot90(
            centre(scaled.to_ndarray(), MAX_ASPECT * self._side), round(picture.rotation / 90)
        )


def require_picture(picture: Any) -> None:
    is_array = isinstance(picture, np.ndarray)
    if is_array and picture.dtype == np.uint8 and picture.shape[2:] == (3,) and picture.size:
        return
    if not isinstance(picture, av.VideoFrame):
        given = f"{picture.dtype} {list(picture.shape)}" if is_array else type(picture).__name__
        raise InputError(
            f"a frame must be an av.VideoFrame or a uint8 array [height, width, 3], not {given}"
        )


def centre(pixels: np.ndarray, side: int) -> np.ndarray:
    """The middle of [..., height, width, 3] pixels, at most `side` in both directions."""
    top, left = (max(0, (length - side) // 2) for length in pixels.shape[-3:-1])
    return pixels[..., top : top + side, left : left + side, :]


def timed_frames(stream: Any) -> Iterator[Frame]:
    """The frames of an open stream, on a clock that starts at 0 and never runs backwards."""
    is_avi = stream.container.format.name == "avi"
    stamped = (
        _in_avi_order(stream)
        if is_avi
        else ((picture.pts, picture) for picture in stream.container.decode(stream))
    )
    unit, pixel_aspect = float(stream.time_base), float(stream.sample_aspect_ratio or 1)
    origin, seconds, nominal = None, 0.0, _frame_seconds(stream)
    for number, (stamp, picture) in enumerate(stamped):
        if stamp is not None and origin is not None and (stamp - origin) * unit > seconds:
            seconds = (stamp - origin) * unit
        else:
            seconds += nominal if number else 0
            origin = None if stamp is None else stamp - seconds / unit
        yield Frame(number, seconds, picture, pixel_aspect, nominal)


def _in_avi_order(stream: Any) -> Iterator[tuple[int | None, Any]]:
    """AVI has no display times. With B-frames its pictures come out in order and their stamps do not."""
    stamps: list[int] = []
    for packet in stream.container.demux(stream):
        if packet.size and (stamp := _stamp(packet)) is not None:
            heapq.heappush(stamps, stamp)
        for picture in packet.decode():
            yield heapq.heappop(stamps) if stamps else None, picture


def _stamp(packet: Any) -> int | None:
    stamp: int | None = packet.pts if packet.pts is not None else packet.dts
    return stamp


def _with_decord(path: Path, name: str, stream: Any, threads: int) -> Iterator[Frame]:
    try:
        import decord
    except ImportError:
        raise InputError("decord has no build for this platform; use decoder=pyav") from None
    times = read_timeline(path, name).seconds
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    try:
        reader = decord.VideoReader(str(path), num_threads=threads)
        for number in itertools.islice(range(len(reader)), len(times)):
            pixels = reader.next().asnumpy()
            turned = pixels.shape[1] != stream.width  # decord applies the rotation flag itself.
            aspect = 1 / pixel_aspect if turned else pixel_aspect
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

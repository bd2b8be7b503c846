"""What playing a video from end to end shows. It is remembered until the file changes."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from raygest import storage
from raygest.data import video
from raygest.data.framing import is_mirrored
from raygest.data.playback import GAP_FRAMES, Frame, Playback, claimed_seconds
from raygest.data.timeline import Timeline
from raygest.errors import InputError, RaygestError

FILE_NAME = re.compile(r"[0-9a-f]{64}\.npz")
ROWS_HASHED = 60  # Of each picture, evenly spread.
STEADY_SHARE = 0.9  # A video has a steady rate if so many of its steps are the usual one.


@dataclass(frozen=True, eq=False)
class Inspection(Timeline):
    """A sound video's identity and timeline."""

    sha256: str
    pictures_sha256: str
    """Of what it shows, so a copy in another container has the same."""
    aspect: float
    """The long side of its picture over the short one."""
    lists_its_frames: bool
    """Whether its container vouches for the number of each frame."""
    quirks: dict[str, Any]
    """What a player does to it besides showing one frame after another from time 0."""

    def first_gap(self) -> int | None:
        """The frame after which some are first missing, in a video of steady rate.

        Tools number the later ones differently. The pause after frame 0 that FFmpeg's AVI files
        have does not count.
        """
        steps = np.diff(self.seconds, append=self.end_seconds)
        usual = np.median(steps)
        is_steady = np.mean(np.abs(steps - usual) < usual / 4) >= STEADY_SHARE
        is_gap = steps > GAP_FRAMES * usual
        is_gap[0] = steps[0] > (GAP_FRAMES + 2) * usual
        if self.lists_its_frames or not is_steady or not is_gap.any():
            return None
        return int(is_gap.argmax())


def inspections_folder() -> str:
    """Where this machine remembers the videos that it has checked."""
    return str(storage.local_home() / "checked")


def inspect(location: str, library: str) -> Inspection:
    """Plays a video as a job would, unless that has been done since the file last changed."""
    memory = _memory_of(location, library)
    if memory:
        with suppress(RaygestError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
            return _read(memory)
    with storage.reading(location) as path:
        inspection = _play(path, location, library)
    if memory and memory == _memory_of(location, library):
        with suppress(RaygestError):  # Checking also works with a home that cannot be written.
            _write(memory, inspection)
    return inspection


def unplayed_seconds(location: str, library: str) -> float:
    """The length in the header of a local video that is yet to be inspected, and otherwise 0."""
    if storage.is_s3(location):
        return 0
    with suppress(InputError):
        memory = _memory_of(location, library)
        if memory and storage.is_file(memory):
            return 0
        with storage.reading(location) as path, video.opened(path, location) as playback:
            stream = playback.stream
            if stream.frames > 1:  # Otherwise a jump of its clock could pass for length.
                return claimed_seconds(stream)
    return 0


def _play(path: Path, name: str, library: str) -> Inspection:
    pictures = hashlib.sha256()
    seconds = array("d")
    first_frames: list[Frame] = []

    def noted(frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if frame.number == 0:
                first_frames.append(frame)
            seconds.append(frame.seconds)
            pictures.update(_checksum(frame.picture).to_bytes(4))
            yield frame

    with video.opened(path, name) as playback:
        # With one thread no damage goes unseen. The loop filter only smooths the picture.
        playback.stream.codec_context.thread_count = 1
        playback.stream.codec_context.options = {"skip_loop_filter": "all"}
        frames = noted(video.checked_frames(playback, name))
        for _ in frames if library == "pyav" else video.with_decord(frames, path, name):
            pass
        (first,) = first_frames
        aspect = first.picture.width * first.pixel_aspect / first.picture.height
        return Inspection(
            sha256=storage.sha256(path),
            pictures_sha256=pictures.hexdigest(),
            seconds=np.array(seconds),
            fps=1 / playback.nominal_seconds,
            aspect=max(aspect, 1 / aspect),
            lists_its_frames=playback.format == "mov",
            quirks=_quirks(playback, first),
        )


def _quirks(playback: Playback, first: Frame) -> dict[str, Any]:
    quirks = {
        "start_seconds": round(first.seconds, 3),
        "closed_jumps": playback.closed_jumps,
        "mirrored": is_mirrored(first.picture),
    }
    return {name: value for name, value in quirks.items() if value}


def _checksum(picture: Any) -> int:
    """Of some rows of each plane of an `av.VideoFrame`, without the padding at their ends."""
    checksum = 0
    form = picture.format
    bytes_per_pixel = 1 if form.is_planar else max(1, form.bits_per_pixel // 8)
    for plane in picture.planes[: 1 if form.has_palette else None]:
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
        some = rows[:: max(1, plane.height // ROWS_HASHED), : plane.width * bytes_per_pixel]
        checksum = zlib.crc32(some.tobytes(), checksum)
    return checksum


def _memory_of(location: str, library: str) -> str | None:
    """The file that holds, or is to hold, the inspection of the video as it is now."""
    version = storage.version_of(location)
    if version is None:
        return None
    identity = json.dumps([location, version, library, video.VERSION, av.__version__])
    name = hashlib.sha256(identity.encode()).hexdigest()
    return storage.join(inspections_folder(), f"{name}.npz")


def _write(memory: str, inspection: Inspection) -> None:
    facts = {name: value for name, value in vars(inspection).items() if name != "seconds"}
    with storage.writing(memory, durable=False) as path, path.open("wb") as file:
        np.savez(file, seconds=inspection.seconds, facts=json.dumps(facts))


def _read(memory: str) -> Inspection:
    with np.load(io.BytesIO(storage.read_bytes(memory))) as arrays:
        return Inspection(seconds=arrays["seconds"], **json.loads(arrays["facts"].item()))

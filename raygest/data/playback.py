"""The frames of an open video stream and their times, as a player shows them.

Checking, the frame store, prediction and live sources all get their frames from here.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from raygest.data.containers import has_broken_index, has_hole, loses_sync
from raygest.text import clock

# In formats whose clock may jump, such as MPEG-TS, FFmpeg closes any jump that is longer.
LONGEST_STEP_SECONDS = 10
RESTART_SECONDS = 0.5  # In other formats, a longer step backwards is a new clock.
TICK_SECONDS = 0.001  # Containers round times to milliseconds.
GAP_FRAMES = 1.5  # A longer step, in nominal frames, leaves a gap.
RECENT_PACKETS = 64  # More than a decoder holds back.
UNCODED_FRAME_BYTES = 19  # At most. Such a packet of MPEG-4 only repeats the picture before.
SHORTFALL_SECONDS = 1  # By which a sound file may end before its header says.
TIMED_HEADERS = ("avi", "matroska", "flv")
CODECS_THAT_HIDE_ERRORS = ("hevc", "mjpeg")  # The others mark a damaged picture.
UNKNOWN_AVI_FRAMES = 1 << 30  # In the header of a file that was written to a pipe.
REMEDY = "get a sound copy, or encode it anew and check its labels against that"


class Frame(NamedTuple):
    """A decoded source frame."""

    number: int
    seconds: float
    picture: Any
    """An av.VideoFrame, or an RGB array of shape [height, width, 3]."""
    pixel_aspect: float = 1
    nominal_seconds: float = 0
    """How long its stream says that a frame lasts, where that is known."""


class Damage(Exception):
    """Part of a video is lost. The message says where, but not in which file."""


class Playback:
    """Decodes a stream from its first keyframe on. Time runs on the container's clock.

    Lost frames would move labels to other frames, so damage in a file raises `Damage`. `descriptor`
    is that of the open file. A live source has none, and goes on as well as it can.
    """

    def __init__(self, stream: Any, descriptor: int | None = None) -> None:
        self.stream = stream
        self.format = stream.container.format.name.split(",")[0]
        self.nominal_seconds = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self.closed_jumps = 0
        """How many forward jumps of the clock were taken out."""
        self._descriptor = descriptor
        self._is_live = descriptor is None
        self._unit = float(stream.time_base)
        self._clock_may_jump = clock_may_jump(stream.container)
        self._origin: float | None = None  # The stamp, in seconds, of time 0.
        self._seconds: float | None = None  # Of the latest frame.
        self._recent_stamps: deque[float] = deque(maxlen=RECENT_PACKETS)
        self._recent_positions: deque[int] = deque(maxlen=RECENT_PACKETS)
        self._sound_until = 0  # The position up to which the file's bytes have been looked at.
        self._packets = 0
        self._packets_at_loss: int | None = None  # When the container last lost some bytes.
        self._first_packet: Any = None
        self._avi_chunks = 0  # Also the empty ones, which stand for dropped frames.
        self._streams_end_seconds = 0.0

    def __iter__(self) -> Iterator[Frame]:
        pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        file = self._descriptor
        if file is not None and self.format == "mov" and has_broken_index(file):
            raise Damage("the file is cut off or damaged within its index; copy it again")
        if self.stream.codec_context.name in CODECS_THAT_HIDE_ERRORS and not self._is_live:
            self.stream.codec_context.options |= {"err_detect": "explode"}
        for number, (stamp, picture) in enumerate(self._stamped_pictures()):
            before = self._seconds
            seconds = self._first_time(stamp) if before is None else self._next_time(stamp, before)
            self._seconds = seconds
            if picture.is_corrupt or self._lost_pictures(before, seconds, picture):
                self._report_damage()
            yield Frame(number, seconds, picture, pixel_aspect, self.nominal_seconds)

    def _stamped_pictures(self) -> Iterator[tuple[float | None, Any]]:
        # AVI has no display times: with B-frames, pictures come out in order and their stamps not.
        avi_stamps: list[float] = []
        for packet in self._packets_from_keyframe():
            stamp = self._stamp_of(packet)
            if stamp is not None and self.format == "avi":
                heapq.heappush(avi_stamps, stamp)
            elif stamp is not None and packet.size > UNCODED_FRAME_BYTES and not packet.is_discard:
                self._recent_stamps.append(stamp)
            for picture in self._decoded(packet):
                if avi_stamps:
                    yield heapq.heappop(avi_stamps), picture
                else:
                    yield None if picture.pts is None else picture.pts * self._unit, picture
        if len(avi_stamps) > 2:
            raise Damage(f"{len(avi_stamps)} of its frames cannot be decoded; {REMEDY}")

    def _packets_from_keyframe(self) -> Iterator[Any]:
        """The stream's packets. Those before the first keyframe show nothing, so are left out."""
        container = self.stream.container
        listed = len(self.stream.index_entries) if self.format in ("avi", "mov") else 0
        if self.format == "mxf":  # Its clock ticks once for each frame.
            listed = self.stream.duration or 0
        # A header's duration is that of the longest stream.
        streams = list(container.streams) if self.format in TIMED_HEADERS else [self.stream]
        units = {stream.index: float(stream.time_base or 0) for stream in streams}
        for packet in self._demuxed(streams):
            index = packet.stream.index
            self._note_end(packet, units[index])
            if index != self.stream.index:
                continue
            is_flush = not packet.size and packet.dts is None
            if not is_flush:
                self._packets += 1
                self._avi_chunks = (packet.dts or 0) + 1
            if packet.pos is not None and packet.pos >= 0:
                self._recent_positions.append(packet.pos)
            if packet.is_corrupt:
                self._packets_at_loss = self._packets
            if self._first_packet is None and packet.is_keyframe:
                self._first_packet = packet
            if self._first_packet is not None and (packet.size or is_flush):
                yield packet
        if not self._is_live:
            self._require_end(listed)

    def _demuxed(self, streams: list[Any]) -> Iterator[Any]:
        try:
            yield from self.stream.container.demux(streams)
        except av.FFmpegError:
            if self._is_live:
                raise
            raise _damage_at(self._seconds or 0) from None

    def _decoded(self, packet: Any) -> list[Any]:
        try:
            return list(packet.decode())
        except av.InvalidDataError:
            if packet.is_corrupt and self.format == "mov":  # The file ends within the packet.
                raise self._cut_off() from None
            # After a cut, a picture that is shown before the keyframe may need earlier ones.
            keyframe = self._first_packet
            if None in (packet.pts, keyframe.pts) or packet.pts >= keyframe.pts:
                self._report_damage()
            return []

    def _stamp_of(self, packet: Any) -> float | None:
        stamp = packet.pts if packet.pts is not None else packet.dts
        return None if stamp is None or not packet.size else float(stamp * self._unit)

    def _first_time(self, stamp: float | None) -> float:
        """The picture may begin later than the sound, or than the first packets."""
        if stamp is None:
            return 0
        start = (self.stream.container.start_time or 0) / av.time_base
        if self._is_live:
            delay = 0.0
        elif self.format == "avi":
            delay = (self._first_packet.dts or 0) * self._unit
        elif self._clock_may_jump:
            delay = stamp - start
            if delay > LONGEST_STEP_SECONDS:
                self.closed_jumps += 1
                delay = 0
        else:
            delay = stamp - max(0, start)
        if delay < TICK_SECONDS:
            delay = 0
        self._origin = stamp - delay
        return delay

    def _next_time(self, stamp: float | None, before: float) -> float:
        """Where the stamps jump or fail, the frame simply follows the one before."""
        if stamp is not None and self._origin is not None:
            step = stamp - self._origin - before
            if step > LONGEST_STEP_SECONDS and (self._clock_may_jump or self._is_live):
                if self._has_just_skipped_bytes():  # So no other recording begins here.
                    raise _damage_at(before)
                self.closed_jumps += 1
            elif step > 1e-6:
                return stamp - self._origin
            elif step > -RESTART_SECONDS and not self._clock_may_jump:
                return before + TICK_SECONDS / 10
        seconds = before + self.nominal_seconds
        self._origin = None if stamp is None else stamp - seconds
        self._recent_stamps.clear()
        return seconds

    def _lost_pictures(self, before: float | None, seconds: float, picture: Any) -> bool:
        """Whether the gap before a picture comes from damage, and not from an uneven rate."""
        if self._origin is None:
            return False
        if before is None:
            if self._clock_may_jump or self._first_packet.pts is None:
                return False
            before = self._first_packet.pts * self._unit - self._origin - self.nominal_seconds
        if seconds - before <= GAP_FRAMES * self.nominal_seconds:
            return False
        if self._has_just_skipped_bytes():
            raise _damage_at(max(0, before))
        if picture.interlaced_frame:  # Each of its two fields may have a packet.
            return False
        earliest = self._origin + before + self.nominal_seconds / 2
        latest = self._origin + seconds - self.nominal_seconds / 2
        if any(earliest < stamp < latest for stamp in self._recent_stamps):
            return True
        # Only a keyframe does without the pictures that the container has lost.
        at_loss = self._packets_at_loss
        is_after_loss = at_loss is not None and self._packets - at_loss < RECENT_PACKETS
        return is_after_loss and not picture.key_frame

    def _has_just_skipped_bytes(self) -> bool:
        """Whether the file's bytes among the latest packets are not those of any stream."""
        if self._descriptor is None or not self._recent_positions:
            return False
        start = max(self._sound_until, self._recent_positions[0])
        end = self._sound_until = self._recent_positions[-1]
        if self.format == "mpegts":
            return loses_sync(self._descriptor, start, end)
        # Uncompressed silence is zeros too, and other formats pad with them.
        contexts = [stream.codec_context for stream in self.stream.container.streams]
        is_raw = any(each and each.name.startswith(("pcm_", "raw")) for each in contexts)
        may_be_zeros = is_raw or self.format not in ("matroska", "mpeg", "flv")
        return not may_be_zeros and has_hole(self._descriptor, start, end)

    def _note_end(self, packet: Any, unit: float) -> None:
        stamp = packet.pts if packet.pts is not None else packet.dts
        if stamp is not None:
            end = (stamp + (packet.duration or 0)) * unit
            self._streams_end_seconds = max(self._streams_end_seconds, end)

    def _require_end(self, listed_packets: int) -> None:
        """Compares what was read with what the file's index and header promise."""
        shortfall = claimed_seconds(self.stream) - self._streams_end_seconds
        leeway = max(SHORTFALL_SECONDS, 2 * self.nominal_seconds)
        ends_early = self.format in TIMED_HEADERS and shortfall > leeway
        lost = listed_packets - self._packets
        if self.format == "avi" and lost < 0:  # It has no index, but its header counts too.
            if ends_early:
                raise self._cut_off()
            lost = self.stream.frames % UNKNOWN_AVI_FRAMES - self._avi_chunks
        if self.format in ("avi", "mxf") and lost > 0:
            raise Damage(
                f"the video is damaged or cut off: {lost} of the frames before "
                f"{clock(self._seconds or 0)} are lost; {REMEDY}"
            )
        if lost > 0 or ends_early:
            raise self._cut_off()

    def _cut_off(self) -> Damage:
        return Damage(
            f"the file is cut off: it ends at {clock(self._seconds or 0)}, "
            f"but should last {clock(claimed_seconds(self.stream))}; copy it again"
        )

    def _report_damage(self) -> None:
        if self._is_live:
            return
        if self._is_at_premature_end():
            raise self._cut_off()
        raise _damage_at(self._seconds or 0)

    def _is_at_premature_end(self) -> bool:
        """Reads on, to tell a file that ends within a frame from one with damage inside."""
        later_packets = self.stream.container.demux(self.stream)
        if any(packet.size for packet in later_packets):
            return False
        return claimed_seconds(self.stream) > (self._seconds or 0) + SHORTFALL_SECONDS


def _damage_at(seconds: float) -> Damage:
    return Damage(f"the video is damaged at {clock(seconds)}; {REMEDY}")


def clock_may_jump(container: Any) -> bool:
    """Whether a format lets recordings be joined end to end, each with its own clock."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def claimed_seconds(stream: Any) -> float:
    """How long the header says that the video lasts, or 0 where FFmpeg could only guess."""
    container = stream.container
    if container.format.name == "avi":
        return float(stream.frames % UNKNOWN_AVI_FRAMES * stream.time_base)
    if clock_may_jump(container):
        return 0
    return float((container.duration or 0) / av.time_base)

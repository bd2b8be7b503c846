"""Losses that only a container's own bytes show, since FFmpeg reads past them without a word."""

import os
import struct
from collections.abc import Iterator

NESTED_BOXES = (b"trak", b"edts", b"mdia", b"minf", b"stbl")
SYNC_BYTE = 0x47
TRANSPORT_PACKET_BYTES = (188, 192, 204)
MOST_BYTES_READ = 64 << 20
HOLE = bytes(128)  # What a failed copy or disk leaves, and compressed streams do not hold.


def has_broken_index(descriptor: int) -> bool:
    """Whether an MP4 file's `moov` box is incomplete, which may lose a track and so its clock."""
    length = os.fstat(descriptor).st_size
    for kind, start, end in _boxes(descriptor, 0, length):
        if kind == b"moov":
            return end > length or not _is_filled(descriptor, start, end)
    return False


def _is_filled(descriptor: int, start: int, end: int, depth: int = 0) -> bool:
    """Whether boxes take up all of a stretch, and likewise each box that holds a track's tables."""
    position = start
    for kind, first, position in _boxes(descriptor, start, end):
        is_nested = kind in NESTED_BOXES and depth < len(NESTED_BOXES)
        if is_nested and not _is_filled(descriptor, first, position, depth + 1):
            return False
    return 0 <= end - position <= 8  # QuickTime may end a list with some zeros.


def _boxes(descriptor: int, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each box in a stretch, and where its content starts and ends."""
    while start + 8 <= end:
        header = os.pread(descriptor, 16, start).ljust(16, b"\0")
        size, kind, long_size = struct.unpack(">I4sQ", header)
        header_size = 16 if size == 1 else 8
        size = long_size if size == 1 else size
        if size < header_size:
            return
        yield kind, start + header_size, start + size
        start += size


def loses_sync(descriptor: int, start: int, end: int) -> bool:
    """Whether a stretch of a transport stream is anything but one packet after another."""
    content = _read(descriptor, start, end)
    return not any(
        set(content[offset::size]) <= {SYNC_BYTE}
        for size in TRANSPORT_PACKET_BYTES
        for offset in (0, 4)
    )


def has_hole(descriptor: int, start: int, end: int) -> bool:
    """Whether a stretch of a file holds a run of zeros."""
    return HOLE in _read(descriptor, start, end)


def _read(descriptor: int, start: int, end: int) -> bytes:
    return os.pread(descriptor, max(0, min(end - start, MOST_BYTES_READ)), start)

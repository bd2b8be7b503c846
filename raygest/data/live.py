"""Live sources: a camera, a stream's URL, or a file played at its own pace."""

import queue
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import av

from raygest import storage
from raygest.data.video import Frame, Sample, Sampler, decode, timed_frames
from raygest.errors import InputError, without_passwords

WAITING_SAMPLES = 3
TIMEOUT_SECONDS = 15


def live_samples(source: str, fps: float, side: int) -> Iterator[tuple[Sample, int]]:
    """Samples as they happen, each with the number that were dropped before it because the consumer was slow."""
    waiting: queue.Queue[tuple[int, Sample] | Exception | None] = queue.Queue()
    stopped = threading.Event()

    def read() -> None:
        try:
            for numbered in enumerate(Sampler(fps, side).over(_frames(source))):
                if stopped.is_set():
                    return
                if waiting.qsize() >= WAITING_SAMPLES:
                    with suppress(queue.Empty):
                        waiting.get_nowait()
                waiting.put(numbered)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, name="live", daemon=True).start()
    expected = 0
    try:
        while (item := waiting.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item[1], item[0] - expected
            expected = item[0] + 1
    finally:
        stopped.set()


def _frames(source: str) -> Iterator[Frame]:
    if re.fullmatch(r"\d+|/dev/video\d+", source):
        if sys.platform == "darwin":
            return _received(source, source, "avfoundation")
        return _received(
            f"/dev/video{source}" if source.isdigit() else source, f"camera {source}", "v4l2"
        )
    if "://" in source and not storage.is_s3(source):
        return _received(source, without_passwords(source), None)
    return _played(source)


def _received(address: str, name: str, kind: str | None) -> Iterator[Frame]:
    try:
        with av.open(address, "r", format=kind, timeout=TIMEOUT_SECONDS) as container:
            if not container.streams.video:
                raise InputError(f"{name}: sends no video")
            yield from _paced(timed_frames(container.streams.video[0]))
    except (av.FFmpegError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be read ({getattr(error, 'strerror', 'no such kind of source')})"
        ) from None


def _played(source: str) -> Iterator[Frame]:
    with storage.reading(storage.absolute(source)) as path:
        yield from _paced(decode(path, source, threads=1))


def _paced(frames: Iterator[Frame]) -> Iterator[Frame]:
    """No frame before its time. A source that is really live never waits here."""
    start = None
    for frame in frames:
        start = start or time.monotonic()
        time.sleep(max(0, start + frame.seconds - time.monotonic()))
        yield frame

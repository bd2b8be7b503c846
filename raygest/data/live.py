"""Live sources: a camera, a stream's URL, or a file played at its own pace."""

import re
import sys
import threading
import time
from collections.abc import Iterator

import av

from raygest import storage
from raygest.data.playback import Frame, Playback
from raygest.data.sampling import Sample, Sampler
from raygest.data.video import decode
from raygest.errors import InputError, without_passwords

TIMEOUT_SECONDS = 15


def live_samples(source: str, sampler: Sampler, pictures_kept: int) -> Iterator[list[Sample]]:
    """Yields the samples that have arrived since it was last asked, once there are any.

    No sample is lost, but of a long backlog only the newest `pictures_kept` keep their own picture.
    """
    backlog = _Backlog(pictures_kept)
    samples = sampler.over(_frames(source))
    threading.Thread(target=backlog.fill, args=[samples], name="live", daemon=True).start()
    try:
        while arrived := backlog.take():
            yield arrived
    finally:
        backlog.close()


class _Backlog:
    """Samples on their way from the thread that reads them to a consumer that may be slow."""

    def __init__(self, pictures_kept: int) -> None:
        self._pictures_kept = pictures_kept
        self._changed = threading.Condition()
        self._samples: list[Sample] = []
        self._is_closed = False
        self._error: Exception | None = None

    def fill(self, samples: Iterator[Sample]) -> None:
        try:
            for sample in samples:
                if self._is_closed:
                    return
                self._add(sample)
        except Exception as error:
            self._error = error
        finally:
            self.close()

    def take(self) -> list[Sample]:
        """All waiting samples. There are none only at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._samples or self._is_closed)
            samples = self._samples
            self._samples = []
        if not samples and self._error:
            raise self._error
        return samples

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _add(self, sample: Sample) -> None:
        with self._changed:
            self._samples.append(sample)
            stale = len(self._samples) - self._pictures_kept - 1
            if stale > 0:
                self._samples[stale] = self._samples[stale]._replace(pixels=self._samples[0].pixels)
            self._changed.notify()


def _frames(source: str) -> Iterator[Frame]:
    is_camera = re.fullmatch(r"\d+|/dev/video\d+", source)
    if is_camera and sys.platform == "darwin":
        return _received(source, name=source, kind="avfoundation")
    if is_camera:
        device = f"/dev/video{source}" if source.isdigit() else source
        return _received(device, name=f"camera {source}", kind="v4l2")
    if "://" in source and not storage.is_s3(source):
        return _received(source, name=without_passwords(source), kind=None)
    return _played(source)


def _received(address: str, name: str, kind: str | None) -> Iterator[Frame]:
    try:
        with av.open(address, "r", format=kind, timeout=TIMEOUT_SECONDS) as container:
            if not container.streams.video:
                raise InputError(f"{name}: sends no video")
            yield from _paced(iter(Playback(container.streams.video[0])))
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", "no such kind of source")
        raise InputError(f"{name}: cannot be read ({cause})") from None


def _played(source: str) -> Iterator[Frame]:
    with storage.reading(storage.absolute(source)) as path:
        yield from _paced(decode(path, source, threads=1))


def _paced(frames: Iterator[Frame]) -> Iterator[Frame]:
    """No frame before its time. A source that is really live never waits here."""
    start = None
    for frame in frames:
        start = start or time.monotonic() - frame.seconds
        time.sleep(max(0, start + frame.seconds - time.monotonic()))
        yield frame

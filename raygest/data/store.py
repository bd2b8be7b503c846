"""The frame store: each video decoded once into an Arrow file, named by its content and the settings.

A row is one sampled frame: its source frame number, its time, its RGB pixels and a checksum of all three.
"""

import itertools
import json
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data import video
from raygest.data.cache import cached_copy
from raygest.data.dataset import Recording

VERSION = 1
FRAMES_PER_BATCH = 16
OPEN_FILES = 128


@dataclass(frozen=True, eq=False)
class StoredVideo:
    """A video in the store. Position `i` is the frame on display at `i / store_fps` seconds."""

    location: str
    shape: tuple[int, int, int]
    frames: np.ndarray
    seconds: np.ndarray
    stamp: int  # When the file was last verified, so that no process goes on using an older copy.

    def read(self, positions: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        """Read-only pictures, mapped from the file where it is local."""
        reader = _reader(self.location, self.stamp)
        for batch, within in itertools.groupby(
            positions, lambda position: position // FRAMES_PER_BATCH
        ):
            pixels = _pixels(reader.get_batch(batch)).reshape(-1, *self.shape)
            yield from (pixels[position % FRAMES_PER_BATCH] for position in within)


def frame_store() -> str:
    return storage.join(storage.home(), "frames")


def settings_of(recipe: Recipe) -> str:
    """All of a recipe that shapes stored frames."""
    return f"{recipe.stored_side}px-{float(recipe.store_fps)}fps-{recipe.decoder}-v{VERSION}"


def ensure_stored(store: str, recipe: Recipe, recording: Recording) -> tuple[StoredVideo, bool]:
    """The clip of a video, and whether it had to be decoded because it was missing or damaged."""
    location = storage.join(store, f"{recording.sha256[:32]}-{settings_of(recipe)}.arrow")
    clip = _verified(location) if storage.is_file(location) else None
    is_new = clip is None
    if clip is None:
        with recording.opened() as path, storage.writing(location, durable=False) as target:
            frames = video.decode(path, recording.video, recipe.decoder, threads=1)
            samples = video.Sampler(recipe.store_fps, recipe.stored_side).over(
                recording.verified(frames)
            )
            clip = _write(samples, str(target), location)
    return clip, is_new


def _write(samples: Iterator[video.Sample], path: str, location: str) -> StoredVideo:
    first = next(samples)
    samples = itertools.chain([first], samples)
    shape, picture = first.pixels.shape, pa.binary(first.pixels.size)
    columns = {
        "frame": pa.int64(),
        "seconds": pa.float64(),
        "crc32": pa.uint32(),
        "pixels": picture,
    }
    schema = pa.schema(columns, metadata={"shape": json.dumps(shape)})
    frames: list[int] = []
    seconds: list[float] = []
    with pa.ipc.new_file(path, schema) as writer:
        while group := list(itertools.islice(samples, FRAMES_PER_BATCH)):
            numbers, times, pictures = zip(*group, strict=True)
            pixels = np.stack(pictures, out=np.empty((len(group), *shape), np.uint8))
            sums = list(map(_checksum, numbers, times, pixels))
            packed = pa.Array.from_buffers(picture, len(group), [None, pa.py_buffer(pixels)])
            writer.write_batch(pa.record_batch([numbers, times, sums, packed], schema=schema))
            frames += numbers
            seconds += times
    return StoredVideo(location, shape, np.array(frames), np.array(seconds), time.time_ns())


def _verified(location: str) -> StoredVideo | None:
    frames, seconds = [], []
    try:
        with _open(location) as file:
            reader = pa.ipc.open_file(file)
            shape = tuple(json.loads(reader.schema.metadata[b"shape"]))
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate()
                numbers, times, sums = (
                    batch[name].to_pylist() for name in ("frame", "seconds", "crc32")
                )
                if sums != list(map(_checksum, numbers, times, _pixels(batch).reshape(-1, *shape))):
                    return None
                frames += numbers
                seconds += times
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, struct.error):
        return None
    return (
        StoredVideo(location, shape, np.array(frames), np.array(seconds), time.time_ns())
        if frames
        else None
    )


def _checksum(frame: int, seconds: float, pixels: np.ndarray) -> int:
    return zlib.crc32(pixels.data, zlib.crc32(struct.pack("<qd3q", frame, seconds, *pixels.shape)))


def _pixels(batch: pa.RecordBatch) -> np.ndarray:
    column = batch["pixels"]
    return np.frombuffer(column.buffers()[1], np.uint8, len(column) * column.type.byte_width)


def _open(location: str) -> Any:
    filesystem, path = storage.arrow_filesystem(location)
    return filesystem.open_input_file(path)


@lru_cache(maxsize=OPEN_FILES)
def _reader(location: str, stamp: int) -> Any:
    """Maps a local file or the node's copy. What the cache has no room for is read from S3 in ranges."""
    if not storage.is_s3(location):
        return pa.ipc.open_file(pa.memory_map(location))
    copy = cached_copy(
        location, lambda: _open(location).size(), stamp, lambda path: _verified(path) is not None
    )
    return pa.ipc.open_file(pa.memory_map(copy) if copy else _open(location))

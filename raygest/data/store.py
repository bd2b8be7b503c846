"""The frame store: each video decoded once into an Arrow file, named by content and settings.

A row is one sampled frame: its source frame number, its time, its RGB pixels and a checksum of
all three. For a frozen network, the bytes of its features take the place of the pixels.
"""

import itertools
import json
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from raygest import storage
from raygest.config import Recipe
from raygest.data.cache import cached_copy
from raygest.data.features import FeatureFile
from raygest.data.framing import framing_for
from raygest.data.recording import Recording
from raygest.data.sampling import Sample, Sampler
from raygest.data.video import VERSION, decode

FRAMES_PER_BATCH = 16
OPEN_FILES = 128
DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError, struct.error)

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class StoredVideo:
    """A video in the store. Position `i` is on display `i / stored_fps` seconds after the first."""

    location: str
    shape: Shape
    frames: np.ndarray
    """The source frame at each position."""
    seconds: np.ndarray
    stamp: int
    """When the file was last verified, so that no process goes on using an older copy."""
    features: FeatureFile | None = None
    """Its feature file, which stays where it is."""

    @classmethod
    def of_file(cls, file: FeatureFile, fps: float) -> "StoredVideo":
        """A recording of which only the feature file is used, so that nothing is stored."""
        frames, seconds = file.sampled(fps)
        return cls(location="", shape=(), frames=frames, seconds=seconds, stamp=0, features=file)

    def read(self, positions: Iterable[int]) -> Iterator[np.ndarray]:
        """Read-only pictures, mapped from the file where it is local."""
        reader = _reader(self.location, self.stamp, self.shape)
        for position in positions:
            batch, row = divmod(position, FRAMES_PER_BATCH)
            yield reader.pictures(batch)[row]


class Encoder(Protocol):
    """A frozen network, which turns a video's pictures into the rows that are stored."""

    @property
    def name(self) -> str:
        """A hash of all that decides its features."""

    def encode(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Each sample, with a row of bytes in place of its pixels."""


def frame_store() -> str:
    """The folder of the frame store."""
    return storage.join(storage.home(), "frames")


def settings_of(recipe: Recipe) -> str:
    """All of a recipe that shapes stored frames, as part of a file name."""
    picture = f"{recipe.stored_side}px"
    if not recipe.stores_surroundings:
        picture += "-" + recipe.region.replace(",", "_")
    return f"{picture}-{float(recipe.stored_fps)}fps-{recipe.decoder}-v{VERSION}"


def file_name(recording: Recording, recipe: Recipe, encoder: Encoder | None = None) -> str:
    """The name of a recording's file in the store."""
    settings = settings_of(recipe)
    if encoder:
        settings = settings.replace("px-", f"px-features{encoder.name}-", 1)
    return f"{recording.sha256[:32]}-{settings}.arrow"


def ensure_stored(
    store: str, recipe: Recipe, recording: Recording, encoder: Encoder | None = None
) -> tuple[StoredVideo, bool]:
    """A recording's stored video, and whether it had to be decoded, being missing or damaged."""
    location = storage.join(store, file_name(recording, recipe, encoder))
    stored = _verified(location) if storage.is_file(location) else None
    if stored:
        return stored, False
    with recording.opened() as path, storage.writing(location, durable=False) as target:
        frames = decode(path, recording.video, recipe.decoder, threads=1)
        samples = Sampler(recipe.stored_fps, framing_for(recipe)).over(frames)
        if encoder:
            samples = encoder.encode(samples)
        return _write(samples, str(target), location), True


def stored_row(
    store: str, recipe: Recipe, recording: Recording, encoder: Encoder | None = None
) -> dict[str, Any]:
    """The outcome of `ensure_stored` as numbers and arrays, for another process."""
    stored, was_decoded = ensure_stored(store, recipe, recording, encoder)
    return {
        "name": stored.location.rpartition("/")[2],
        "shape": stored.shape,
        "frames": stored.frames,
        "seconds": stored.seconds,
        "stamp": stored.stamp,
        "was_decoded": was_decoded,
    }


def stored_from(row: Mapping[str, Any], store: str, recording: Recording) -> StoredVideo:
    """The stored video that `stored_row` described."""
    return StoredVideo(
        location=storage.join(store, row["name"]),
        shape=tuple(row["shape"]),
        frames=np.array(row["frames"]),
        seconds=np.array(row["seconds"]),
        stamp=row["stamp"],
        features=recording.features,
    )


def _write(samples: Iterator[Sample], path: str, location: str) -> StoredVideo:
    first = next(samples)
    samples = itertools.chain([first], samples)
    shape = first.pixels.shape
    picture_type = pa.binary(first.pixels.size)
    schema = pa.schema(
        {
            "frame": pa.int64(),
            "seconds": pa.float64(),
            "crc32": pa.uint32(),
            "pixels": picture_type,
        },
        metadata={"shape": json.dumps(shape)},
    )
    frames: list[int] = []
    seconds: list[float] = []
    with pa.ipc.new_file(path, schema) as writer:
        while batch := list(itertools.islice(samples, FRAMES_PER_BATCH)):
            numbers, times, pictures = zip(*batch, strict=True)
            pixels = np.stack(pictures, out=np.empty((len(batch), *shape), np.uint8))
            checksums = list(map(_checksum, numbers, times, pixels))
            packed = pa.Array.from_buffers(picture_type, len(batch), [None, pa.py_buffer(pixels)])
            writer.write_batch(pa.record_batch([numbers, times, checksums, packed], schema=schema))
            frames += numbers
            seconds += times
    return StoredVideo(location, shape, np.array(frames), np.array(seconds), time.time_ns())


def _verified(location: str) -> StoredVideo | None:
    """The video in a file, unless any of it is damaged."""
    frames = []
    seconds = []
    try:
        with _open(location) as file:
            reader = pa.ipc.open_file(file)
            shape = tuple(json.loads(reader.schema.metadata[b"shape"]))
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate()
                numbers = batch["frame"].to_pylist()
                times = batch["seconds"].to_pylist()
                checksums = list(map(_checksum, numbers, times, _pictures(batch, shape)))
                if checksums != batch["crc32"].to_pylist():
                    return None
                frames += numbers
                seconds += times
    except DAMAGE:
        return None
    if not frames:
        return None
    return StoredVideo(location, shape, np.array(frames), np.array(seconds), time.time_ns())


def _checksum(frame: int, seconds: float, pixels: np.ndarray) -> int:
    header = struct.pack(f"<qd{pixels.ndim}q", frame, seconds, *pixels.shape)
    return zlib.crc32(pixels.data, zlib.crc32(header))


def _pictures(batch: pa.RecordBatch, shape: Shape) -> np.ndarray:
    column = batch["pixels"]
    pixels = np.frombuffer(column.buffers()[1], np.uint8, len(column) * column.type.byte_width)
    return pixels.reshape(-1, *shape)


def _open(location: str) -> Any:
    filesystem, path = storage.arrow_filesystem(location)
    return filesystem.open_input_file(path)


class _Reader:
    """An open file of the store, which keeps the batches that it has found.

    Those of a mapped file are mere views, so it keeps many. Any other file's take memory.
    """

    def __init__(self, file: Any, shape: Shape) -> None:
        reader = pa.ipc.open_file(file)
        kept = 512 if isinstance(file, pa.MemoryMappedFile) else 1
        self.pictures = lru_cache(kept)(lambda number: _pictures(reader.get_batch(number), shape))


@lru_cache(maxsize=OPEN_FILES)
def _reader(location: str, stamp: int, shape: Shape) -> _Reader:
    """Maps a local file or the node's copy. What the cache cannot hold is read from S3."""
    if not storage.is_s3(location):
        return _Reader(pa.memory_map(location), shape)
    copy = cached_copy(
        location,
        size=lambda: _open(location).size(),
        stamp=stamp,
        is_sound=lambda path: _verified(path) is not None,
    )
    return _Reader(pa.memory_map(copy) if copy else _open(location), shape)

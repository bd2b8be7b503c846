"""Opens every video and annotation of DATA, and finds all that is wrong with them at once."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from raygest import storage
from raygest.data.annotations import UNLABELLED, Annotation
from raygest.data.catalog import CatalogEntry, read_catalog
from raygest.data.video import Frame, Timeline, read_timeline
from raygest.errors import InputError

MAX_GESTURES = 1000
OVERRUN = {"frames": 1, "seconds": 1.0}  # What rounding can add to an annotation's end.


@dataclass(frozen=True)
class Recording:
    name: str
    video: str
    sha256: str
    user: str
    trial: str
    frames: int
    annotation: Annotation | None
    labelled_frames: int

    @property
    def gestures(self) -> set[str]:
        return self.annotation.gestures if self.annotation else set()

    def labels_at(self, frames: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        if self.annotation is None:
            return np.full(len(frames), UNLABELLED, dtype=object)
        return self.annotation.labels_at(frames, seconds)

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """A local file with the very bytes that were checked."""
        with storage.reading(self.video) as path:
            if storage.sha256(path) != self.sha256:
                raise InputError(f"{self.video}: the file changed after it was checked")
            yield path

    def verified(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Passes decoded frames on. Frames that fail to decode would shift every later label, so are an error."""
        count = 0
        for frame in frames:
            count += 1
            yield frame
        if self.annotation and count < self.frames - OVERRUN["frames"]:
            raise InputError(
                f"{self.video}: only {count} of its {self.frames} frames can be decoded"
            )

    def hashes(self) -> dict[str, str]:
        """Of the video's bytes and of the annotation's meaning, so that saving it anew changes nothing."""
        meaning = self.annotation and [
            self.annotation.unit,
            [s[:3] for s in self.annotation.segments],
        ]
        return {
            "video": self.sha256,
            "annotation": hashlib.sha256(json.dumps(meaning).encode()).hexdigest(),
        }


@dataclass
class Dataset:
    """Problems stop a job. Notes say what was left out or tolerated."""

    location: str
    recordings: list[Recording] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def annotated(self) -> list[Recording]:
        return [recording for recording in self.recordings if recording.annotation]

    @property
    def users(self) -> list[str]:
        return natural_order({recording.user for recording in self.annotated if recording.user})

    @property
    def gestures(self) -> list[str]:
        return gestures_of(self.recordings)

    def require_sound(self) -> None:
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            raise InputError(
                "\n  ".join([f"{self.location}: {len(self.problems)} problems", *self.problems])
            )


def natural_order(names: Iterable[str]) -> list[str]:
    """G2 before G10."""
    return sorted(
        names, key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name)
    )


def gestures_of(recordings: Iterable[Recording]) -> list[str]:
    return natural_order({gesture for recording in recordings for gesture in recording.gestures})


def read_dataset(data: str, camera: str = "capture1", *, for_training: bool = True) -> Dataset:
    catalog = read_catalog(data, camera)
    dataset = Dataset(storage.absolute(data), problems=catalog.problems)
    entries = catalog.entries
    if for_training:
        entries = [entry for entry in entries if entry.annotation]
        dataset.notes += [
            f"{e.video}: has no annotation, so is left out"
            for e in catalog.entries
            if not e.annotation
        ]
    with ThreadPoolExecutor(8) as pool:
        for part in pool.map(_inspect, entries):
            dataset.recordings += part.recordings
            dataset.problems += part.problems
            dataset.notes += part.notes
    dataset.problems += _clashes(dataset)
    if for_training:
        dataset.problems += _unfit_for_training(dataset, entries)
    return dataset


def _inspect(entry: CatalogEntry) -> Dataset:
    found = Dataset(entry.video)
    annotation = None
    try:
        annotation = entry.annotation() if entry.annotation else None
    except InputError as error:
        found.problems.append(str(error))
    try:
        with storage.reading(entry.video) as path:
            timeline, sha256 = read_timeline(path, entry.video), storage.sha256(path)
    except InputError as error:
        found.problems.append(str(error))
        return found
    frames, labelled = len(timeline.seconds), 0
    if (
        annotation
        and annotation.fps
        and abs(annotation.fps * timeline.duration_seconds - frames) > 1
    ):
        annotation = annotation.in_seconds(annotation.fps)
    if annotation:
        labelled = int(
            np.sum(annotation.labels_at(np.arange(frames), timeline.seconds) != UNLABELLED)
        )
        _compare_lengths(annotation, entry.video, timeline, found)
        if not labelled and not found.problems:
            found.problems.append(
                f"{annotation.location}: no frame of {entry.video} falls within a segment"
            )
    if not found.problems:
        recording = Recording(
            entry.name, entry.video, sha256, entry.user, entry.trial, frames, annotation, labelled
        )
        found.recordings.append(recording)
    return found


def _compare_lengths(
    annotation: Annotation, video: str, timeline: Timeline, found: Dataset
) -> None:
    frames, unit = len(timeline.seconds), annotation.unit
    length = frames if unit == "frames" else timeline.duration_seconds
    holds = f"{video} holds {round(length, 3):.10g} {unit}"
    if timeline.frames_in_header > frames:
        holds += f" ({frames} frames of the {timeline.frames_in_header} that its header claims)"
    lengths, slack = annotation.lengths, OVERRUN["frames"]
    if lengths and not lengths[0] - slack <= frames <= lengths[-1] + slack:
        found.problems.append(f"{annotation.location}: labels {lengths[0]} frames, but {holds}")
    elif annotation.end - (annotation.step - 1) > length + 0.01:
        overrun = f"{annotation.location}, {annotation.segments[-1].place}: runs to {annotation.end:.10g} {unit}"
        if annotation.end - (annotation.step - 1) > length + OVERRUN[unit]:
            found.problems.append(f"{overrun}, but {holds}")
        else:
            found.notes.append(f"{overrun}, and {holds}; taken as rounding")


def _clashes(dataset: Dataset) -> Iterator[str]:
    """The same video twice, and names that differ only in case."""
    first: dict[str, Recording] = {}
    for recording in dataset.annotated:
        twin = first.setdefault(recording.sha256, recording)
        if twin is not recording:
            leak = f", under the users {twin.user!r} and {recording.user!r}, which would leak between folds"
            yield f"{twin.video} and {recording.video}: the same video twice{leak * (twin.user != recording.user)}"
    yield from case_clashes("user", ((r.user, r.video) for r in dataset.annotated))
    yield from case_clashes(
        "label", label_places(r.annotation for r in dataset.recordings if r.annotation)
    )


def label_places(annotations: Iterable[Annotation]) -> Iterator[tuple[str, str]]:
    return ((s.label, f"{a.location}, {s.place}") for a in annotations for s in a.segments)


def case_clashes(kind: str, places: Iterable[tuple[str, str]]) -> Iterator[str]:
    spellings: dict[str, dict[str, str]] = {}
    for name, place in places:
        spellings.setdefault(name.casefold(), {}).setdefault(name, place)
    for (name, place), *others in (list(group.items()) for group in spellings.values()):
        for other, other_place in others:
            yield f"{other_place}: the {kind} {other!r} differs only in case from {name!r} ({place})"


def _unfit_for_training(dataset: Dataset, entries: list[CatalogEntry]) -> Iterator[str]:
    yield from (f"{entry.video}: no user is given" for entry in entries if not entry.user)
    if not entries and not dataset.problems:
        yield f"{dataset.location}: no video has an annotation; give the CSV that lists them as DATA"
    if len(dataset.gestures) > MAX_GESTURES:
        yield f"{dataset.location}: {len(dataset.gestures):,} different labels, past the limit of {MAX_GESTURES:,}"

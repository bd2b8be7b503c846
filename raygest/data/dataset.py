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
    """A video that has been checked, with its annotation if it has one."""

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
        """The labels that occur in the annotation."""
        return self.annotation.gestures if self.annotation else set()

    def labels_at(self, frames: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The label of each source frame, given by number and by time."""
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
        """Passes decoded frames on, and fails at the end if an annotated video gave too few.

        Frames that fail to decode would shift every later label.
        """
        count = 0
        for frame in frames:
            count += 1
            yield frame
        if self.annotation and count < self.frames - OVERRUN["frames"]:
            raise InputError(
                f"{self.video}: only {count} of its {self.frames} frames can be decoded"
            )

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of the video's bytes and of the annotation's meaning.

        The meaning is the unit and the segments, so saving the annotation anew changes nothing.
        """
        meaning = None
        if self.annotation:
            spans = [(start, end, label) for start, end, label, _ in self.annotation.segments]
            meaning = [self.annotation.unit, spans]
        return {
            "video": self.sha256,
            "annotation": hashlib.sha256(json.dumps(meaning).encode()).hexdigest(),
        }


@dataclass
class Dataset:
    """The recordings of DATA, and what checking them found.

    Problems stop a job. Notes say what was left out or tolerated.
    """

    location: str
    recordings: list[Recording] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def annotated(self) -> list[Recording]:
        """The recordings that have an annotation."""
        return [recording for recording in self.recordings if recording.annotation]

    @property
    def users(self) -> list[str]:
        """The users of the annotated recordings, in natural order."""
        return natural_order({recording.user for recording in self.annotated if recording.user})

    @property
    def gestures(self) -> list[str]:
        """The labels that occur, in natural order."""
        return gestures_of(self.recordings)

    def require_sound(self) -> None:
        """Raises an InputError that lists the problems, if there are any."""
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            summary = f"{self.location}: {len(self.problems)} problems"
            raise InputError("\n  ".join([summary, *self.problems]))


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names by the value of the numbers in them, so that G2 comes before G10."""

    def key(name: str) -> tuple[str, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
        return padded, name

    return sorted(names, key=key)


def gestures_of(recordings: Iterable[Recording]) -> list[str]:
    """The labels that occur in any of the recordings, in natural order."""
    return natural_order({gesture for recording in recordings for gesture in recording.gestures})


def read_dataset(data: str, camera: str = "capture1", *, for_training: bool = True) -> Dataset:
    """Reads and checks DATA. For training, videos without an annotation are left out."""
    catalog = read_catalog(data, camera)
    dataset = Dataset(storage.absolute(data), problems=catalog.problems)
    entries = []
    for entry in catalog.entries:
        if for_training and not entry.annotation:
            dataset.notes.append(f"{entry.video}: has no annotation, so is left out")
        else:
            entries.append(entry)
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
    """Checks one video and its annotation. The result holds its recording or its problems."""
    found = Dataset(entry.video)
    annotation = None
    if entry.annotation:
        try:
            annotation = entry.annotation()
        except InputError as error:
            found.problems.append(str(error))
    try:
        with storage.reading(entry.video) as path:
            timeline = read_timeline(path, entry.video)
            sha256 = storage.sha256(path)
    except InputError as error:
        found.problems.append(str(error))
        return found

    frames = len(timeline.seconds)
    labelled_frames = 0
    if annotation:
        annotation = _on_video_clock(annotation, timeline)
        labels = annotation.labels_at(np.arange(frames), timeline.seconds)
        labelled_frames = int(np.sum(labels != UNLABELLED))
        _compare_lengths(annotation, video=entry.video, timeline=timeline, found=found)
        if not labelled_frames and not found.problems:
            found.problems.append(
                f"{annotation.location}: no frame of {entry.video} falls within a segment"
            )
    if not found.problems:
        recording = Recording(
            name=entry.name,
            video=entry.video,
            sha256=sha256,
            user=entry.user,
            trial=entry.trial,
            frames=frames,
            annotation=annotation,
            labelled_frames=labelled_frames,
        )
        found.recordings.append(recording)
    return found


def _on_video_clock(annotation: Annotation, timeline: Timeline) -> Annotation:
    """The annotation, turned into seconds if its tool counted frames at a rate not the video's."""
    if not annotation.fps:
        return annotation
    frames_by_tool = annotation.fps * timeline.duration_seconds
    if abs(frames_by_tool - len(timeline.seconds)) > 1:
        return annotation.in_seconds(annotation.fps)
    return annotation


def _compare_lengths(
    annotation: Annotation, video: str, timeline: Timeline, found: Dataset
) -> None:
    """Adds a problem or a note to `found` if the annotation does not fit the video's length."""
    frames = len(timeline.seconds)
    unit = annotation.unit
    length = frames if unit == "frames" else timeline.duration_seconds
    holds = f"{video} holds {round(length, 3):.10g} {unit}"
    if timeline.frames_in_header > frames:
        holds += f" ({frames} frames of the {timeline.frames_in_header} that its header claims)"

    lengths = annotation.lengths
    if lengths:
        fewest = lengths[0] - OVERRUN["frames"]
        most = lengths[-1] + OVERRUN["frames"]
        if frames < fewest or frames > most:
            found.problems.append(f"{annotation.location}: labels {lengths[0]} frames, but {holds}")
            return

    needed = annotation.end - (annotation.step - 1)
    if needed > length + 0.01:
        place = annotation.segments[-1].place
        overrun = f"{annotation.location}, {place}: runs to {annotation.end:.10g} {unit}"
        if needed > length + OVERRUN[unit]:
            found.problems.append(f"{overrun}, but {holds}")
        else:
            found.notes.append(f"{overrun}, and {holds}; taken as rounding")


def _clashes(dataset: Dataset) -> Iterator[str]:
    """A problem for each video that is there twice, and for names that differ only in case."""
    first_by_hash: dict[str, Recording] = {}
    for recording in dataset.annotated:
        twin = first_by_hash.setdefault(recording.sha256, recording)
        if twin is recording:
            continue
        problem = f"{twin.video} and {recording.video}: the same video twice"
        if twin.user != recording.user:
            problem += (
                f", under the users {twin.user!r} and {recording.user!r}, "
                "which would leak between folds"
            )
        yield problem
    user_places = [(recording.user, recording.video) for recording in dataset.annotated]
    yield from case_clashes("user", user_places)
    annotations = [recording.annotation for recording in dataset.recordings if recording.annotation]
    yield from case_clashes("label", label_places(annotations))


def label_places(annotations: Iterable[Annotation]) -> Iterator[tuple[str, str]]:
    """Each segment's label, with the file and the place where it is written."""
    for annotation in annotations:
        for segment in annotation.segments:
            yield segment.label, f"{annotation.location}, {segment.place}"


def case_clashes(kind: str, places: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A problem for each name that differs only in case from an earlier one.

    `places` pairs names with where they are written. `kind` is what a message calls a name.
    """
    groups: dict[str, dict[str, str]] = {}
    for name, place in places:
        spellings = groups.setdefault(name.casefold(), {})
        spellings.setdefault(name, place)
    for spellings in groups.values():
        first, *others = spellings
        for other in others:
            yield (
                f"{spellings[other]}: the {kind} {other!r} differs only in case "
                f"from {first!r} ({spellings[first]})"
            )


def _unfit_for_training(dataset: Dataset, entries: list[CatalogEntry]) -> Iterator[str]:
    """The problems that matter only for training."""
    for entry in entries:
        if not entry.user:
            yield f"{entry.video}: no user is given"
    if not entries and not dataset.problems:
        yield (
            f"{dataset.location}: no video has an annotation; give the CSV that lists them as DATA"
        )
    if len(dataset.gestures) > MAX_GESTURES:
        yield (
            f"{dataset.location}: {len(dataset.gestures):,} different labels, "
            f"past the limit of {MAX_GESTURES:,}"
        )

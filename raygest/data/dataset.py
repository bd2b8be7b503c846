"""Opens every video and annotation of DATA, and finds all that is wrong with them at once."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from raygest import storage
from raygest.data.annotations import UNLABELLED, Annotation
from raygest.data.catalog import CatalogEntry, read_catalog
from raygest.data.fitting import fitted, labels_on
from raygest.data.inspection import inspect, unplayed_seconds
from raygest.data.names import natural_order, spelling_clashes
from raygest.data.recording import Recording, gestures_of, rhythms_of
from raygest.errors import InputError
from raygest.text import counted, examples

MAX_GESTURES = 1000
SCRIPT_USERS = 3  # Segments that so many users have in common are a script, not one trial.
THREADS = max(8, min(32, os.cpu_count() or 1))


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

    def label_places(self) -> Iterator[tuple[str, str]]:
        """Each segment's label, with the file and the place where it is written."""
        return label_places(each.annotation for each in self.recordings if each.annotation)

    def require_sound(self) -> None:
        """Raises an InputError that lists the problems, if there are any."""
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            summary = f"{self.location}: {len(self.problems)} problems"
            raise InputError("\n  ".join([summary, *self.problems]))


def read_dataset(
    data: str,
    camera: str = "capture1",
    library: str = "pyav",
    *,
    for_training: bool = True,
    before_playing: Callable[[float], None] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Dataset:
    """Reads and checks DATA. For training, videos without an annotation are left out.

    Each video is played with the `library`, which takes a while. `before_playing` is first told
    how many seconds the headers promise, and may raise.
    """
    catalog = read_catalog(data, camera)
    dataset = Dataset(storage.absolute(data), problems=catalog.problems, notes=catalog.notes)
    entries = []
    for entry in catalog.entries:
        if for_training and not entry.annotation:
            dataset.notes.append(f"{entry.video}: has no annotation, so is left out")
        else:
            entries.append(entry)
    pool = ThreadPoolExecutor(THREADS)
    try:
        if before_playing:
            videos = [entry.video for entry in entries]
            before_playing(sum(pool.map(partial(unplayed_seconds, library=library), videos)))
        for done, outcome in enumerate(pool.map(partial(_check, library), entries), 1):
            progress(done, len(entries))
            if isinstance(outcome, Recording):
                dataset.recordings.append(outcome)
            else:
                dataset.problems += outcome
    finally:
        pool.shutdown(cancel_futures=True)
    dataset.recordings = _with_scripts_marked(dataset.recordings)
    dataset.notes += _video_notes(dataset.recordings)
    dataset.notes += _annotation_notes(dataset.recordings)
    dataset.problems += _leaks(dataset.annotated)
    users = [(recording.user, recording.video) for recording in dataset.annotated]
    dataset.problems += spelling_clashes("user", users)
    dataset.problems += spelling_clashes("label", dataset.label_places())
    if for_training:
        dataset.problems += _unfit_for_training(dataset, entries)
    dataset.problems = list(dict.fromkeys(dataset.problems))  # A shared file's, once.
    return dataset


def label_places(annotations: Iterable[Annotation]) -> Iterator[tuple[str, str]]:
    """Each segment's label, with the file and the place where it is written."""
    for annotation in annotations:
        for segment in annotation.segments:
            yield segment.label, f"{annotation.location}, {segment.place}"


def _check(library: str, entry: CatalogEntry) -> Recording | list[str]:
    """One video with its annotation, or their problems."""
    problems = []
    inspection = None
    try:
        inspection = inspect(entry.video, library)
    except InputError as error:
        problems.append(str(error))
    annotation = None
    try:
        if entry.annotation:
            # Without the video, any rate will do to find the annotation's own faults.
            annotation = entry.annotation(entry.fps or (inspection.fps if inspection else 1000))
        if annotation and inspection:
            annotation = fitted(annotation, entry.video, inspection, entry.fps)
    except InputError as error:
        problems.append(str(error))
    if problems or inspection is None:
        return problems
    labels = labels_on(annotation, inspection) if annotation else np.array([UNLABELLED])
    return Recording(
        name=entry.name,
        video=entry.video,
        user=entry.user,
        trial=entry.trial,
        annotation=annotation,
        labelled_frames=int(np.sum(labels != UNLABELLED)),
        frames=inspection.frames,
        duration_seconds=inspection.end_seconds - float(inspection.seconds[0]),
        aspect=inspection.aspect,
        quirks=inspection.quirks,
        sha256=inspection.sha256,
        pictures_sha256=inspection.pictures_sha256,
        rhythms=rhythms_of(annotation, labels),
    )


def _with_scripts_marked(recordings: list[Recording]) -> list[Recording]:
    """The recordings, marked where users seem to follow a timed script."""
    users: dict[str, set[str]] = {}
    for recording in recordings:
        for rhythm in recording.rhythms:
            users.setdefault(rhythm, set()).add(recording.user)
    scripts = {rhythm for rhythm, its_users in users.items() if len(its_users) >= SCRIPT_USERS}
    return [replace(each, is_scripted=bool(each.rhythms & scripts)) for each in recordings]


def _video_notes(recordings: list[Recording]) -> Iterator[str]:
    """Of videos with the same labels, and of those whose clock was mended."""
    alike: dict[tuple[str, str], list[str]] = {}
    for each in recordings:
        if each.annotation and not each.is_scripted:
            labels = (each.annotation.location, each.hashes()["annotation"])
            alike.setdefault(labels, []).append(each.name)
    for (location, _), names in alike.items():
        if len(names) > 1:
            yield f"{location}: gives the same labels to {examples(names)}"
    scripted = [each.name for each in recordings if each.is_scripted]
    if scripted:
        yield (
            f"{examples(scripted)}: have the same segments under several users, so are taken to "
            "follow a timed script; make sure that they do not show one trial"
        )
    for each in recordings:
        if "closed_jumps" in each.quirks:
            yield f"{each.video}: its clock jumps forwards, and the jump is closed as FFmpeg does"


def _annotation_notes(recordings: list[Recording]) -> Iterator[str]:
    """Each note once, however many files it is true of."""
    files: dict[str, dict[str, None]] = {}
    for annotation in (each.annotation for each in recordings if each.annotation):
        for note in annotation.notes:
            files.setdefault(note, {})[annotation.location] = None
    for note, (first, *others) in files.items():
        more = f" and {counted(len(others), 'other file')}" if others else ""
        yield f"{first}{more}: {note}"


def _leaks(recordings: list[Recording]) -> Iterator[str]:
    """A problem for each video that is there twice, and for a trial under two users."""
    first_by_hash: dict[str, Recording] = {}
    for recording in recordings:
        twins = [first_by_hash.setdefault(each, recording) for each in recording.trial_hashes]
        original = first_by_hash[recording.pictures_sha256]
        strangers = [twin for twin in twins if twin.user != recording.user]
        if original is not recording:
            twin, what = original, "the same video twice"
        elif strangers:
            twin = min(strangers, key=lambda stranger: stranger.name)
            what = "one trial twice, as their segments are the same"
        else:
            continue
        problem = f"{twin.video} and {recording.video}: {what}"
        if twin.user != recording.user:
            problem += (
                f", under the users {twin.user!r} and {recording.user!r}, "
                "which would leak between folds"
            )
        yield problem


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

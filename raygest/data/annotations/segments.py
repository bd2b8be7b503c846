"""What every annotation format is read into."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from raygest.errors import InputError

UNLABELLED = ""
MAX_FRAMES = 20_000_000
MAX_LABEL_LENGTH = 200
ROUNDING_SECONDS = 0.001  # A boundary written to the millisecond still falls on its frame.
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")

Unit = Literal["frames", "seconds"]


class AnnotatedSegment(NamedTuple):
    """A label from `start` up to, but without, `end`.

    Frames count from 0. `place` is where the file says so, such as `line 3`.
    """

    start: float
    end: float
    label: str
    place: str


@dataclass(frozen=True)
class Annotation:
    """One video's segments, in order and none overlapping. What lies between is unlabelled."""

    location: str
    unit: Unit
    segments: tuple[AnnotatedSegment, ...]
    lengths: range | None = None
    """How many frames the video can have, if the file lists them all."""
    step: int = 1
    """Frames from one line to the next, by which the last line may overshoot the video."""
    fps: float | None = None
    """The rate at which the tool counted frames, if that may differ from the video's."""
    needs_fps: bool = False
    """Whether the tool counts frames by the clock, so that they mean nothing without its rate."""
    runs_to_end: bool = False
    """Whether the last segment lasts until the video ends. Its own end is then only a stand-in."""
    notes: tuple[str, ...] = ()
    """What was left out of the file or tolerated in it."""
    is_uncorrected: bool = False
    """Whether the file shows that these are a model's predictions, which nobody has changed."""

    @property
    def gestures(self) -> set[str]:
        """The labels that occur."""
        return {segment.label for segment in self.segments}

    @property
    def end(self) -> float:
        """Where the last segment ends, in the annotation's unit."""
        return self.segments[-1].end

    def in_seconds(self, fps: float) -> "Annotation":
        """The same segments, converted from frames at `fps` to seconds."""
        timed = (
            segment._replace(start=segment.start / fps, end=segment.end / fps)
            for segment in self.segments
        )
        return Annotation(
            self.location,
            "seconds",
            tuple(timed),
            notes=self.notes,
            is_uncorrected=self.is_uncorrected,
        )

    def ending_at(self, length: float) -> "Annotation":
        """The annotation of a video of this length, in the annotation's unit."""
        if not self.runs_to_end:
            return self
        last = self.segments[-1]._replace(end=max(length, self.end))
        return replace(self, segments=(*self.segments[:-1], last), runs_to_end=False)

    def labels_at(self, frames: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The label of each source frame, given by number and by time."""
        starts, ends, labels, _ = zip(*self.segments, strict=True)
        positions = frames if self.unit == "frames" else seconds + ROUNDING_SECONDS
        index = np.searchsorted(starts, positions, "right") - 1
        is_past_end = positions >= np.array(ends)[index]
        index[is_past_end] = -1  # As before the first segment, this picks UNLABELLED.
        return np.array([*labels, UNLABELLED], dtype=object)[index]


def chosen_tier[T](tiers: Mapping[str, list[T]], wanted: str, location: str) -> list[T]:
    """The wanted tier, or the only one that is not empty."""
    filled = {name: items for name, items in tiers.items() if items}
    if wanted in filled:
        return filled[wanted]
    if not wanted and len(filled) < 2:
        return next(iter(filled.values()), [])
    cause = f"has no tier {wanted!r}" if wanted else "has several tiers"
    choices = ", ".join(map(repr, sorted(filled)))
    raise InputError(
        f"{location}: {cause}; name one of {choices} in the manifest's `tier` column "
        "or with `score --tier`"
    )


def joined(pieces: Iterable[AnnotatedSegment]) -> list[AnnotatedSegment]:
    """The pieces that have a label, with neighbours merged where they touch and agree."""
    segments: list[AnnotatedSegment] = []
    for piece in pieces:
        if segments and segments[-1].end == piece.start and segments[-1].label == piece.label:
            segments[-1] = segments[-1]._replace(end=piece.end)
        elif piece.label:
            segments.append(piece)
    return segments


def annotation(location: str, unit: Unit, segments: Iterable[AnnotatedSegment]) -> Annotation:
    """Sorts segments into an Annotation, and refuses those that are impossible or ambiguous."""
    ordered = sorted(segments)
    if not ordered:
        raise InputError(f"{location}: no labelled segments")
    for segment in ordered:
        if segment.start < 0:
            raise InputError(f"{location}, {segment.place}: the segment starts before the video")
        if not segment.start < segment.end:
            raise InputError(
                f"{location}, {segment.place}: the segment does not end after it starts"
            )
        if segment.end > MAX_FRAMES:
            raise InputError(
                f"{location}, {segment.place}: past the limit of {MAX_FRAMES:,} {unit}"
            )
        if SPREADSHEET_ERROR.fullmatch(segment.label):
            raise InputError(f"{location}, {segment.place}: the label is the error {segment.label}")
        if not segment.label or len(segment.label) > MAX_LABEL_LENGTH:
            raise InputError(
                f"{location}, {segment.place}: a label must have 1 to {MAX_LABEL_LENGTH} characters"
            )
    for before, after in itertools.pairwise(ordered):
        if after.start < before.end - 1e-6:
            raise InputError(
                f"{location}, {after.place}: "
                f"{after.label!r} overlaps {before.label!r} ({before.place})"
            )
    return Annotation(location, unit, tuple(ordered))

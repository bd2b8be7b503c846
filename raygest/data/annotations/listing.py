"""Lists that give a label to moments: every frame, every nth, or the start of each segment."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from raygest.data.annotations.segments import AnnotatedSegment, Annotation, Unit, annotation, joined
from raygest.errors import InputError

MOST_EVEN_STARTS = 20  # More evenly spaced rows are samples, even if no label repeats.
CHOLEC80 = (
    "Preparation", "CalotTriangleDissection", "ClippingCutting", "GallbladderDissection",
    "GallbladderPackaging", "CleaningCoagulation", "GallbladderRetraction",
)  # fmt: skip


class Moment(NamedTuple):
    """A row of a list. An empty label stands for none."""

    position: float
    label: str
    place: str


def from_moments(
    moments: Iterable[Moment], unit: Unit, location: str, *, are_starts: bool = False
) -> Annotation:
    """The annotation that a list makes. Unless they are known to be starts, its rows tell.

    A sample holds until the next is due. A start holds until the next one, or the video's end.
    """
    rows = sorted(moments)
    if not rows:
        raise InputError(f"{location}: no labelled segments")
    if location.endswith("-phase.txt"):
        phases = {str(number): name for number, name in enumerate(CHOLEC80)}
        rows = [row._replace(label=phases.get(row.label, row.label)) for row in rows]
    for before, after in itertools.pairwise(rows):
        if before.position == after.position:
            raise InputError(f"{location}, {after.place}: the same moment as {before.place}")
    step = None if are_starts else _sampling_step(rows, unit)
    if step is None:
        return _from_starts(rows, unit, location)
    if unit == "seconds":
        return _from_timed_samples(rows, step, location)
    return _from_sampled_frames(rows, int(step), location)


def _sampling_step(rows: Sequence[Moment], unit: Unit) -> float | None:
    """The usual distance between rows, if they are samples and not starts."""
    pairs = list(itertools.pairwise(rows))
    gaps = [after.position - before.position for before, after in pairs]
    if not gaps or (unit == "seconds" and len(rows) <= MOST_EVEN_STARTS):
        return None
    step = min(gaps)
    leeway = 0 if unit == "frames" else step / 2  # Times are rounded.
    regular = sum(gap - step <= leeway for gap in gaps)
    repeats = sum(before.label == after.label for before, after in pairs)
    if regular == len(gaps) and (repeats or len(rows) > MOST_EVEN_STARTS):
        return step
    is_every_frame = unit == "frames" and step == 1
    if 2 * regular > len(gaps) and (is_every_frame or 2 * repeats > len(gaps)):
        return step
    return None


def _from_starts(rows: Sequence[Moment], unit: Unit, location: str) -> Annotation:
    shortest = 1 if unit == "frames" else 0.001
    ends = [row.position for row in rows[1:]] + [rows[-1].position + shortest]
    segments = [
        AnnotatedSegment(row.position, end, row.label, row.place)
        for row, end in zip(rows, ends, strict=True)
        if row.label
    ]
    return replace(annotation(location, unit, segments), runs_to_end=bool(rows[-1].label))


def _from_timed_samples(rows: Sequence[Moment], step: float, location: str) -> Annotation:
    pieces = []
    for row, after in itertools.zip_longest(rows, rows[1:]):
        is_followed = after is not None and after.position - row.position <= 1.5 * step
        end = after.position if is_followed else row.position + step
        pieces.append(AnnotatedSegment(row.position, end, row.label, row.place))
    return annotation(location, "seconds", joined(pieces))


def _from_sampled_frames(rows: Sequence[Moment], step: int, location: str) -> Annotation:
    first = 1 if rows[0].position == 1 else 0  # The number that the list gives the first frame.
    pieces = (
        AnnotatedSegment(frame - first, frame - first + step, label, place)
        for frame, label, place in rows
    )
    found = annotation(location, "frames", joined(pieces))
    last_frame = int(rows[-1].position) - first
    lists_whole_video = last_frame == step * (len(rows) - 1)
    lengths = range(last_frame + 1, last_frame + step + 1) if lists_whole_video else None
    return replace(found, step=step, lengths=lengths)

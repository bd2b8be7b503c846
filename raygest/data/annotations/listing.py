"""Lists that give a label to moments: every frame, every nth, or the start of each segment."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from raygest.data.annotations.segments import AnnotatedSegment, Annotation, Unit, annotation, joined
from raygest.errors import InputError

MOST_EVEN_STARTS = 20  # More evenly spaced rows are samples, even if no label repeats.
EMPTY_LABELS = "rows with an empty label are taken as unlabelled"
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
        found = _from_starts(rows, unit, location)
    else:
        found = _from_samples(rows, step, unit, location)
    if all(row.label for row in rows):
        return found
    return replace(found, notes=(EMPTY_LABELS,))


def _sampling_step(rows: Sequence[Moment], unit: Unit) -> float | None:
    """The usual distance between rows, if they are samples and not starts."""
    pairs = list(itertools.pairwise(rows))
    gaps = [after.position - before.position for before, after in pairs]
    if not gaps:
        return None
    middle = statistics.median_low(gaps)
    step = max(gap for gap in gaps if gap <= min(1.5 * middle, middle + 1))  # Rounded up.
    repeats = sum(before.label == after.label for before, after in pairs)
    mostly_repeats = len(gaps) > 2 and 2 * repeats > len(gaps)
    is_even = max(gaps) - min(gaps) < 0.002
    is_many = len(rows) > MOST_EVEN_STARTS
    if unit == "seconds":
        return step if mostly_repeats or (is_even and is_many) else None
    is_every_frame = 2 * gaps.count(1) > len(gaps)
    return step if mostly_repeats or is_every_frame or (is_even and (repeats or is_many)) else None


def _from_starts(rows: Sequence[Moment], unit: Unit, location: str) -> Annotation:
    shortest = 1 if unit == "frames" else 0.001
    ends = [row.position for row in rows[1:]] + [rows[-1].position + shortest]
    segments = [
        AnnotatedSegment(row.position, end, row.label, row.place)
        for row, end in zip(rows, ends, strict=True)
        if row.label
    ]
    found = annotation(location, unit, segments)
    return replace(found, runs_to_end=bool(rows[-1].label))


def _from_samples(rows: Sequence[Moment], step: float, unit: Unit, location: str) -> Annotation:
    """Rounding makes steps uneven, so a row reaches any next one that is about due."""
    first = 1 if unit == "frames" and rows[0].position == 1 else 0  # The first frame's number.
    pieces = []
    for row, after in itertools.zip_longest(rows, rows[1:]):
        is_followed = after is not None and after.position - row.position <= 1.5 * step
        end = after.position if is_followed else row.position + step
        pieces.append(AnnotatedSegment(row.position - first, end - first, row.label, row.place))
    found = annotation(location, unit, joined(pieces))
    if unit == "seconds":
        return found
    has_gaps = any(before.end < after.start for before, after in itertools.pairwise(pieces))
    last = pieces[-1]
    lists_whole_video = pieces[0].start == 0 and not has_gaps
    lengths = range(int(last.start) + 1, int(last.end) + 1) if lists_whole_video else None
    return replace(found, step=int(step), lengths=lengths)

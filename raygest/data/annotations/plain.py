"""Plain text: JIGSAWS transcriptions, Cholec80's phases, and MS-TCN's label for each frame."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from raygest import storage
from raygest.data.annotations import spreadsheet
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation
from raygest.data.annotations.times import Numbers
from raygest.data.tables import find_table, heading, tidy
from raygest.errors import InputError

TRANSCRIPTION_LINE = re.compile(r"(-?\d{1,15})\s+(-?\d{1,15})\s+(\S.*)")
NUMBERED_LINE = re.compile(r"(\d{1,15})[\s,;]+([^\s,;][^\t]*)")
HEADERLESS_SEGMENT = re.compile(r"\d[\d.:]*[\s,;]+\d[\d.:,]*[\s,;]+[^\d\s].*")
RECOGNITION = "### Frame level recognition: ###"
CHOLEC80 = (
    "Preparation", "CalotTriangleDissection", "ClippingCutting", "GallbladderDissection",
    "GallbladderPackaging", "CleaningCoagulation", "GallbladderRetraction",
)  # fmt: skip


def read_plain(text: str, location: str) -> Annotation:
    first = [line for _, line in itertools.islice(_lines(text), 20)]
    if any(map(TRANSCRIPTION_LINE.fullmatch, first)):
        return _transcription(text, location)
    if any(map(HEADERLESS_SEGMENT.fullmatch, first)):
        raise InputError(
            f"{location}: segments without a header; add start_seconds,end_seconds,label or the like"
        )
    numbers = [match[1] for match in map(NUMBERED_LINE.fullmatch, first) if match]
    if numbers and len(set(numbers)) == len(
        numbers
    ):  # Labels that merely begin with a number repeat it.
        rows = _fields(text, location, NUMBERED_LINE, "frame label")
        return _numbered_frames(
            ((int(frame), label, place) for place, (frame, label) in rows), location
        )
    head, _, rest = text.strip().partition("\n")
    return _frame_labels(
        rest.split() if head.strip() == RECOGNITION else text.splitlines(), location
    )


def _transcription(text: str, location: str) -> Annotation:
    """Lines of `first last label`. Frames count from 1, and both ends are included."""
    segments = [
        # Some tools start the first segment at 0, which can only mean the first frame.
        AnnotatedSegment(int(first) - 1 if int(first) else 0, int(last), tidy(label), place)
        for place, (first, last, label) in _fields(
            text, location, TRANSCRIPTION_LINE, "first last label"
        )
    ]
    return annotation(location, "frames", segments)


def read_frame_table(text: str, location: str) -> Annotation | None:
    """Cholec80's official form: the columns `Frame` and `Phase`."""
    table = find_table(text, location, {"frame": ["frame"], "label": spreadsheet.COLUMNS["label"]})
    if table is None:
        return None
    numbers = Numbers(table, ["frame"])
    return _numbered_frames(
        ((numbers.frame(r, "frame"), r["label"], r.place) for r in table.rows if r["label"]),
        location,
    )


def _numbered_frames(listed: Iterable[tuple[int, str, str]], location: str) -> Annotation:
    """Every frame or every nth, counted from 0, with its label and place. A line holds until the next is due."""
    rows = sorted(listed)
    gaps = [after[0] - before[0] for before, after in itertools.pairwise(rows)]
    step = min(gaps, default=1) or 1
    if 2 * gaps.count(step) < len(gaps):
        raise InputError(
            f"{location}: the frames are not evenly spaced; give segments a start_frame and an end_frame"
        )
    phases = {
        str(number): name for number, name in enumerate(CHOLEC80) if location.endswith("-phase.txt")
    }
    pieces = (
        AnnotatedSegment(frame, frame + step, phases.get(label, label), place)
        for frame, label, place in rows
    )
    found = annotation(location, "frames", _joined(pieces))
    is_whole = found.end == step * len(rows)
    return replace(
        found,
        step=step,
        lengths=range(rows[-1][0] + 1, rows[-1][0] + step + 1) if is_whole else None,
    )


def _frame_labels(lines: list[str], location: str) -> Annotation:
    """An empty line is an unlabelled frame. Numbers are looked up in a `mapping.txt` here or one folder up."""
    if lines and heading(lines[0]) in spreadsheet.COLUMNS["label"] and lines[1:2] != lines[:1]:
        lines = lines[1:]
    pieces, frame = [], 0
    for line, run in itertools.groupby(lines):
        count = sum(1 for _ in run)
        if "\t" in line.strip():
            raise InputError(
                f"{location}, line {frame + 1}: several columns, but no header that names them"
            )
        pieces.append(AnnotatedSegment(frame, frame + count, tidy(line), f"line {frame + 1}"))
        frame += count
    segments = _joined(piece for piece in pieces if piece.label)
    mappings = (storage.join(location, up, "mapping.txt") for up in ("..", "../.."))
    if all(s.label.isdecimal() for s in segments) and (
        mapping := next(filter(storage.is_file, mappings), None)
    ):
        names = {
            n: name
            for _, (n, name) in _fields(
                storage.read_text(mapping), mapping, NUMBERED_LINE, "number name"
            )
        }
        if unknown := [segment for segment in segments if segment.label not in names]:
            raise InputError(
                f"{location}, {unknown[0].place}: {mapping} has no label {unknown[0].label}"
            )
        segments = [segment._replace(label=tidy(names[segment.label])) for segment in segments]
    found = annotation(location, "frames", segments)
    return replace(
        found, lengths=range(int(found.end), frame + 1)
    )  # Empty lines at the end may or may not be frames.


def _joined(pieces: Iterable[AnnotatedSegment]) -> list[AnnotatedSegment]:
    segments: list[AnnotatedSegment] = []
    for piece in pieces:
        if segments and (segments[-1].end, segments[-1].label) == (piece.start, tidy(piece.label)):
            segments[-1] = segments[-1]._replace(end=piece.end)
        else:
            segments.append(piece._replace(label=tidy(piece.label)))
    return segments


def _fields(
    text: str, location: str, pattern: re.Pattern[str], expected: str
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The first line may be a header."""
    for index, (number, line) in enumerate(_lines(text)):
        if match := pattern.fullmatch(line):
            yield f"line {number}", match.groups()
        elif index > 0 or re.search(r"\d", line):
            raise InputError(
                f"{location}, line {number}: expected '{expected}', found {line[:60]!r}"
            )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    stripped = (
        (number, line.strip().strip("\x1a\ufeff"))
        for number, line in enumerate(text.splitlines(), 1)
    )
    return ((number, line) for number, line in stripped if line and not line.startswith("#"))

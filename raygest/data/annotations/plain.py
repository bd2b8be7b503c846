"""Plain text: JIGSAWS transcriptions, Cholec80's phases, and MS-TCN's label for each frame."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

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


class _ListedFrame(NamedTuple):
    frame: int
    label: str
    place: str


def read_plain(text: str, location: str) -> Annotation:
    """Reads a plain text file, whose format is told from its first lines."""
    opening = [line for _, line in itertools.islice(_lines(text), 20)]
    if any(map(TRANSCRIPTION_LINE.fullmatch, opening)):
        return _transcription(text, location)
    if any(map(HEADERLESS_SEGMENT.fullmatch, opening)):
        raise InputError(
            f"{location}: segments without a header; "
            "add start_seconds,end_seconds,label or the like"
        )
    numbers = [match[1] for match in map(NUMBERED_LINE.fullmatch, opening) if match]
    # Frame numbers all differ. Labels that merely begin with a number repeat it.
    if numbers and len(set(numbers)) == len(numbers):
        rows = _fields(text, location, pattern=NUMBERED_LINE, expected="frame label")
        listed = (_ListedFrame(int(frame), label, place) for place, (frame, label) in rows)
        return _numbered_frames(listed, location)
    first_line, _, rest = text.strip().partition("\n")
    if first_line.strip() == RECOGNITION:
        return _frame_labels(rest.split(), location)
    return _frame_labels(text.splitlines(), location)


def _transcription(text: str, location: str) -> Annotation:
    """Lines of `first last label`. Frames count from 1, and both ends are included."""
    rows = _fields(text, location, pattern=TRANSCRIPTION_LINE, expected="first last label")
    segments = []
    for place, (first, last, label) in rows:
        # Some tools start the first segment at 0, which can only mean the first frame.
        start = 0 if int(first) == 0 else int(first) - 1
        segment = AnnotatedSegment(start=start, end=int(last), label=tidy(label), place=place)
        segments.append(segment)
    return annotation(location, "frames", segments)


def read_frame_table(text: str, location: str) -> Annotation | None:
    """Reads Cholec80's official form, with the columns `Frame` and `Phase`, or gives None."""
    table = find_table(text, location, {"frame": ["frame"], "label": spreadsheet.COLUMNS["label"]})
    if table is None:
        return None
    numbers = Numbers(table, ["frame"])
    listed = (
        _ListedFrame(numbers.frame(row, "frame"), row["label"], row.place)
        for row in table.rows
        if row["label"]
    )
    return _numbered_frames(listed, location)


def _numbered_frames(listed: Iterable[_ListedFrame], location: str) -> Annotation:
    """Reads a listing of every frame or every nth, counted from 0.

    A line's label holds until the next line is due.
    """
    rows = sorted(listed)
    gaps = [after.frame - before.frame for before, after in itertools.pairwise(rows)]
    step = min(gaps, default=1) or 1
    if 2 * gaps.count(step) < len(gaps):
        raise InputError(
            f"{location}: the frames are not evenly spaced; "
            "give segments a start_frame and an end_frame"
        )
    phases = {}
    if location.endswith("-phase.txt"):
        phases = {str(number): name for number, name in enumerate(CHOLEC80)}
    pieces = (
        AnnotatedSegment(start=frame, end=frame + step, label=phases.get(label, label), place=place)
        for frame, label, place in rows
    )
    found = annotation(location, "frames", _joined(pieces))
    lengths = None
    lists_whole_video = found.end == step * len(rows)
    if lists_whole_video:
        last_frame = rows[-1].frame
        lengths = range(last_frame + 1, last_frame + step + 1)
    return replace(found, step=step, lengths=lengths)


def _frame_labels(lines: list[str], location: str) -> Annotation:
    """Reads a label for each frame, one to a line. An empty line is an unlabelled frame."""
    if _starts_with_header(lines):
        lines = lines[1:]
    pieces = []
    frame = 0
    for line, run in itertools.groupby(lines):
        count = sum(1 for _ in run)
        place = f"line {frame + 1}"
        if "\t" in line.strip():
            raise InputError(f"{location}, {place}: several columns, but no header that names them")
        piece = AnnotatedSegment(start=frame, end=frame + count, label=tidy(line), place=place)
        pieces.append(piece)
        frame += count
    segments = _joined(piece for piece in pieces if piece.label)
    if all(segment.label.isdecimal() for segment in segments):
        segments = _with_mapped_names(segments, location)
    found = annotation(location, "frames", segments)
    # Empty lines at the end may or may not be frames.
    return replace(found, lengths=range(int(found.end), frame + 1))


def _starts_with_header(lines: list[str]) -> bool:
    """Whether the first line names the column. If the second repeats it, it is a label."""
    if not lines:
        return False
    is_repeated = len(lines) > 1 and lines[1] == lines[0]
    return heading(lines[0]) in spreadsheet.COLUMNS["label"] and not is_repeated


def _with_mapped_names(segments: list[AnnotatedSegment], location: str) -> list[AnnotatedSegment]:
    """Looks numeric labels up in a `mapping.txt` here or one folder up, if there is one."""
    candidates = (storage.join(location, up, "mapping.txt") for up in ("..", "../.."))
    mapping = next(filter(storage.is_file, candidates), None)
    if mapping is None:
        return segments
    text = storage.read_text(mapping)
    rows = _fields(text, mapping, pattern=NUMBERED_LINE, expected="number name")
    names = {number: name for _, (number, name) in rows}
    for segment in segments:
        if segment.label not in names:
            raise InputError(f"{location}, {segment.place}: {mapping} has no label {segment.label}")
    return [segment._replace(label=tidy(names[segment.label])) for segment in segments]


def _joined(pieces: Iterable[AnnotatedSegment]) -> list[AnnotatedSegment]:
    """Merges neighbours that touch and have the same label."""
    segments: list[AnnotatedSegment] = []
    for piece in pieces:
        label = tidy(piece.label)
        if segments and segments[-1].end == piece.start and segments[-1].label == label:
            segments[-1] = segments[-1]._replace(end=piece.end)
        else:
            segments.append(piece._replace(label=label))
    return segments


def _fields(
    text: str, location: str, pattern: re.Pattern[str], expected: str
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each line's place and the pattern's groups. A first line without digits may be a header."""
    for index, (number, line) in enumerate(_lines(text)):
        match = pattern.fullmatch(line)
        if match:
            yield f"line {number}", match.groups()
        elif index > 0 or re.search(r"\d", line):
            raise InputError(
                f"{location}, line {number}: expected '{expected}', found {line[:60]!r}"
            )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are neither empty nor comments, with their numbers."""
    for number, written in enumerate(text.splitlines(), 1):
        line = written.strip().strip("\x1a\ufeff")
        if line and not line.startswith("#"):
            yield number, line

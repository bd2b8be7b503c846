"""Text without a header: JIGSAWS transcriptions, and one label for each frame."""

import itertools
import re

from raygest.data.annotations.segments import Annotation, Segment, annotation
from raygest.data.tables import tidy
from raygest.errors import InputError

TRANSCRIPTION_LINE = re.compile(r"(-?\d+) (-?\d+) (.+)")


def read_transcription(text: str, location: str) -> Annotation | None:
    """Lines of `first last label`. Frames count from 1, and both ends are included."""
    lines = [(n, tidy(line)) for n, line in enumerate(text.splitlines(), 1) if tidy(line)]
    if not any(TRANSCRIPTION_LINE.fullmatch(line) for _, line in lines[:20]):
        return None
    segments = []
    for number, line in lines:
        if match := TRANSCRIPTION_LINE.fullmatch(line):
            # JIGSAWS counts from 1, but tools that count from 0 write it too: frame 0 can only be the first.
            start = int(match[1]) - 1 if int(match[1]) else 0
            segments.append(Segment(start, int(match[2]), match[3], f"line {number}"))
        elif not line.startswith("#"):
            raise InputError(f"{location}, line {number}: expected 'first last label', found {line[:60]!r}")
    return annotation(location, "frames", segments)


def read_frame_labels(text: str, location: str) -> Annotation:
    """A line for each frame. An empty line is an unlabelled frame."""
    segments, frame = [], 0
    for line, run in itertools.groupby(text.rstrip().splitlines()):
        count, label = sum(1 for _ in run), tidy(line)
        if segments and segments[-1].label == label and segments[-1].end == frame:
            segments[-1] = segments[-1]._replace(end=frame + count)
        elif label:
            segments.append(Segment(frame, frame + count, label, f"line {frame + 1}"))
        frame += count
    return annotation(location, "frames", segments, length=frame)

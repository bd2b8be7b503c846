"""Text without a header: JIGSAWS, SAR-RARP50, Cholec80's short form, and MS-TCN's two."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from raygest import storage
from raygest.data.annotations import spreadsheet
from raygest.data.annotations.document import MAX_BYTES, OPENING_LINES, Document, Reader
from raygest.data.annotations.listing import Moment, from_moments
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, joined
from raygest.data.tables import heading, tidy
from raygest.errors import InputError

# A label is one number, or text that does not begin with a column of numbers.
LABEL = r"(\d{1,15}(?:\.\d{1,3})?|(?![-+]?[\d.:]+(?:[\t,;]|$| +[\d.:]+(?: |$)))[^\s,;][^\t]*)"
TRANSCRIPTION_LINE = re.compile(rf"(-?\d{{1,15}})\s+(-?\d{{1,15}})\s+{LABEL}")
RANGE_LINE = re.compile(r"(\d{1,15})[\s,;]+(\d{1,15})[\s,;]+(\d{1,15})")
NUMBERED_LINE = re.compile(rf"(\d{{1,15}})[\s,;]+{LABEL}")
HEADERLESS_SEGMENT = re.compile(r"\d[\d.:]*[\s,;]+\d[\d.:,]*[\s,;]+\S.*")
# Markup, a tab, a time, or a number beside other columns.
NO_LABEL = re.compile(
    r"^[<{].*[=/?:]|\t|^\d+:\d|^[-+]?[\d.]+(?: ?[,;]| +\S*\d$)|[,;] ?[-+]?[\d.]+$"
)
WORD = re.compile(r"[\w-]+")
RESULT_TITLE = "### Frame level recognition: ###"


def is_result(document: Document) -> bool:
    """Whether it begins with the title of MS-TCN's result files."""
    return document.text.lstrip().startswith(RESULT_TITLE)


def result_reader(document: Document) -> Reader:
    """Reads a label for each frame, all on one line."""
    labels = document.text.lstrip().removeprefix(RESULT_TITLE).split()
    return _always(_frame_labels(labels, document.location))


def is_transcription(document: Document) -> bool:
    """Whether its first line is `first last label`."""
    return _begins_with(TRANSCRIPTION_LINE, document) and not _has_two_columns(document)


def transcription_reader(document: Document) -> Reader:
    """Reads JIGSAWS's segments. Frames count from 1, and both ends are included."""
    segments = []
    for place, (first, last, label) in _fields(document, TRANSCRIPTION_LINE, "first last label"):
        # Some tools start the first segment at 0, which can only mean the first frame.
        start = 0 if int(first) == 0 else int(first) - 1
        segments.append(AnnotatedSegment(start, int(last), tidy(label), place))
    return _always(annotation(document.location, "frames", segments))


def is_frame_ranges(document: Document) -> bool:
    """Whether its lines are `first,last,number`, mostly each from the frame after the last."""
    matches = [RANGE_LINE.fullmatch(line) for _, line in document.opening]
    ranges = [(int(match[1]), int(match[2])) for match in matches if match]
    if not ranges or len(ranges) < len(matches):
        return False
    if document.location.endswith("action_continuous.txt"):
        return True
    touching = sum(after[0] == before[1] + 1 for before, after in itertools.pairwise(ranges))
    # JIGSAWS's lines look alike, but count from 1 and have no commas.
    _, first_line = document.opening[0]
    may_count_from_1 = ranges[0][0] == 1 or (ranges[0][0] > 0 and first_line.split()[0].isdigit())
    return 2 * touching >= len(ranges) and not may_count_from_1


def frame_ranges_reader(document: Document) -> Reader:
    """Reads SAR-RARP50's segments. Frames count from 0, and both ends are included."""
    segments = [
        AnnotatedSegment(int(first), int(last) + 1, label, place)
        for place, (first, last, label) in _fields(document, RANGE_LINE, "first,last,label")
    ]
    return _always(annotation(document.location, "frames", segments))


def is_numbered(document: Document) -> bool:
    """Whether its lines are `frame label`. Labels that merely begin with a number repeat it."""
    if not _begins_with(NUMBERED_LINE, document):
        return False
    matches = [NUMBERED_LINE.fullmatch(line) for _, line in document.opening]
    numbers = [match[1] for match in matches if match]
    is_segment = HEADERLESS_SEGMENT.fullmatch(document.opening[0][1])
    return len(set(numbers)) == len(numbers) and (_has_two_columns(document) or not is_segment)


def numbered_reader(document: Document) -> Reader:
    """Reads every frame, every nth, or the first of each segment."""
    moments = (
        Moment(int(frame), tidy(label), place)
        for place, (frame, label) in _fields(document, NUMBERED_LINE, "frame label")
    )
    return _always(from_moments(moments, "frames", document.location))


def is_frame_labels(document: Document) -> bool:
    """Whether each line is a bare label, and labels recur, as those of frames do."""
    counts = Counter(line for _, line in document.lines())
    if not counts or any(map(NO_LABEL.search, counts)):
        return False
    _, first_line = document.opening[0]
    headings = [heading(cell) for cell in re.split("[,;]", first_line)]
    if len(headings) > 1 and set(headings) & set(spreadsheet.COLUMNS["label"]):
        return False  # A table, with no column for the frames.
    labels = set(map(tidy, counts))
    are_a_few_words = counts.total() <= OPENING_LINES and all(map(WORD.fullmatch, labels))
    return 2 * len(labels) <= counts.total() or are_a_few_words


def frame_labels_reader(document: Document) -> Reader:
    """Reads a label for each frame, one to a line. An empty line is an unlabelled frame."""
    lines = document.text.splitlines()
    skipped = 0
    while _is_title(lines[skipped : skipped + 2]):
        skipped += 1
    return _always(_frame_labels(lines[skipped:], document.location, skipped))


def _is_title(two_lines: list[str]) -> bool:
    """Whether a line is a comment or names the column. If the next repeats it, it is a label."""
    if len(two_lines) < 2 or two_lines[0] == two_lines[1]:
        return False
    return two_lines[0].startswith("#") or heading(two_lines[0]) in spreadsheet.COLUMNS["label"]


def _frame_labels(lines: list[str], location: str, lines_before: int = 0) -> Annotation:
    pieces = []
    frame = 0
    for line, run in itertools.groupby(lines):
        count = sum(1 for _ in run)
        place = f"line {lines_before + frame + 1}"
        label = re.sub(r'^"(.*)"$', r"\1", tidy(line))  # As pandas quotes an empty cell.
        pieces.append(AnnotatedSegment(frame, frame + count, label, place))
        frame += count
    segments = joined(pieces)
    if all(segment.label.isdecimal() for segment in segments):
        segments = _with_mapped_names(segments, location)
    found = annotation(location, "frames", segments)
    # Empty lines at the end may or may not be frames.
    return replace(found, lengths=range(int(found.end), frame + 1))


def _with_mapped_names(segments: list[AnnotatedSegment], location: str) -> list[AnnotatedSegment]:
    """Looks numeric labels up in a `mapping.txt` here or one folder up, if there is one."""
    candidates = (storage.join(location, up, "mapping.txt") for up in ("..", "../.."))
    mapping = next(filter(storage.is_file, candidates), None)
    if mapping is None:
        return segments
    document = Document(mapping, storage.read_bytes(mapping, MAX_BYTES), tier="")
    names = {number: name for _, (number, name) in _fields(document, NUMBERED_LINE, "number name")}
    for segment in segments:
        if segment.label not in names:
            raise InputError(f"{location}, {segment.place}: {mapping} has no label {segment.label}")
    return [segment._replace(label=tidy(names[segment.label])) for segment in segments]


def _has_two_columns(document: Document) -> bool:
    """Whether a tab parts each number from a label that recurs, whatever that begins with."""
    rows = [line.split("\t") for _, line in document.opening]
    return all(len(row) == 2 for row in rows) and len({row[1] for row in rows}) < len(rows)


def _begins_with(pattern: re.Pattern[str], document: Document) -> bool:
    return bool(document.opening and pattern.fullmatch(document.opening[0][1]))


def _fields(
    document: Document, pattern: re.Pattern[str], expected: str
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each line's place, and the pattern's groups in it."""
    for number, line in document.lines():
        match = pattern.fullmatch(line)
        if not match:
            raise InputError(
                f"{document.location}, line {number}: expected '{expected}', found {line[:60]!r}"
            )
        yield f"line {number}", match.groups()


def _always(found: Annotation) -> Reader:
    """The reader of a file that holds one video and does not name it."""
    return lambda target: found

"""A table with a header, and a row for each segment, each start or each sampled frame."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from raygest.data.annotations.document import Document, Reader
from raygest.data.annotations.listing import Moment, from_moments
from raygest.data.annotations.matching import ByVideo, Target
from raygest.data.annotations.segments import (
    AnnotatedSegment,
    Annotation,
    Unit,
    annotation,
    chosen_tier,
)
from raygest.data.annotations.times import Numbers
from raygest.data.tables import Columns, CsvRow, CsvTable, heading, rows_by
from raygest.errors import InputError
from raygest.text import examples

FRAME_UNITS = ("_frame", "_frames")
MILLISECOND_UNITS = ("_ms", "_time_ms")
UNITS = (
    "_seconds", "_s", "_sec", "_time", "_time_s", "_time_seconds", "_hh_mm_ss", "_timecode",
    *FRAME_UNITS, *MILLISECOND_UNITS, "",
)  # fmt: skip
FRAME_NUMBERS = ["frame", "frame_no", "frameno", "frame_number", "frame_id", "frame_index"]
TIMES = ["time_s", "time_seconds", "seconds", "time", "timestamp"]
VIDEO = ["video", "video_path", "video_file", "video_name"]
# These may also hold something else, such as a data set's own number for a video.
PERHAPS_VIDEO = ["file_name", "filename", "file", "video_id", "videoid"]
RIVAL_LABELS = ["gesture", "phase", "action"]  # A table with two of these must choose.
COLUMNS: Columns = {
    "start": [word + unit for unit in UNITS for word in ("start", "begin")] + FRAME_NUMBERS + TIMES,
    "end": [word + unit for unit in UNITS for word in ("end", "stop", "finish")],
    "duration": ["duration" + unit for unit in UNITS],
    "label": ["label", *RIVAL_LABELS, "step", "activity"],
}
ROW_NUMBERS = ("1", "no", "nr", "number", "index", "id", "unnamed_0", "")
END_WORD = re.compile(r"stop|end|off|offset", re.IGNORECASE)
END_LIKE = re.compile(rf"-?\d[\d.,:; ]*(s|sec|ms)?|{END_WORD.pattern}", re.IGNORECASE)
ROUNDING_SECONDS = 0.011  # By which a rounded start and duration may pass the next start.


def is_table(document: Document) -> bool:
    """Whether it has a header with a label, and a start, a time or a frame."""
    return _table(document) is not None


def reader(document: Document) -> Reader:
    """A reader for a table. One with a `video` column may serve several videos."""
    table = _table(document)
    assert table is not None
    notes = table.notes()
    if "confidence" in table.unused:
        notes += ("has confidences; if nobody has corrected it, mark it with labelled_by=model",)
    tier = document.tier
    labels = table.headings["label"]
    if labels[0] == heading(tier):
        table = replace(table, headings={**table.headings, "label": labels[:1]})
        tier = ""
    elif tier and "tier" not in table.headings:
        if len(labels) > 1:
            raise InputError(f"{table.location}: has no tier {tier!r}, but {examples(labels)}")
        notes += (f"has no tier {tier!r}, so its column {labels[0]!r} is read",)
        tier = ""
    parts = rows_by("video", table.rows)
    if "" in parts and len(parts) > 1:
        raise InputError(
            f"{table.location}, {parts[''][0].place}: the video is empty; name it in every row"
        )
    by_video = ByVideo(parts, table.location)
    is_vaguely_named = len(parts) == 1 and table.headings.get("video", [""])[0] in PERHAPS_VIDEO

    def read(target: Target) -> Annotation:
        if "video" not in table.headings and len(target.sharers) > 1:
            _require_no_videos(table, target)
        is_own = is_vaguely_named and len(target.sharers) == 1
        if is_own and not target.index.closest(table.rows[0]["video"]).videos:
            rows = table.rows
        else:
            rows = by_video.of(target)
        found = annotation_of(replace(table, rows=rows), target.fps, tier)
        return replace(found, notes=found.notes + notes + by_video.notes)

    return read


def annotation_of(table: CsvTable, fps: float | None, tier: str = "") -> Annotation:
    """What one video's rows say. Frames count from 0, and a segment includes both its ends.

    `fps` is the rate of any timecodes.
    """
    chosen = table.headings["label"][0]
    if chosen != "label":
        table.require_one(
            "label", among=RIVAL_LABELS if chosen in RIVAL_LABELS else COLUMNS["label"]
        )
    tiers = rows_by("tier", table.rows)
    for name in tiers:
        if heading(name) in table.headings["label"][1:]:
            raise InputError(f"{table.location}: to read the column {name!r}, call it label")
    table = replace(table, rows=chosen_tier(tiers, tier, table.location))
    bounds = [column for column in ("start", "end", "duration") if column in table.headings][:2]
    numbers = Numbers(table, bounds, fps=fps)
    unit = _unit(table, bounds, numbers)

    def position(row: CsvRow, column: str) -> float:
        if unit == "frames":
            return numbers.frame(row, column)
        is_in_milliseconds = table.headings[column][0].endswith(MILLISECOND_UNITS)
        return numbers.seconds(row, column) / (1000 if is_in_milliseconds else 1)

    if bounds == ["start"]:
        moments = [Moment(position(row, "start"), _label(row), row.place) for row in table.rows]
        are_starts = table.headings["start"][0] not in FRAME_NUMBERS + TIMES
        found = from_moments(moments, unit, table.location, are_starts=are_starts)
        # Samples may have other numbers beside them, such as a confidence.
        _require_no_ends(table, END_LIKE if found.runs_to_end or are_starts else END_WORD)
        return found
    segments = []
    for row in table.rows:
        start = position(row, "start")
        if "end" in bounds:
            end = position(row, "end") + (1 if unit == "frames" else 0)
        else:
            end = round(start + position(row, "duration"), 6)
        table.required(row, "label")
        segments.append(AnnotatedSegment(start, end, _label(row), row.place))
    if "duration" in bounds:
        segments = _without_rounding_overlaps(segments)
    return annotation(table.location, unit, segments)


def _table(document: Document) -> CsvTable | None:
    columns = COLUMNS | {"video": VIDEO + PERHAPS_VIDEO, "tier": ["tier"]}
    if document.tier:
        columns["label"] = list(dict.fromkeys([heading(document.tier), *COLUMNS["label"]]))
    return document.table(columns, optional=["end", "duration", "video", "tier"])


def _unit(table: CsvTable, bounds: Sequence[str], numbers: Numbers) -> Unit:
    """The unit that the headings name. With none named, whole numbers are ambiguous."""
    headings = [table.headings[column][0] for column in bounds]
    names = " and ".join(map(repr, headings))
    in_frames = [name.endswith(FRAME_UNITS) or name in FRAME_NUMBERS for name in headings]
    in_milliseconds = [name.endswith(MILLISECOND_UNITS) for name in headings]
    takes_unit_of_start = headings[-1] == "duration" and not in_milliseconds[0]
    is_mixed = len(set(in_frames)) > 1 or len(set(in_milliseconds)) > 1
    if is_mixed and not takes_unit_of_start:
        raise InputError(f"{table.location}: the columns {names} are in different units")
    names_unit = in_frames[0] or any("_" in name or name == "seconds" for name in headings)
    if not names_unit and table.rows and numbers.all_whole:
        raise InputError(
            f"{table.location}: {names} could be seconds or frames; "
            "name the unit, as in start_seconds and end_seconds, or start_frame and end_frame"
        )
    return "frames" if in_frames[0] else "seconds"


def _require_no_ends(table: CsvTable, pattern: re.Pattern[str]) -> None:
    """A list of starts must not be a table of segments whose ends have an unknown heading."""
    for name, cells in table.unused.items():
        if heading(name) not in ROW_NUMBERS and any(map(pattern.fullmatch, cells)):
            raise InputError(
                f"{table.location}: has starts but no ends, unless {name!r} holds them; "
                "call that column end_seconds or end_frame, or remove it"
            )


def _require_no_videos(table: CsvTable, target: Target) -> None:
    """A shared table must not give all videos' rows to each, for want of a known heading."""
    for name, cells in table.unused.items():
        if heading(name) not in ROW_NUMBERS and any(target.index.closest(c).videos for c in cells):
            raise InputError(f"{table.location}: if {name!r} names the videos, call it video")


def _without_rounding_overlaps(segments: list[AnnotatedSegment]) -> list[AnnotatedSegment]:
    ordered = sorted(segments)
    for index, (before, after) in enumerate(itertools.pairwise(ordered.copy())):
        if abs(before.end - after.start) < ROUNDING_SECONDS:
            ordered[index] = before._replace(end=after.start)
    return ordered


def _label(row: CsvRow) -> str:
    """A row's label, without the apostrophe that keeps a spreadsheet from seeing a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", row["label"])

"""A table with a row for each segment, in seconds, clock times or frames."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from raygest.data.annotations.segments import (
    AnnotatedSegment,
    Annotation,
    Reader,
    annotation,
    chosen_video,
)
from raygest.data.annotations.times import Numbers
from raygest.data.tables import Columns, CsvRow, CsvTable, find_table
from raygest.errors import InputError

FRAME_UNITS = ("_frame", "_frames")
UNITS = (
    "_seconds",
    "_s",
    "_sec",
    "_time",
    "_time_s",
    "_time_seconds",
    "_hh_mm_ss",
    *FRAME_UNITS,
    "",
)
VIDEO = ["video", "video_path", "video_file"]
COLUMNS: Columns = {
    "start": [word + unit for unit in UNITS for word in ("start", "begin")],
    "end": [word + unit for unit in UNITS for word in ("end", "stop")],
    "label": ["label", "gesture", "phase", "action"],
}


def read_spreadsheet(text: str, location: str) -> Reader | None:
    """A table with a `video` column may serve several videos."""
    table = find_table(text, location, COLUMNS | {"video": VIDEO}, ["video"])
    if table is None:
        return None
    rows: dict[str, list[CsvRow]] = {}
    for row in table.rows:
        rows.setdefault(PureWindowsPath(row["video"]).name, []).append(row)
    return lambda tier, video: segments_of(replace(table, rows=chosen_video(rows, video, location)))


def segments_of(table: CsvTable) -> Annotation:
    """Frames count from 0, and both ends are included."""
    numbers = Numbers(table, ["start", "end"])
    start, end = table.headings["start"][0], table.headings["end"][0]
    if "label" not in table.headings["label"]:
        table.require_one("label")
    in_frames = start.endswith(FRAME_UNITS)
    if in_frames != end.endswith(FRAME_UNITS):
        raise InputError(
            f"{table.location}: the columns {start!r} and {end!r} are in different units"
        )
    if "_" not in start + end and table.rows and numbers.all_whole:
        raise InputError(
            f"{table.location}: {start!r} and {end!r} could be seconds or frames; "
            "name them start_seconds and end_seconds, or start_frame and end_frame"
        )
    read, included = (numbers.frame, 1) if in_frames else (numbers.seconds, 0)
    segments = [
        AnnotatedSegment(
            read(row, "start"), read(row, "end") + included, label_of(table, row), row.place
        )
        for row in table.rows
    ]
    return annotation(table.location, "frames" if in_frames else "seconds", segments)


def label_of(table: CsvTable, row: CsvRow) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", table.required(row, "label"))

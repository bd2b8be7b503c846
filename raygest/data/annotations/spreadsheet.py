"""A table with a row for each segment, in seconds, clock times or frames."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from raygest.data.annotations.segments import (
    AnnotatedSegment,
    Annotation,
    Reader,
    Unit,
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
    """A reader for a table of segments, or None if the text is not one.

    A table with a `video` column may serve several videos.
    """
    table = find_table(text, location, columns=COLUMNS | {"video": VIDEO}, optional=["video"])
    if table is None:
        return None
    by_video: dict[str, list[CsvRow]] = {}
    for row in table.rows:
        file_name = PureWindowsPath(row["video"]).name
        by_video.setdefault(file_name, []).append(row)

    def read(tier: str, video: str) -> Annotation:
        rows = chosen_video(by_video, video, location)
        return segments_of(replace(table, rows=rows))

    return read


def segments_of(table: CsvTable) -> Annotation:
    """The annotation that a table's rows make. Frames count from 0, and both ends are included."""
    numbers = Numbers(table, ["start", "end"])
    if "label" not in table.headings["label"]:
        table.require_one("label")
    unit = _unit(table, numbers)
    segments = []
    for row in table.rows:
        if unit == "frames":
            start: float = numbers.frame(row, "start")
            end: float = numbers.frame(row, "end") + 1
        else:
            start = numbers.seconds(row, "start")
            end = numbers.seconds(row, "end")
        label = label_of(table, row)
        segments.append(AnnotatedSegment(start=start, end=end, label=label, place=row.place))
    return annotation(table.location, unit, segments)


def _unit(table: CsvTable, numbers: Numbers) -> Unit:
    """The unit that the headings name. With none named, whole numbers are ambiguous."""
    start = table.headings["start"][0]
    end = table.headings["end"][0]
    in_frames = start.endswith(FRAME_UNITS)
    if in_frames != end.endswith(FRAME_UNITS):
        raise InputError(
            f"{table.location}: the columns {start!r} and {end!r} are in different units"
        )
    names_unit = "_" in start or "_" in end
    if not names_unit and table.rows and numbers.all_whole:
        raise InputError(
            f"{table.location}: {start!r} and {end!r} could be seconds or frames; "
            "name them start_seconds and end_seconds, or start_frame and end_frame"
        )
    return "frames" if in_frames else "seconds"


def label_of(table: CsvTable, row: CsvRow) -> str:
    """A row's label, without the apostrophe that keeps a spreadsheet from seeing a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", table.required(row, "label"))

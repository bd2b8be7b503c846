"""BORIS's two exports.

Tabular events start and stop on separate rows. Aggregated events have one row each.
"""

import re

from raygest.data.annotations.segments import (
    AnnotatedSegment,
    Annotation,
    Reader,
    annotation,
    chosen_tier,
)
from raygest.data.annotations.times import Numbers
from raygest.data.tables import Columns, CsvRow, CsvTable, find_table
from raygest.errors import InputError

COMMON: Columns = {
    "behavior": ["behavior"],
    "subject": ["subject"],
    "type": ["status", "behavior_type"],
    "media file": ["media_file_path", "media_file_name", "media_file"],
    "observation": ["observation_id"],
    "offset": ["time_offset_s"],
}
AGGREGATED: Columns = {"start": ["start_s"], "end": ["stop_s"], **COMMON}
TABULAR: Columns = {"time": ["time"], **COMMON}
OPTIONAL = ("subject", "media file", "observation", "offset")
TIME_OFFSET = re.compile(
    r"^\W*Time offset \(s\)[\"\s]*[,;\t][\"\s]*-?[0.]*[1-9]", re.IGNORECASE | re.MULTILINE
)


def read_boris(text: str, location: str) -> Reader | None:
    """A reader for a BORIS export, or None if the text is not one.

    A tier is a subject. Without one, all subjects are read together.
    """
    table = find_table(text, location, columns=AGGREGATED, optional=OPTIONAL)
    if table is None:
        table = find_table(text, location, columns=TABULAR, optional=OPTIONAL)
    if table is None:
        return None
    if TIME_OFFSET.search(text) or any(re.search("[1-9]", row["offset"]) for row in table.rows):
        raise InputError(
            f"{location}: the observation has a time offset; set it to 0 in BORIS and export again"
        )
    return lambda tier, video: _events(table, tier)


def _events(table: CsvTable, tier: str) -> Annotation:
    """The state events of one subject, or of all. Point events have no length, so are left out."""
    location = table.location
    rows = [row for row in table.rows if row["type"].upper() != "POINT"]
    _require_one_value(rows, "observation", location)
    _require_one_value(rows, "media file", location)
    if tier:
        by_subject: dict[str, list[CsvRow]] = {}
        for row in rows:
            by_subject.setdefault(row["subject"], []).append(row)
        rows = chosen_tier(by_subject, tier, location)
    is_tabular = "time" in table.headings
    segments = _tabular_segments(table, rows) if is_tabular else _aggregated_segments(table, rows)
    return annotation(location, "seconds", segments)


def _require_one_value(rows: list[CsvRow], column: str, location: str) -> None:
    filled = [row for row in rows if row[column]]
    for row in filled:
        if row[column] != filled[0][column]:
            raise InputError(
                f"{location}, line {row.line}: a second {column}, {row[column]!r}, "
                "on one running clock; export one observation of one video"
            )


def _aggregated_segments(table: CsvTable, rows: list[CsvRow]) -> list[AnnotatedSegment]:
    numbers = Numbers(table, ["start", "end"], may_group=False)
    return [
        AnnotatedSegment(
            start=numbers.seconds(row, "start"),
            end=numbers.seconds(row, "end"),
            label=table.required(row, "behavior"),
            place=row.place,
        )
        for row in rows
    ]


def _tabular_segments(table: CsvTable, rows: list[CsvRow]) -> list[AnnotatedSegment]:
    """Pairs each START with the next STOP of the same subject and behavior."""
    numbers = Numbers(table, ["time"], may_group=False)

    def by_time_with_stops_first(row: CsvRow) -> tuple[float, bool]:
        return numbers.seconds(row, "time"), row["type"].upper() == "START"

    segments = []
    started: dict[tuple[str, str], CsvRow] = {}
    for row in sorted(rows, key=by_time_with_stops_first):
        behavior = table.required(row, "behavior")
        key = (row["subject"], behavior)
        expected = "STOP" if key in started else "START"
        if row["type"].upper() != expected:
            raise InputError(
                f"{table.location}, {row.place}: "
                f"expected {expected} of {behavior!r}, found {row['type']!r}"
            )
        if expected == "START":
            started[key] = row
            continue
        start_row = started.pop(key)
        segment = AnnotatedSegment(
            start=numbers.seconds(start_row, "time"),
            end=numbers.seconds(row, "time"),
            label=behavior,
            place=start_row.place,
        )
        segments.append(segment)
    if started:
        unfinished = next(iter(started.values()))
        raise InputError(
            f"{table.location}, {unfinished.place}: "
            f"{unfinished['behavior']!r} starts and never stops"
        )
    return segments

"""BORIS's exports: tabular events, which start and stop on separate rows, and aggregated events."""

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
OPTIONAL = ("subject", "media file", "observation", "offset")
TIME_OFFSET = re.compile(
    r"^\W*Time offset \(s\)[\"\s]*[,;\t][\"\s]*-?[0.]*[1-9]", re.IGNORECASE | re.MULTILINE
)


def read_boris(text: str, location: str) -> Reader | None:
    """A tier is a subject. Without one, all subjects are read together."""
    aggregated = find_table(
        text, location, {"start": ["start_s"], "end": ["stop_s"], **COMMON}, OPTIONAL
    )
    table = aggregated or find_table(text, location, {"time": ["time"], **COMMON}, OPTIONAL)
    if table is None:
        return None
    if TIME_OFFSET.search(text) or any(re.search("[1-9]", row["offset"]) for row in table.rows):
        raise InputError(
            f"{location}: the observation has a time offset; set it to 0 in BORIS and export again"
        )
    return lambda tier, video: _events(table, tier)


def _events(table: CsvTable, tier: str) -> Annotation:
    location = table.location
    rows = [row for row in table.rows if row["type"].upper() != "POINT"]
    for column in ("observation", "media file"):
        filled = [row for row in rows if row[column]]
        if other := next((row for row in filled if row[column] != filled[0][column]), None):
            raise InputError(
                f"{location}, line {other.line}: a second {column}, {other[column]!r}, on one running clock; "
                "export one observation of one video"
            )
    if tier:
        subjects = {row["subject"] for row in rows}
        rows = chosen_tier(
            {name: [r for r in rows if r["subject"] == name] for name in subjects}, tier, location
        )
    if "time" in table.headings:
        return annotation(location, "seconds", _paired(table, rows))
    numbers = Numbers(table, ["start", "end"], may_group=False)
    segments = [
        AnnotatedSegment(
            numbers.seconds(row, "start"),
            numbers.seconds(row, "end"),
            table.required(row, "behavior"),
            row.place,
        )
        for row in rows
    ]
    return annotation(location, "seconds", segments)


def _paired(table: CsvTable, rows: list[CsvRow]) -> list[AnnotatedSegment]:
    numbers, segments = Numbers(table, ["time"], may_group=False), []
    started: dict[tuple[str, str], CsvRow] = {}
    for row in sorted(
        rows, key=lambda row: (numbers.seconds(row, "time"), row["type"].upper() == "START")
    ):
        key = row["subject"], table.required(row, "behavior")
        if row["type"].upper() != (due := "STOP" if key in started else "START"):
            raise InputError(
                f"{table.location}, {row.place}: expected {due} of {key[1]!r}, found {row['type']!r}"
            )
        if start := started.pop(key, None):
            segments.append(
                AnnotatedSegment(
                    numbers.seconds(start, "time"),
                    numbers.seconds(row, "time"),
                    key[1],
                    start.place,
                )
            )
        else:
            started[key] = row
    for (_, behavior), row in started.items():
        raise InputError(f"{table.location}, {row.place}: {behavior!r} starts and never stops")
    return segments

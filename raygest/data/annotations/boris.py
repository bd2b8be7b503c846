"""BORIS's two exports.

Tabular events start and stop on separate rows. Aggregated events have one row each.
"""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from raygest.data.annotations.document import Document, Reader
from raygest.data.annotations.matching import ByVideo, Target
from raygest.data.annotations.segments import AnnotatedSegment, Annotation, annotation, chosen_tier
from raygest.data.annotations.times import Numbers
from raygest.data.tables import Columns, CsvRow, CsvTable, rows_by, tidy
from raygest.errors import InputError

MODIFIERS = ["modifiers", *(f"modifier_{number}" for number in range(1, 21))]
OPTIONAL: Columns = {
    "subject": ["subject"],
    "media file": ["media_file_path", "media_file_name", "media_file"],
    "observation": ["observation_id"],
    "offset": ["time_offset_s"],
    "source": ["source"],
    **{name: [name] for name in MODIFIERS},
}
COMMON: Columns = {"behavior": ["behavior"], "type": ["status", "behavior_type"], **OPTIONAL}
AGGREGATED: Columns = {"start": ["start_s"], "end": ["stop_s"], **COMMON}
TABULAR: Columns = {"time": ["time"], **COMMON}
TIME_OFFSET = re.compile(
    r"^\W*Time offset \(s\)[\"\s]*[,;\t][\"\s]*-?[0.]*[1-9]", re.IGNORECASE | re.MULTILINE
)
PLAYER_ABOVE_TABLE = re.compile(r'^"?Player #(\d+)"?[,;\t]"?([^,;\t"\r\n]+)', re.MULTILINE)


def is_boris(document: Document) -> bool:
    """Whether it has the header of either export."""
    return _table(document) is not None


def reader(document: Document) -> Reader:
    """A reader for a BORIS export. A tier is a subject; without one, all are read together."""
    table = _table(document)
    assert table is not None
    location = table.location
    if TIME_OFFSET.search(document.text) or any(
        re.search("[1-9]", row["offset"]) for row in table.rows
    ):
        raise InputError(
            f"{location}: the observation has a time offset; set it to 0 in BORIS and export again"
        )
    states = [row for row in table.rows if row["type"].upper() != "POINT"]
    notes: tuple[str, ...] = ()
    if len(states) < len(table.rows):
        notes = ("point events have no length, so are left out",)
    parts: dict[str, list[CsvRow]] = {}
    for rows in rows_by("observation", states).values():
        for video in _videos_of(rows, document):
            parts.setdefault(video, []).extend(rows)
    by_video = ByVideo(parts, location)

    def read(target: Target) -> Annotation:
        rows = by_video.of(target) if target.video else states
        _require_one_value(rows, "observation", location)
        by_subject = rows_by("subject", rows)
        subjects_note: tuple[str, ...] = ()
        if document.tier:
            rows = chosen_tier(by_subject, document.tier, location)
        elif len(by_subject) > 1:
            subjects_note = ("its subjects are read together; the column `tier` chooses one",)
        read_rows = _tabular_segments if "time" in table.headings else _aggregated_segments
        found = annotation(location, "seconds", read_rows(table, rows))
        return replace(found, notes=notes + subjects_note + by_video.notes)

    return read


def _table(document: Document) -> CsvTable | None:
    return document.table(AGGREGATED, OPTIONAL) or document.table(TABULAR, OPTIONAL)


def _videos_of(rows: list[CsvRow], document: Document) -> list[str]:
    """The videos on whose clock an observation's times are: the first of each player."""
    _require_one_value(rows, "media file", document.location)
    media = next((row["media file"] for row in rows if row["media file"]), "")
    playlists = _playlists(rows[0]["source"], document.text)
    for first, *later in playlists:
        if _file_name(media) in map(_file_name, later):
            raise InputError(
                f"{document.location}: {media} was played after {first}, on one running clock; "
                "export one observation of one video"
            )
    firsts = [playlist[0] for playlist in playlists]
    return list(dict.fromkeys(firsts)) if len(firsts) > 1 or (firsts and not media) else [media]


def _playlists(source: str, text: str) -> list[list[str]]:
    """The files of each player, from the column `Source` or from the lines above the table."""
    players = re.split(r"\|? ?player #\d+: ?", source)[1:]
    if players:
        return [[tidy(name) for name in player.split(";")] for player in players]
    by_player: dict[str, list[str]] = {}
    for player, name in PLAYER_ABOVE_TABLE.findall(text[:100_000]):
        by_player.setdefault(player, []).append(tidy(name))
    return list(by_player.values())


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name


def _label(table: CsvTable, row: CsvRow) -> str:
    """The behavior, with any modifiers in brackets."""
    behavior = table.required(row, "behavior")
    modifiers = [value for name in MODIFIERS for value in row[name].split("|")]
    chosen = [value for value in modifiers if value not in ("", "None")]
    return f"{behavior} ({', '.join(chosen)})" if chosen else behavior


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
            label=_label(table, row),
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
            label=_label(table, start_row),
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

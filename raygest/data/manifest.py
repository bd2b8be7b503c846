"""A manifest: a table with a row for each video or, if it holds the labels too, each segment."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from pathlib import PurePath, PureWindowsPath

from raygest import storage
from raygest.data import workbook
from raygest.data.annotations import Annotation, open_annotations, spreadsheet
from raygest.data.annotations.document import MAX_BYTES
from raygest.data.annotations.matching import VIDEO_SUFFIXES, Target, VideoIndex
from raygest.data.entries import Catalog, CatalogEntry, names_of
from raygest.data.tables import Columns, CsvRow, CsvTable, find_table, tidy
from raygest.errors import InputError
from raygest.text import examples

RIVAL_USERS = ["user", "surgeon", "subject"]  # A manifest with two of these must choose.
OTHER_USERS = ["participant", "user_id", "surgeon_id", "subject_id", "participant_id"]
COLUMNS: Columns = {
    "video": spreadsheet.VIDEO + spreadsheet.PERHAPS_VIDEO,
    "annotation": ["annotation", "annotations", "annotation_path", "annotation_file"],
    "user": RIVAL_USERS + OTHER_USERS,
    "trial": ["trial"],
    "tier": ["tier"],
    "fps": ["fps"],
    "features": ["features", "features_path", "features_file", "feature_file"],
    "features_fps": ["features_fps", "feature_fps"],
    "split": ["split"],
    "labelled_by": ["labelled_by", "labeled_by"],
}
FPS = re.compile(r"(\d{1,6}(?:[.,]\d{1,20}|/[1-9]\d{0,5})?) ?(?:fps|hz)?", re.IGNORECASE)
# All rows of one video must agree in these.
OF_THE_VIDEO = ("user", "trial", "fps", "features", "features_fps", "split", "labelled_by")


def read_manifest(location: str) -> Catalog:
    """The videos that a manifest lists."""
    table, sheet_notes = _read_table(location)
    has_labels = "start" in table.headings and "label" in table.headings
    holds_segments = has_labels and "annotation" not in table.headings
    unused = [] if holds_segments else [c for c in spreadsheet.COLUMNS if c in table.headings]
    notes = sheet_notes + table.notes(table.headings[column][0] for column in unused)
    catalog = Catalog(notes=[f"{location}: {note}" for note in notes])

    find_video = _VideoFinder(location)
    by_video: dict[str, list[CsvRow]] = {}
    for row in table.rows:
        if row["video"]:
            by_video.setdefault(find_video(row.cells["video"]), []).append(row)
        elif row["features"]:
            by_video.setdefault(_resolve(location, row.cells["features"]), []).append(row)
        else:
            catalog.problems.append(f"{location}, {row.place}: the video is empty")
    catalog.problems += _conflicts(table, by_video, holds_segments)

    annotations = _Annotations(location, {video: rows[0] for video, rows in by_video.items()})
    for name, (video, rows) in zip(names_of(list(by_video)), by_video.items(), strict=True):
        first = rows[0]
        read: Callable[[float], Annotation] | None = None
        if holds_segments:
            read = partial(spreadsheet.annotation_of, replace(table, rows=rows))
        elif first["annotation"]:
            read = partial(annotations.read, video, first["tier"])
        try:
            entry = CatalogEntry(
                name=name,
                video=video,
                annotation=read,
                user=first["user"],
                trial=first["trial"],
                fps=_rate_in(first, "fps", location),
                features=_resolve(location, first.cells["features"]) if first["features"] else None,
                features_fps=_rate_in(first, "features_fps", location),
                split=first["split"],
                labelled_by=first["labelled_by"],
            )
        except InputError as error:
            catalog.problems.append(str(error))
            continue
        catalog.entries.append(entry)
    catalog.entries.sort(key=lambda entry: entry.name)
    return catalog


class _Annotations:
    """The annotation files of a manifest. One that serves several videos is parsed once."""

    def __init__(self, manifest: str, rows: dict[str, CsvRow]) -> None:
        self._files = {
            video: _resolve(manifest, row.cells["annotation"])
            for video, row in rows.items()
            if row["annotation"]
        }
        sharers: dict[str, list[str]] = {}
        for video, file in self._files.items():
            sharers.setdefault(file, []).append(video)
        self._sharers = {file: frozenset(videos) for file, videos in sharers.items()}
        self._index = VideoIndex(rows)
        self._open_once = cache(open_annotations)

    def read(self, video: str, tier: str, fps: float) -> Annotation:
        file = self._files[video]
        sharers = self._sharers[file]
        opener = self._open_once if len(sharers) > 1 else open_annotations
        return opener(file, tier)(Target(video, self._index, sharers, fps))


class _VideoFinder:
    """Finds the file that a manifest means, also where its suffix is left out or in capitals."""

    def __init__(self, manifest: str) -> None:
        self._manifest = manifest
        self._found: dict[str, str] = {}
        self._videos_in = cache(_videos_by_name)

    def __call__(self, written: str) -> str:
        if written not in self._found:
            self._found[written] = self._find(_resolve(self._manifest, written))
        return self._found[written]

    def _find(self, location: str) -> str:
        folder, _, name = location.rpartition("/")
        is_plain_key = storage.is_s3(location) and name.endswith(VIDEO_SUFFIXES)
        if is_plain_key or storage.is_file(location):  # The first spares a request for each video.
            return location
        candidates = self._videos_in(folder).get(tidy(name).casefold(), [])
        if len(candidates) > 1:
            raise InputError(f"{self._manifest}: {name!r} could be {examples(candidates)}")
        return storage.join(folder, candidates[0]) if candidates else location


def _videos_by_name(folder: str) -> dict[str, list[str]]:
    """A folder's own videos, under their names with and without the suffix, in lower case."""
    by_name: dict[str, list[str]] = {}
    for name in storage.list_names(folder):
        path = PurePath(tidy(name).casefold())
        if path.suffix in VIDEO_SUFFIXES:
            by_name.setdefault(path.name, []).append(name)
            by_name.setdefault(path.stem, []).append(name)
    return by_name


def _read_table(location: str) -> tuple[CsvTable, tuple[str, ...]]:
    """The manifest's table, and a note on any other sheets."""
    if PurePath(location).suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{location}: this is one video; expected a folder or a manifest")
    content = storage.read_bytes(location, MAX_BYTES)
    if workbook.is_workbook(location):
        sheets = workbook.read_sheets(content, location)
    else:
        sheets = {"": storage.as_text(content, location)}
    columns = COLUMNS | spreadsheet.COLUMNS
    tables = {}
    for name, text in sheets.items():
        # A title may also be the word "video", so a header with more comes first.
        for required in ({"video", "user"}, {"video", "annotation"}, {"video"}, {"features"}):
            table = find_table(text, location, columns, columns.keys() - required)
            if table:
                tables[name] = table
                break
    if not tables:
        raise InputError(f"{location}: no header with the columns video, annotation and user")
    if len(tables) > 1:
        raise InputError(f"{location}: the sheets {examples(tables)} all list videos; keep one")
    (table,) = tables.values()
    has_user = "user" in table.headings.get("user", ())
    table.require_one("user", among=RIVAL_USERS if has_user else COLUMNS["user"])
    others = [name for name in sheets if name not in tables]
    return table, (f"the sheets {examples(others)} are not used",) if others else ()


def _rate_in(row: CsvRow, column: str, location: str) -> float | None:
    if not row[column]:
        return None
    match = FPS.fullmatch(row[column])
    fps = float(Fraction(match[1].replace(",", "."))) if match else 0
    if not 0 < fps <= (1000 if column == "fps" else 10_000):
        raise InputError(f"{location}, {row.place}: the {column} {row[column]!r} is no frame rate")
    return fps


def _conflicts(
    table: CsvTable, by_video: dict[str, list[CsvRow]], holds_segments: bool
) -> Iterator[str]:
    """What is wrong with each video's rows: only segments of one user and trial may share it."""
    repeated = [rows for rows in by_video.values() if len(rows) > 1]
    for first, *others in repeated:
        same = f"the same video as {first.place}"
        if "annotation" in table.headings:
            yield f"{table.location}, {others[0].place}: {same}"
        elif not holds_segments:
            yield (
                f"{table.location}: has several rows for a video, "
                "but not the columns start_seconds, end_seconds and label"
            )
            return
        else:
            odd = [(row, c) for row in others for c in OF_THE_VIDEO if row[c] != first[c]]
            if odd:
                row, column = odd[0]
                yield f"{table.location}, {row.place}: {same}, but another {column}"


def _resolve(manifest: str, written: str) -> str:
    """The location that a path in a manifest stands for."""
    if re.match(r"[A-Za-z]:[\\/]", written):
        return _resolve_windows_path(manifest, written)
    # Accents may be composed on disk and not in the manifest, or the other way round, as macOS
    # spells them.
    spellings = dict.fromkeys([written, tidy(written), unicodedata.normalize("NFD", written)])
    locations = [
        storage.join(manifest, "..", spelling.replace("\\", "/")) for spelling in spellings
    ]
    if len(locations) == 1:
        return locations[0]
    return next(filter(storage.is_file, locations), locations[0])


def _resolve_windows_path(manifest: str, written: str) -> str:
    """The longest end of an absolute Windows path that exists in the manifest's folder."""
    parts = PureWindowsPath(written).parts[1:]
    for start in range(len(parts)):
        location = storage.join(manifest, "..", *parts[start:])
        if storage.is_file(location):
            return location
    return storage.join(manifest, "..", *parts[-1:])

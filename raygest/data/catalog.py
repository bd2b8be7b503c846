"""Which videos DATA holds, whose they are and where their annotations lie.

No video is opened here.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import PurePath, PureWindowsPath
from typing import NamedTuple

from raygest import storage
from raygest.data.annotations import Annotation, open_annotations, read_annotation, spreadsheet
from raygest.data.tables import Columns, CsvRow, CsvTable, find_table, tidy
from raygest.errors import InputError

MAX_VIDEOS = 100_000
VIDEO_SUFFIXES = (
    ".avi",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
)
JIGSAWS_TRIAL = re.compile(
    r"(?P<name>.+_(?P<user>[A-Z])(?P<trial>\d{3}))(?:_(?P<camera>capture[12]))?"
)
MANIFEST: Columns = {
    "video": spreadsheet.VIDEO,
    "annotation": ["annotation", "annotations", "annotation_path", "annotation_file"],
    "user": ["user", "surgeon", "subject"],
    "trial": ["trial"],
    "tier": ["tier"],
}


@dataclass(frozen=True)
class CatalogEntry:
    """One video, with its user, its trial and the means to read its annotation."""

    name: str
    video: str
    annotation: Callable[[], Annotation] | None
    """Reads the annotation when called. None if the video has none."""
    user: str
    trial: str = ""


@dataclass
class Catalog:
    """The videos that DATA lists, and what is wrong with the listing."""

    entries: list[CatalogEntry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class _View(NamedTuple):
    """One camera's video of a JIGSAWS trial, with what its file name says."""

    video: str
    camera: str | None
    user: str
    trial: str


def read_catalog(data: str, camera: str) -> Catalog:
    """Lists the videos of DATA.

    DATA is a manifest, a folder with a `manifest.csv`, a JIGSAWS task, or a folder of bare videos.
    """
    data = storage.absolute(data)
    storage.require_reachable(data)
    manifest = storage.join(data, "manifest.csv")
    if storage.is_file(data):
        catalog = _from_manifest(data)
    elif storage.is_file(manifest):
        catalog = _from_manifest(manifest)
    else:
        catalog = _from_folder(data, camera)
    if not catalog.entries and not catalog.problems:
        exists = storage.is_file(data) or storage.list_files(data)
        cause = "no videos found" if exists else "no such file or folder"
        raise InputError(f"{data}: {cause}; expected a JIGSAWS task folder or a manifest")
    if len(catalog.entries) > MAX_VIDEOS:
        raise InputError(f"{data}: more than the limit of {MAX_VIDEOS:,} videos")
    return catalog


def visible_files(folder: str) -> list[PurePath]:
    """The relative paths of a folder's files, without what macOS and editors leave behind."""
    paths = map(PurePath, storage.list_files(folder))
    return [path for path in paths if not _is_hidden(path)]


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _from_folder(folder: str, camera: str) -> Catalog:
    """A JIGSAWS task if the folder has transcriptions, and otherwise bare videos."""
    paths = visible_files(folder)
    videos = [
        storage.join(folder, str(path)) for path in paths if path.suffix.lower() in VIDEO_SUFFIXES
    ]
    texts = [
        path
        for path in paths
        if path.parent.name.lower() == "transcriptions" and path.suffix == ".txt"
    ]
    if not texts:
        entries = [
            CatalogEntry(name=name, video=video, annotation=None, user="")
            for name, video in zip(_names(videos), videos, strict=True)
        ]
        return Catalog(entries)
    tasks = sorted({str(path.parent.parent) for path in texts})
    if len(tasks) > 1:
        raise InputError(
            f"{folder}: holds several tasks ({', '.join(tasks)}); name one task's folder"
        )
    transcriptions = {path.stem: storage.join(folder, str(path)) for path in texts}
    return _from_jigsaws(videos, transcriptions, camera)


def _from_jigsaws(videos: list[str], transcriptions: dict[str, str], camera: str) -> Catalog:
    """Pairs each trial's video from `camera` with the transcription of the same name."""
    catalog = Catalog()
    trials: dict[str, list[_View]] = {}
    for video in videos:
        match = JIGSAWS_TRIAL.fullmatch(PurePath(video).stem)
        if not match:
            catalog.problems.append(f"{video}: not named like Task_B001_capture1")
            continue
        trial = str(int(match["trial"]))
        view = _View(video=video, camera=match["camera"], user=match["user"], trial=trial)
        trials.setdefault(match["name"], []).append(view)

    for name, views in sorted(trials.items()):
        chosen = [view for view in views if view.camera in (camera, None)]
        if len(chosen) == 1:
            view = chosen[0]
            read = None
            if name in transcriptions:
                read = partial(read_annotation, transcriptions[name])
            entry = CatalogEntry(
                name=name, video=view.video, annotation=read, user=view.user, trial=view.trial
            )
            catalog.entries.append(entry)
        elif chosen:
            catalog.problems.append(
                f"{chosen[0].video} and {chosen[1].video}: two {camera} videos of one trial"
            )
        elif name in transcriptions:
            other = views[0]
            catalog.problems.append(
                f"{other.video}: the trial has no {camera} video; try --set camera={other.camera}"
            )

    for name, transcription in transcriptions.items():
        if name not in trials:
            catalog.problems.append(f"{transcription}: has no video")
    return catalog


def _from_manifest(location: str) -> Catalog:
    """A manifest has a row for each video or, if it holds the segments itself, for each segment."""
    table = _read_manifest(location)
    has_segment_columns = all(column in table.headings for column in spreadsheet.COLUMNS)
    holds_segments = has_segment_columns and "annotation" not in table.headings
    uses = Counter(row["annotation"] for row in table.rows)
    open_once = cache(open_annotations)

    def annotation_of(row: CsvRow, video: str) -> Annotation:
        is_shared = uses[row["annotation"]] > 1
        opener = open_once if is_shared else open_annotations
        reader = opener(_resolve(location, row.cells["annotation"]))
        return reader(row["tier"], video)

    catalog = Catalog()
    by_video: dict[str, list[CsvRow]] = {}
    for row in table.rows:
        if row["video"]:
            video = _resolve(location, row.cells["video"])
            by_video.setdefault(video, []).append(row)
        else:
            catalog.problems.append(f"{location}, {row.place}: the video is empty")

    names = _names(list(by_video))
    for name, (video, rows) in zip(names, by_video.items(), strict=True):
        first = rows[0]
        read = None
        if holds_segments:
            read = partial(spreadsheet.segments_of, replace(table, rows=rows))
        elif first["annotation"]:
            read = partial(annotation_of, first, video)
        conflict = _conflict(rows, holds_segments)
        if conflict:
            catalog.problems.append(f"{location}, {conflict}")
        entry = CatalogEntry(
            name=name, video=video, annotation=read, user=first["user"], trial=first["trial"]
        )
        catalog.entries.append(entry)
    catalog.entries.sort(key=lambda entry: entry.name)
    return catalog


def _read_manifest(location: str) -> CsvTable:
    if PurePath(location).suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{location}: this is one video; expected a folder or a manifest")
    columns = MANIFEST | spreadsheet.COLUMNS
    optional = [column for column in columns if column != "video"]
    table = find_table(storage.read_text(location), location, columns=columns, optional=optional)
    if table is None:
        raise InputError(f"{location}: no header with the columns video, annotation and user")
    table.require_one("user")
    return table


def _conflict(rows: list[CsvRow], holds_segments: bool) -> str | None:
    """What is wrong with one video's rows: only segments of one user and trial may share it."""
    first, *others = rows
    for row in others:
        repeated = f"{row.place}: the same video as {first.place}"
        if not holds_segments:
            return repeated
        if row["user"] != first["user"] or row["trial"] != first["trial"]:
            return f"{repeated}, but another user or trial"
    return None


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


def _names(videos: list[str]) -> list[str]:
    """A name for each video: its file's stem, or as much of its path as tells it from the rest."""
    names = [PurePath(video).stem for video in videos]
    depth = 1
    while True:
        clashes = {name for name, count in Counter(names).items() if count > 1}
        if not clashes:
            return names
        depth += 1
        for index, video in enumerate(videos):
            if names[index] in clashes:
                names[index] = "/".join(video.split("/")[-depth:])

"""Which videos DATA holds, whose they are and where their annotations lie. No video is opened here."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import PurePath, PureWindowsPath

from raygest import storage
from raygest.data.annotations import Annotation, open_annotations, read_annotation, spreadsheet
from raygest.data.tables import Columns, CsvRow, find_table, tidy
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
    name: str
    video: str
    annotation: Callable[[], Annotation] | None  # Reads it.
    user: str
    trial: str = ""


@dataclass
class Catalog:
    entries: list[CatalogEntry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_catalog(data: str, camera: str) -> Catalog:
    """DATA is a manifest, a folder with a `manifest.csv`, a JIGSAWS task, or a folder of bare videos."""
    data = storage.absolute(data)
    storage.require_reachable(data)
    if storage.is_file(data):
        catalog = _from_manifest(data)
    elif storage.is_file(manifest := storage.join(data, "manifest.csv")):
        catalog = _from_manifest(manifest)
    else:
        catalog = _from_folder(data, camera)
    if not catalog.entries and not catalog.problems:
        cause = (
            "no videos found"
            if storage.is_file(data) or storage.list_files(data)
            else "no such file or folder"
        )
        raise InputError(f"{data}: {cause}; expected a JIGSAWS task folder or a manifest")
    if len(catalog.entries) > MAX_VIDEOS:
        raise InputError(f"{data}: more than the limit of {MAX_VIDEOS:,} videos")
    return catalog


def visible_files(folder: str) -> list[PurePath]:
    """Without what macOS and editors leave behind."""
    paths = map(PurePath, storage.list_files(folder))
    return [
        path for path in paths if not any(part.startswith((".", "__MACOSX")) for part in path.parts)
    ]


def _from_folder(folder: str, camera: str) -> Catalog:
    paths = visible_files(folder)
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    texts = [
        path
        for path in paths
        if path.parent.name.lower() == "transcriptions" and path.suffix == ".txt"
    ]
    if not texts:
        locations = [storage.join(folder, str(path)) for path in videos]
        return Catalog(
            [
                CatalogEntry(n, v, None, "")
                for n, v in zip(_names(locations), locations, strict=True)
            ]
        )
    if len(tasks := sorted({str(path.parent.parent) for path in texts})) > 1:
        raise InputError(
            f"{folder}: holds several tasks ({', '.join(tasks)}); name one task's folder"
        )

    catalog = Catalog()
    transcriptions = {path.stem: storage.join(folder, str(path)) for path in texts}
    trials: dict[str, list[tuple[re.Match[str], str]]] = {}
    for path in videos:
        if match := JIGSAWS_TRIAL.fullmatch(path.stem):
            trials.setdefault(match["name"], []).append((match, storage.join(folder, str(path))))
        else:
            catalog.problems.append(
                f"{storage.join(folder, str(path))}: not named like Task_B001_capture1"
            )
    for name, views in sorted(trials.items()):
        chosen = [(match, video) for match, video in views if match["camera"] in (camera, None)]
        if len(chosen) == 1:
            match, video = chosen[0]
            read = (
                partial(read_annotation, transcriptions[name]) if name in transcriptions else None
            )
            entry = CatalogEntry(name, video, read, match["user"], str(int(match["trial"])))
            catalog.entries.append(entry)
        elif chosen:
            catalog.problems.append(
                f"{chosen[0][1]} and {chosen[1][1]}: two {camera} videos of one trial"
            )
        elif name in transcriptions:
            other = views[0][0]["camera"]
            catalog.problems.append(
                f"{views[0][1]}: the trial has no {camera} video; try --set camera={other}"
            )
    catalog.problems += [
        f"{text}: has no video" for name, text in transcriptions.items() if name not in trials
    ]
    return catalog


def _from_manifest(location: str) -> Catalog:
    if PurePath(location).suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{location}: this is one video; expected a folder or a manifest")
    optional = [column for column in MANIFEST | spreadsheet.COLUMNS if column != "video"]
    table = find_table(
        storage.read_text(location), location, MANIFEST | spreadsheet.COLUMNS, optional
    )
    if table is None:
        raise InputError(f"{location}: no header with the columns video, annotation and user")
    holds_segments = "annotation" not in table.headings and set(spreadsheet.COLUMNS) <= set(
        table.headings
    )
    table.require_one("user")
    uses, open_once = Counter(row["annotation"] for row in table.rows), cache(open_annotations)

    def annotation_of(row: CsvRow, video: str) -> Annotation:
        opener = open_once if uses[row["annotation"]] > 1 else open_annotations
        return opener(_beside(location, row.cells["annotation"]))(row["tier"], video)

    catalog, videos = Catalog(), defaultdict[str, list[CsvRow]](list)
    for row in table.rows:
        if row["video"]:
            videos[_beside(location, row.cells["video"])].append(row)
        else:
            catalog.problems.append(f"{location}, {row.place}: the video is empty")
    for name, (video, (first, *others)) in zip(_names(list(videos)), videos.items(), strict=True):
        read = None
        if holds_segments:
            read = partial(spreadsheet.segments_of, replace(table, rows=[first, *others]))
            others = [
                row
                for row in others
                if (row["user"], row["trial"]) != (first["user"], first["trial"])
            ]
        elif first["annotation"]:
            read = partial(annotation_of, first, video)
        if others:
            cause = ", but another user or trial" * holds_segments
            catalog.problems.append(
                f"{location}, {others[0].place}: the same video as {first.place}{cause}"
            )
        catalog.entries.append(CatalogEntry(name, video, read, first["user"], first["trial"]))
    catalog.entries.sort(key=lambda entry: entry.name)
    return catalog


def _beside(manifest: str, written: str) -> str:
    if re.match(
        r"[A-Za-z]:[\\/]", written
    ):  # A whole Windows path: the longest end of it that is here.
        parts = PureWindowsPath(written).parts[1:]
        ends = (storage.join(manifest, "..", *parts[start:]) for start in range(len(parts)))
        return next(filter(storage.is_file, ends), storage.join(manifest, "..", *parts[-1:]))
    # Accents may be composed on disk and not in the manifest, or the other way round, as macOS spells them.
    spellings = dict.fromkeys([written, tidy(written), unicodedata.normalize("NFD", written)])
    locations = [
        storage.join(manifest, "..", spelling.replace("\\", "/")) for spelling in spellings
    ]
    return (
        next(filter(storage.is_file, locations), locations[0])
        if len(locations) > 1
        else locations[0]
    )


def _names(videos: list[str]) -> list[str]:
    """A video goes by its file's stem, or by as much of its path as tells it from the others."""
    names = [PurePath(video).stem for video in videos]
    depth = 1
    while clashes := {name for name, count in Counter(names).items() if count > 1}:
        depth += 1
        names = [
            "/".join(v.split("/")[-depth:]) if n in clashes else n
            for n, v in zip(names, videos, strict=True)
        ]
    return names

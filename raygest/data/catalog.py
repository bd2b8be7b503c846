"""Which videos DATA holds, whose they are and where their annotations lie.

No video is opened here.
"""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from raygest import storage
from raygest.data.annotations import read_annotation
from raygest.data.annotations.matching import VIDEO_SUFFIXES
from raygest.data.entries import Catalog, CatalogEntry, names_of, visible_files
from raygest.data.manifest import read_manifest
from raygest.errors import InputError
from raygest.text import examples

MAX_VIDEOS = 100_000
MANIFESTS = ("manifest.csv", "manifest.xlsx")
JIGSAWS_TRIAL = re.compile(
    r"(?P<name>.+_(?P<user>[A-Z])(?P<trial>\d{3}))(?:_(?P<camera>capture[12]))?"
)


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
    catalog = read_manifest(data) if storage.is_file(data) else _from_folder(data, camera)
    if not catalog.entries and not catalog.problems:
        exists = storage.is_file(data) or storage.list_files(data)
        cause = "no videos found" if exists else "no such file or folder"
        raise InputError(f"{data}: {cause}; expected a JIGSAWS task folder or a manifest")
    if len(catalog.entries) > MAX_VIDEOS:
        raise InputError(f"{data}: more than the limit of {MAX_VIDEOS:,} videos")
    return catalog


def _from_folder(folder: str, camera: str) -> Catalog:
    """A folder's manifest, or the JIGSAWS task if it has transcriptions, or else bare videos."""
    paths = visible_files(folder)
    video_paths = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    manifests = [path for path in map(PurePath, MANIFESTS) if path in paths]
    if manifests:
        catalog = read_manifest(storage.join(folder, str(manifests[0])))
        listed = {entry.video for entry in catalog.entries}
        unlisted = [path for path in video_paths if storage.join(folder, str(path)) not in listed]
        catalog.notes += _not_used(folder, manifests[1:] + unlisted)
        return catalog

    garbled = [path for path in video_paths if _printable(path) != str(path)]
    videos = [storage.join(folder, str(path)) for path in video_paths if path not in garbled]
    texts = [
        path
        for path in paths
        if path.parent.name.lower() == "transcriptions" and path.suffix.lower() == ".txt"
    ]
    tasks = sorted({str(path.parent.parent) for path in texts})
    if len(tasks) > 1:
        raise InputError(
            f"{folder}: holds several tasks ({', '.join(tasks)}); name one task's folder"
        )
    if texts:
        transcriptions = {_printable(path.stem): storage.join(folder, str(path)) for path in texts}
        catalog = _from_jigsaws(videos, transcriptions, camera)
    else:
        named = zip(names_of(videos), videos, strict=True)
        catalog = Catalog([CatalogEntry(name, video, None, user="") for name, video in named])
    for path in garbled:
        catalog.problems.append(f"{folder}/{_printable(path)}: the name is not UTF-8; rename it")
    used = {*video_paths, *texts}
    used_folders = {parent for path in used for parent in path.parents}
    unused = [_outermost(path, used_folders) for path in paths if path not in used]
    catalog.notes += _not_used(folder, unused)
    return catalog


def _outermost(path: PurePath, used_folders: set[PurePath]) -> PurePath:
    """The largest folder around an unused file that holds no used one, or else the file."""
    around = [folder for folder in path.parents[:-1] if folder not in used_folders]
    return around[-1] if around else path


def _not_used(folder: str, paths: Iterable[PurePath]) -> list[str]:
    names = list(dict.fromkeys(map(_printable, paths)))
    return [f"{folder}: not used: {examples(names, most=6)}"] if names else []


def _printable(path: PurePath | str) -> str:
    """A path with any bytes that are not UTF-8 spelt out."""
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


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
                read = partial(read_annotation, transcriptions[name], "", "")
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
            catalog.problems.append(f"{_printable(transcription)}: has no video")
    chosen_videos = {entry.video for entry in catalog.entries}
    others = [
        view for views in trials.values() for view in views if view.video not in chosen_videos
    ]
    if others and not catalog.problems:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        catalog.notes.append(f"{others[0].video}{more}: not used, as the camera is {camera}")
    return catalog

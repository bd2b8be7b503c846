"""The folder layouts of public data sets: JIGSAWS, Cholec80 and MS-TCN's."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from raygest import storage
from raygest.data import feature_tables
from raygest.data.annotations import Annotation, read_annotation
from raygest.data.annotations.matching import VIDEO_SUFFIXES
from raygest.data.entries import Catalog, CatalogEntry, printable
from raygest.errors import InputError

JIGSAWS_TRIAL = re.compile(
    r"(?P<name>.+_(?P<user>[A-Z])(?P<trial>\d{3}))(?:_(?P<camera>capture[12]))?"
)
JIGSAWS_FPS = 30
PHASES = "-phase.txt"


class Folder:
    """A folder's files, of which a layout takes those that it uses."""

    def __init__(self, location: str, paths: Sequence[PurePath]) -> None:
        self.location = location
        self.paths = paths
        self.used: set[PurePath] = set()

    def take(self, paths: Iterable[PurePath]) -> list[str]:
        """The locations of some of its files, which then count as used."""
        paths = list(paths)
        self.used.update(paths)
        return [storage.join(self.location, str(path)) for path in paths]

    def take_videos(self) -> list[str]:
        """The locations of all of its videos."""
        return self.take(path for path in self.paths if path.suffix.lower() in VIDEO_SUFFIXES)

    def within(self, name: str, suffixes: Sequence[str]) -> list[PurePath]:
        """Its files of some kinds at any depth below a folder of this name, in any case."""
        return [
            path
            for path in self.paths
            if name in map(str.lower, path.parent.parts) and path.suffix.lower() in suffixes
        ]


class _View(NamedTuple):
    """One camera's video of a JIGSAWS trial."""

    video: str
    camera: str | None


def from_jigsaws(folder: Folder, camera: str, with_kinematics: bool) -> Catalog | None:
    """A JIGSAWS task: each trial's video from `camera`, its transcription and its kinematics."""
    texts = [
        path
        for path in folder.paths
        if path.parent.name.lower() == "transcriptions" and path.suffix.lower() == ".txt"
    ]
    if not texts:
        return None
    _require_one_task(folder, texts)
    transcriptions = _by_stem(folder.take(texts))
    kinematics = {}
    if with_kinematics:
        kinematics = _by_stem(folder.take(folder.within("kinematics", [".txt"])))
    catalog = Catalog(layout="JIGSAWS")
    trials: dict[str, list[_View]] = {}
    for video in folder.take_videos():
        match = JIGSAWS_TRIAL.fullmatch(PurePath(video).stem)
        if match:
            trials.setdefault(match["name"], []).append(_View(video, match["camera"]))
        else:
            catalog.problems.append(f"{video}: not named like Task_B001_capture1")
    for name, file in kinematics.items():
        if JIGSAWS_TRIAL.fullmatch(name):
            trials.setdefault(name, [_View(file, None)])
    for name, views in sorted(trials.items()):
        chosen = [view.video for view in views if view.camera in (camera, None)]
        if len(chosen) == 1:
            annotation = _reader(transcriptions.get(name))
            catalog.entries.append(_trial(name, chosen[0], annotation, kinematics.get(name)))
        elif chosen:
            catalog.problems.append(
                f"{chosen[0]} and {chosen[1]}: two {camera} videos of one trial"
            )
        elif name in transcriptions:
            other = views[0]
            catalog.problems.append(
                f"{other.video}: the trial has no {camera} video; try --set camera={other.camera}"
            )
    has_only_kinematics = bool(kinematics) and not any(each.has_video for each in catalog.entries)
    for name, transcription in transcriptions.items():
        if name in trials:
            continue
        if has_only_kinematics:
            catalog.notes.append(f"{printable(transcription)}: has no kinematics, so is left out")
        else:
            catalog.problems.append(f"{printable(transcription)}: has no video")
    chosen_videos = {entry.video for entry in catalog.entries}
    others = [
        view for views in trials.values() for view in views if view.video not in chosen_videos
    ]
    if others and not catalog.problems:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        catalog.notes.append(f"{others[0].video}{more}: not used, as the camera is {camera}")
    return catalog


def from_cholec80(folder: Folder) -> Catalog | None:
    """Videos, each with a file `NAME-phase.txt`."""
    texts = [path for path in folder.paths if path.name.lower().endswith(PHASES)]
    if not texts:
        return None
    annotations = _by_stem(folder.take(texts), less="-phase")
    videos = _by_stem(folder.take_videos())
    catalog = Catalog(layout="Cholec80")
    for name, video in videos.items():
        catalog.entries.append(CatalogEntry(name, video, _reader(annotations.get(name)), user=""))
    for name, annotation in annotations.items():
        if name not in videos:
            catalog.problems.append(f"{printable(annotation)}: has no video")
    return catalog


def from_ms_tcn(folder: Folder) -> Catalog | None:
    """The folders `features/`, `groundTruth/` and `splits/`, which hold no videos."""
    texts = folder.within("groundtruth", [".txt"])
    arrays = folder.within("features", feature_tables.SUFFIXES)
    if not texts or not arrays:
        return None
    _require_one_task(folder, texts)
    annotations = _by_stem(folder.take(texts))
    features = _by_stem(folder.take(arrays))
    folder.take(path for path in folder.paths if path.name == "mapping.txt")
    bundles = folder.take(folder.within("splits", [".bundle"]))
    catalog = Catalog(layout="MS-TCN")
    if bundles:
        catalog.split_files = storage.join(bundles[0], "..")
    for name, file in features.items():
        entry = CatalogEntry(
            name=name,
            video=file,
            annotation=_reader(annotations.get(name)),
            user="",
            features=file,
            is_transposed=file.endswith(".npy"),
        )
        catalog.entries.append(entry)
    for name, text in annotations.items():
        if name not in features:
            catalog.problems.append(f"{printable(text)}: has no feature file")
    return catalog


def _trial(
    name: str, video: str, annotation: Callable[[float], Annotation] | None, kinematics: str | None
) -> CatalogEntry:
    match = JIGSAWS_TRIAL.fullmatch(name)
    assert match
    return CatalogEntry(
        name=name,
        video=video,
        annotation=annotation,
        user=match["user"],
        trial=str(int(match["trial"])),
        features=kinematics,
        features_fps=JIGSAWS_FPS if video == kinematics else None,
    )


def _require_one_task(folder: Folder, annotations: Sequence[PurePath]) -> None:
    tasks = sorted({str(path.parent.parent) for path in annotations})
    if len(tasks) > 1:
        raise InputError(
            f"{folder.location}: holds several tasks ({', '.join(tasks)}); name one task's folder"
        )


def _by_stem(files: Iterable[str], less: str = "") -> dict[str, str]:
    by_stem: dict[str, str] = {}
    for file in sorted(files):
        stem = PurePath(file).stem
        first = by_stem.setdefault(printable(stem[: len(stem) - len(less)]), file)
        if first != file:
            raise InputError(f"{printable(first)} and {printable(file)}: two files of one name")
    return by_stem


def _reader(location: str | None) -> Callable[[float], Annotation] | None:
    return partial(read_annotation, location, "", "") if location else None

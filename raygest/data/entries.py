"""The videos that DATA lists, before any of them is opened."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath

from raygest import storage
from raygest.data.annotations import Annotation


@dataclass(frozen=True)
class CatalogEntry:
    """One video, with its user, its trial and the means to read its annotation."""

    name: str
    video: str
    annotation: Callable[[float], Annotation] | None
    """Reads the annotation, given the rate of any timecodes. None if the video has none."""
    user: str
    trial: str = ""
    fps: float | None = None
    """The rate at which the annotation counts frames, if the manifest gives one."""
    features: str | None = None
    """Its feature file. Where there is no video, `video` is that file too."""
    features_fps: float | None = None
    is_transposed: bool = False
    """Whether its feature file is expected to have a column for each frame."""
    split: str = ""
    """Its cell in the manifest's column `split`."""
    labelled_by: str = ""

    @property
    def has_video(self) -> bool:
        """Whether there is a video, and not only a feature file."""
        return self.video != self.features


@dataclass
class Catalog:
    """The videos that DATA lists, what is wrong with the listing, and what is not used."""

    entries: list[CatalogEntry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layout: str = "manifest"
    """`manifest`, `JIGSAWS`, `Cholec80`, `MS-TCN` or `videos`."""
    split_files: str | None = None
    """The layout's own folder of split files."""


def visible_files(folder: str) -> list[PurePath]:
    """The relative paths of a folder's files, without what macOS and editors leave behind."""
    paths = map(PurePath, storage.list_files(folder))
    return [path for path in paths if not _is_hidden(path)]


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.parts)


def printable(path: PurePath | str) -> str:
    """A path with any bytes that are not UTF-8 spelt out."""
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


def names_of(videos: list[str]) -> list[str]:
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

"""Which video an annotation file means by a name, which may be any end of a path."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from raygest import storage
from raygest.data.tables import tidy
from raygest.errors import InputError
from raygest.text import examples

VIDEO_SUFFIXES = (
    ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf",
    ".ts", ".vob", ".webm", ".wmv",
)  # fmt: skip
FOLDERS_COMPARED = 4


class Match(NamedTuple):
    """The videos that fit a name best, and how many of its folders they share."""

    videos: frozenset[str]
    folders: int = 0


class VideoIndex:
    """Finds videos by the ways in which people and tools write their names."""

    def __init__(self, videos: Iterable[str]) -> None:
        self._videos = list(videos)

    def closest(self, written: str) -> Match:
        """The videos with the most exact file name, and of those the most folders in common."""
        folders, file = _parts(written)
        stem = file.stem if file.suffix in VIDEO_SUFFIXES else file.name
        spellings = _spellings(file.name, stem)
        if stem.isdecimal():
            spellings.append(f"number {stem.lstrip('0')}")
        for spelling in spellings:
            for count in range(len(folders), -1, -1):
                found = self._by_ending.get((*folders[len(folders) - count :], spelling))
                if found:
                    return Match(frozenset(found), count)
        return Match(frozenset())

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        by_ending: dict[tuple[str, ...], list[str]] = {}
        for video in self._videos:
            folders, file = _parts(video)
            spellings = _spellings(file.name, file.stem)
            numbers = re.findall(r"\d+", file.stem)
            if len(numbers) == 1:  # Cataract-101 calls case_269.mp4 by its number.
                spellings.append(f"number {numbers[0].lstrip('0')}")
            for spelling in spellings:
                for first in range(len(folders) + 1):
                    by_ending.setdefault((*folders[first:], spelling), []).append(video)
        return by_ending


@dataclass(frozen=True, eq=False)
class Target:
    """The video whose labels are wanted. With no `video`, a file must hold only one."""

    video: str
    index: VideoIndex
    """All videos of DATA."""
    sharers: frozenset[str]
    """Those of them that have this annotation file."""
    fps: float | None = None
    """The rate at which timecodes count frames."""

    @classmethod
    def alone(cls, video: str, fps: float | None = None) -> "Target":
        """A video that has no others beside it."""
        return cls(video, VideoIndex([video]), frozenset([video]), fps)

    def notes_on_media(self, names: list[str], location: str) -> list[str]:
        """For a file that names the videos it was made with, which may since have been renamed.

        It is refused if it is for another video of DATA.
        """
        videos = [name for name in names if _parts(name)[1].suffix in VIDEO_SUFFIXES]
        meant = {video for name in videos for video in self.index.closest(name).videos}
        if not self.video or not videos or self.video in meant:
            return []
        if meant:
            raise InputError(f"{location}: was made for {min(meant)}, not for {self.video}")
        return ["was made with a video of another name"]


class ByVideo[T]:
    """The parts of a file, under the names that it gives to their videos."""

    def __init__(self, parts: Mapping[str, list[T]], location: str) -> None:
        self._parts = parts
        self._location = location
        self._matches: dict[str, dict[str, Match]] | None = None
        self.notes: tuple[str, ...] = ()
        """Of parts that no video uses, once one has been asked for."""

    def of(self, target: Target) -> list[T]:
        """All that is listed under any spelling of the video's name, or under no name at all."""
        if not any(self._parts) or (len(self._parts) == 1 and not target.video):
            return next(iter(self._parts.values()), [])
        if not target.video:
            raise self._error("holds the labels of several videos")
        matches = self._matches_by_video(target).get(target.video)
        names = self._own(matches, target) if matches else []
        if not names:
            raise self._error(f"has no labels for {target.video}")
        return [part for name in names for part in self._parts[name]]

    def _matches_by_video(self, target: Target) -> dict[str, dict[str, Match]]:
        if self._matches is None:
            by_video: dict[str, dict[str, Match]] = {}
            unused = []
            for name in self._parts:
                videos, folders = target.index.closest(name)
                match = Match(videos & target.sharers, folders)
                for video in match.videos:
                    by_video.setdefault(video, {})[name] = match
                if not match.videos:
                    unused.append(name)
            if unused:
                self.notes = (f"the labels of {examples(unused)} are not used",)
            self._matches = by_video
        return self._matches

    def _own(self, matches: dict[str, Match], target: Target) -> list[str]:
        """The names that mean the video, and not one of the same name in another folder."""
        for name, match in matches.items():
            if len(match.videos) > 1:
                first, second, *_ = sorted(match.videos)
                raise InputError(
                    f"{self._location}: {name!r} could be {first} or {second}; write its folder too"
                )
        most = max(match.folders for match in matches.values())
        fitting = [name for name in matches if matches[name].folders == len(_parts(name)[0])]
        # An absolute path from another machine ends rightly, but begins otherwise.
        nearest = [name for name in matches if matches[name].folders == most]
        foreign = [name for name in nearest if name not in fitting and not self._is_a_file(name)]
        if len({_parts(name)[0] for name in foreign}) > 1:
            raise InputError(
                f"{self._location}: {examples(foreign)} could each be {target.video}; "
                "write the paths as the manifest does"
            )
        others = [name for name in matches if name not in fitting + foreign]
        if others:
            self.notes += (f"the labels of {examples(others)} are not used",)
        return fitting + foreign

    def _is_a_file(self, name: str) -> bool:
        """Whether a relative path leads to a file, from the annotation's folder or the next."""
        path = name.replace("\\", "/")
        if path.startswith("/") or ":" in path:
            return False
        return any(
            storage.is_file(storage.join(self._location, up, path)) for up in ("..", "../..")
        )

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._location}: {cause}; it names {examples(self._parts)}")


def _parts(path: str) -> tuple[tuple[str, ...], PurePosixPath]:
    """The last folders of a path from any system, and its file name, without their case."""
    plain = PurePosixPath(tidy(path).casefold().replace("\\", "/"))
    folders = tuple(part for part in plain.parent.parts if part not in ("/", ".."))
    return folders[-FOLDERS_COMPARED:], PurePosixPath(plain.name)


def _spellings(name: str, stem: str) -> list[str]:
    """From the most exact to the least. The last is what Label Studio makes of an upload's name."""
    uploaded = re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
    return [f"name {name}", f"stem {stem}", f"upload {uploaded}"]

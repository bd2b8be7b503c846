"""A video that has been checked, with its user and its labels."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from raygest import storage
from raygest.data.annotations import UNLABELLED, Annotation
from raygest.data.features import FeatureFile
from raygest.data.names import natural_order
from raygest.errors import InputError
from raygest.metrics.scores import runs

CAMERA = re.compile(r"_capture[12]$")
SUTURING = re.compile(r"Suturing_[B-I]00[1-5]")
SHORT_NAME = re.compile(r"[B-I]00[1-5]_capture")
# With so many different lengths of segments, no two trials have the same by chance.
TELLING_LENGTHS = 5


@dataclass(frozen=True)
class Recording:
    """A video that has been checked, with its annotation if it has one."""

    name: str
    video: str
    user: str
    trial: str
    annotation: Annotation | None
    labelled_frames: int
    frames: int
    duration_seconds: float
    aspect: float
    """The long side of its picture over the short one."""
    quirks: dict[str, Any]
    """What a player does to it besides showing one frame after another from time 0."""
    sha256: str
    pictures_sha256: str
    rhythms: frozenset[str]
    """Hashes of the moments at which its label changes, if those tell it from other trials."""
    is_scripted: bool = False
    """Whether so many users have these rhythms that they tell nothing."""
    features: FeatureFile | None = None
    """Where there is no video, this file stands for it, and its rows are the frames."""
    split: str = ""
    """Its cell in the manifest's column `split`."""
    is_model_labelled: bool = False
    """Whether nobody has corrected its labels, which are then trained on and never scored."""
    has_user: bool = True
    """If DATA names no users, each video's name stands for its user."""

    @property
    def has_video(self) -> bool:
        """Whether there is a video, and not only a feature file."""
        return self.features is None or self.features.location != self.video

    @property
    def is_scorable(self) -> bool:
        """Whether it has labels that a person made or corrected."""
        return self.annotation is not None and not self.is_model_labelled

    @property
    def gestures(self) -> set[str]:
        """The labels that occur in the annotation."""
        return self.annotation.gestures if self.annotation else set()

    @property
    def is_suturing(self) -> bool:
        """Whether it is named as a trial of JIGSAWS Suturing, on which the recipes were chosen."""
        files = [self.video, self.annotation.location if self.annotation else ""]
        is_in_its_folder = "suturing" in self.video.lower() and SHORT_NAME.match(self.name)
        return bool(is_in_its_folder) or any(SUTURING.match(PurePath(file).name) for file in files)

    def labels_at(self, frames: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The label of each source frame, given by number and by time."""
        if self.annotation is None:
            return np.full(len(frames), UNLABELLED, dtype=object)
        return self.annotation.labels_at(frames, seconds)

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """A local file with the very bytes that were checked."""
        with storage.reading(self.video) as path:
            if storage.sha256(path) != self.sha256:
                raise InputError(f"{self.video}: the file changed after it was checked")
            yield path

    def hashes(self) -> dict[str, Any]:
        """The SHA-256 of the video's bytes and of the annotation's meaning, and any quirks.

        The meaning is the unit and the segments, so saving the annotation anew changes nothing.
        """
        quirks = dict(self.quirks)
        if not self.annotation or self.annotation.unit == "frames":
            quirks.pop("start_seconds", None)  # It moves no label.
        if self.features:
            quirks |= {"features": self.features.sha256, "features_fps": self.features.fps}
        if self.is_model_labelled:
            quirks["labelled_by"] = "model"
        return {"video": self.sha256, "annotation": self._annotation_sha256, **quirks}

    @cached_property
    def trial_hashes(self) -> frozenset[str]:
        """Hashes of which a copy of the video, or another camera's, shares at least one.

        They are of its pictures, features and rhythm, and of its segments with each camera's name.
        """
        hashes = {self.pictures_sha256}
        if self.features:
            hashes.add(self.features.sha256)
        if not self.is_scripted:
            hashes |= self.rhythms
        if self.annotation:
            trial = CAMERA.sub("", self.name)
            names = (trial, f"{trial}_capture1", f"{trial}_capture2")
            hashes |= {_sha256(f"{name} {self._annotation_sha256}") for name in names}
        return frozenset(hashes)

    @cached_property
    def _annotation_sha256(self) -> str:
        meaning = None
        if self.annotation:
            spans = [(start, end, label) for start, end, label, _ in self.annotation.segments]
            meaning = [self.annotation.unit, spans]
        return _sha256(json.dumps(meaning))


def rhythms_of(annotation: Annotation | None, labels: np.ndarray) -> frozenset[str]:
    """A recording's `rhythms`: in frames, from the label of each, and as they are written."""
    starts, ends = runs(labels)
    is_labelled = labels[starts] != UNLABELLED
    starts = starts[is_labelled]
    if annotation is None or len(set(ends[is_labelled] - starts)) < TELLING_LENGTHS:
        return frozenset()
    written = [round(segment.start, 3) for segment in annotation.segments]
    return frozenset(_sha256(f"rhythm {each}") for each in (starts.tolist(), written))


def gestures_of(recordings: Iterable[Recording]) -> list[str]:
    """The labels that occur in any of the recordings, in natural order."""
    return natural_order({gesture for recording in recordings for gesture in recording.gestures})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""Scores label files from any tool against the truth."""

from pathlib import PurePath
from typing import Any

import numpy as np

from raygest import storage
from raygest.data.annotations import SUFFIXES, UNLABELLED, Annotation, read_annotation
from raygest.data.annotations.segments import MAX_FRAMES
from raygest.data.catalog import visible_files
from raygest.data.dataset import case_clashes, label_places
from raygest.data.folds import listed_paths
from raygest.errors import InputError
from raygest.metrics.scores import Scores, mean_scores, score

TICKS_PER_SECOND = 100  # Where both files are in seconds and no frame rate is given.


def score_files(
    truth: str, predicted: str, fps: float | None = None, tier: str = ""
) -> dict[str, Any]:
    """Two files, or two folders whose files are matched by stem."""
    truth, predicted = storage.absolute(truth), storage.absolute(predicted)
    real, guessed = _files(truth), _files(predicted)
    if list(real.values()) == [truth] and list(guessed.values()) == [predicted]:
        guessed = dict.fromkeys(real, predicted)
    if lacking := [real[stem] for stem in real if stem not in guessed]:
        raise InputError(
            f"{predicted}: no prediction for {len(lacking)} of {len(real)} files, such as {lacking[0]}"
        )
    if extra := [guessed[stem] for stem in guessed if stem not in real]:
        raise InputError(
            f"{truth}: no truth for {len(extra)} of {len(guessed)} predictions, such as {extra[0]}"
        )
    videos = {
        stem: _score_pair(
            read_annotation(real[stem], tier), read_annotation(guessed[stem], tier), fps
        )
        for stem in real
    }
    return {"summary": mean_scores(videos.values()), "videos": videos}


def _files(location: str) -> dict[str, str]:
    if location.endswith(".bundle"):  # Its paths are somebody else's, so only the file names count.
        return {
            path.stem: storage.join(location, "../../groundTruth", path.name)
            for _, path in listed_paths(location)
        }
    if storage.is_file(location):
        return {PurePath(location).stem: location}
    files: dict[str, str] = {}
    for path in visible_files(location):
        here = storage.join(location, str(path))
        if (
            path.suffix.lower() in SUFFIXES
            and path.name != "mapping.txt"
            and files.setdefault(path.stem, here) != here
        ):
            raise InputError(f"{files[path.stem]} and {here}: two label files for one video")
    if not files:
        raise InputError(f"{location}: no such file, and no folder of label files")
    return files


def _score_pair(truth: Annotation, predicted: Annotation, fps: float | None) -> Scores:
    """Only frames with a true label are scored. One of those with no predicted label counts as wrong."""
    for clash in case_clashes("label", label_places([truth, predicted])):
        raise InputError(clash)
    if (
        len({all(map(str.isdecimal, labels.gestures)) for labels in (truth, predicted)}) > 1
        and not truth.gestures & predicted.gestures
    ):
        raise InputError(
            f"{predicted.location} and {truth.location}: one has names and one numbers; add a mapping.txt"
        )
    fps = fps or truth.fps or predicted.fps
    if truth.unit != predicted.unit and fps is None:
        raise InputError(
            f"{truth.location} is in {truth.unit} and {predicted.location} in {predicted.unit}; give --fps"
        )
    rate = fps or TICKS_PER_SECOND
    length = round(truth.end * (rate if truth.unit == "seconds" else 1))
    if length > MAX_FRAMES:
        raise InputError(f"{truth.location}: past the limit of {MAX_FRAMES:,} frames")
    needed, given = (
        length - truth.step + 1,
        predicted.lengths[0] if predicted.lengths else predicted.end,
    )
    too_short = predicted.lengths and predicted.lengths[-1] < needed
    if too_short or (truth.lengths and predicted.unit == "frames" and given > truth.lengths[-1]):
        raise InputError(
            f"{predicted.location}: has {given} frames, but {truth.location} has {needed}"
        )
    length = min(length, predicted.lengths[-1]) if predicted.lengths else length
    frames = np.arange(length)
    real, guess = (labels.labels_at(frames, frames / rate) for labels in (truth, predicted))
    scored = real != UNLABELLED
    if not scored.any():
        raise InputError(f"{truth.location}: no frame falls within a segment")
    return score(real[scored], guess[scored])

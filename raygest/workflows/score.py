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
    """Scores two label files, or two folders whose files are matched by stem.

    Gives each video's scores under `videos`, and their mean under `summary`.
    """
    truth = storage.absolute(truth)
    predicted = storage.absolute(predicted)
    videos = {}
    for stem, (true_file, predicted_file) in _pairs(truth, predicted).items():
        true_labels = read_annotation(true_file, tier)
        predicted_labels = read_annotation(predicted_file, tier)
        videos[stem] = _score_pair(true_labels, predicted_labels, fps)
    return {"summary": mean_scores(videos.values()), "videos": videos}


def _pairs(truth: str, predicted: str) -> dict[str, tuple[str, str]]:
    """Each video's true and predicted label file, by stem. Every file must have its partner."""
    real = _files(truth)
    guessed = _files(predicted)
    are_single_files = list(real.values()) == [truth] and list(guessed.values()) == [predicted]
    if are_single_files:  # Their stems need not match.
        guessed = dict.fromkeys(real, predicted)
    lacking = [real[stem] for stem in real if stem not in guessed]
    if lacking:
        raise InputError(
            f"{predicted}: no prediction for {len(lacking)} of {len(real)} files, "
            f"such as {lacking[0]}"
        )
    extra = [guessed[stem] for stem in guessed if stem not in real]
    if extra:
        raise InputError(
            f"{truth}: no truth for {len(extra)} of {len(guessed)} predictions, such as {extra[0]}"
        )
    return {stem: (real[stem], guessed[stem]) for stem in real}


def _files(location: str) -> dict[str, str]:
    """The label files that a bundle, a single file or a folder stands for, by stem."""
    if location.endswith(".bundle"):  # Its paths are somebody else's, so only the file names count.
        return {
            path.stem: storage.join(location, "../../groundTruth", path.name)
            for _, path in listed_paths(location)
        }
    if storage.is_file(location):
        return {PurePath(location).stem: location}
    files: dict[str, str] = {}
    for path in visible_files(location):
        if path.suffix.lower() not in SUFFIXES or path.name == "mapping.txt":
            continue
        file = storage.join(location, str(path))
        first = files.setdefault(path.stem, file)
        if first != file:
            raise InputError(f"{first} and {file}: two label files for one video")
    if not files:
        raise InputError(f"{location}: no such file, and no folder of label files")
    return files


def _score_pair(truth: Annotation, predicted: Annotation, fps: float | None) -> Scores:
    """Scores one video on the frames that have a true label.

    One of those with no predicted label counts as wrong.
    """
    _require_comparable_labels(truth, predicted)
    fps = fps or truth.fps or predicted.fps
    if truth.unit != predicted.unit and fps is None:
        raise InputError(
            f"{truth.location} is in {truth.unit} and {predicted.location} in {predicted.unit}; "
            "give --fps"
        )
    rate = fps or TICKS_PER_SECOND
    frames = np.arange(_frames_to_score(truth, predicted, rate))
    seconds = frames / rate
    real = truth.labels_at(frames, seconds)
    guess = predicted.labels_at(frames, seconds)
    scored = real != UNLABELLED
    if not scored.any():
        raise InputError(f"{truth.location}: no frame falls within a segment")
    return score(real[scored], guess[scored])


def _require_comparable_labels(truth: Annotation, predicted: Annotation) -> None:
    """Refuses labels that differ only in case, and names in one file with numbers in the other."""
    clash = next(case_clashes("label", label_places([truth, predicted])), None)
    if clash:
        raise InputError(clash)
    only_one_is_numeric = _is_numeric(truth) != _is_numeric(predicted)
    if only_one_is_numeric and truth.gestures.isdisjoint(predicted.gestures):
        raise InputError(
            f"{predicted.location} and {truth.location}: one has names and one numbers; "
            "add a mapping.txt"
        )


def _is_numeric(annotation: Annotation) -> bool:
    return all(gesture.isdecimal() for gesture in annotation.gestures)


def _frames_to_score(truth: Annotation, predicted: Annotation, rate: float) -> int:
    """How many frames are compared. Refuses a prediction for a video of another length."""
    length = round(truth.end * rate if truth.unit == "seconds" else truth.end)
    if length > MAX_FRAMES:
        raise InputError(f"{truth.location}: past the limit of {MAX_FRAMES:,} frames")
    needed = length - truth.step + 1
    given = predicted.lengths[0] if predicted.lengths else predicted.end
    too_short = predicted.lengths and predicted.lengths[-1] < needed
    too_long = truth.lengths and predicted.unit == "frames" and given > truth.lengths[-1]
    if too_short or too_long:
        raise InputError(
            f"{predicted.location}: has {given} frames, but {truth.location} has {needed}"
        )
    if predicted.lengths:
        return min(length, predicted.lengths[-1])
    return length

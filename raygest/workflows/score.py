"""Scores label files from any tool against the truth."""

from collections import Counter
from pathlib import PurePath
from typing import Any

import numpy as np

from raygest import storage
from raygest.data.annotations import SUFFIXES, UNLABELLED, Annotation, read_annotation
from raygest.data.annotations.segments import MAX_FRAMES
from raygest.data.dataset import label_places
from raygest.data.entries import visible_files
from raygest.data.names import spelling_clashes
from raygest.data.split_files import listed_paths
from raygest.errors import InputError
from raygest.metrics.scores import Scores, mean_scores, score
from raygest.text import examples

TICKS_PER_SECOND = 100  # Where both files are in seconds and no frame rate is given.


def score_files(
    truth: str, predicted: str, fps: float | None = None, tier: str = ""
) -> dict[str, Any]:
    """Scores two label files, or two folders whose files are matched by stem or else by path.

    Gives each video's scores under `videos`, their mean under `summary`, and `notes`.
    """
    truth = storage.absolute(truth)
    predicted = storage.absolute(predicted)
    notes: list[str] = []
    first_files: dict[str, str] = {}
    videos = {}
    for name, files in _pairs(truth, predicted, notes).items():
        true_labels, predicted_labels = (read_annotation(file, tier, fps=fps) for file in files)
        if true_labels.is_uncorrected:
            note = "the truth is a model's uncorrected prediction, so this is no accuracy"
            first_files.setdefault(note, true_labels.location)
        videos[name] = _score_pair(true_labels, predicted_labels, fps)
        for each in (true_labels, predicted_labels):
            first_files = dict.fromkeys(each.notes, each.location) | first_files
    notes += [f"{file}: {note}" for note, file in first_files.items()]
    return {"summary": mean_scores(videos.values()), "videos": videos, "notes": notes}


def _pairs(truth: str, predicted: str, notes: list[str]) -> dict[str, tuple[str, str]]:
    """Each video's true and predicted label file, by its name. Every file must have its partner."""
    if storage.is_file(truth) and storage.is_file(predicted) and not _is_bundle(truth, predicted):
        return {PurePath(truth).stem: (truth, predicted)}  # Their stems need not match.
    true_files = _files(truth, notes)
    predicted_files = _files(predicted, notes)
    counts = [Counter(path.stem for path in files) for files in (true_files, predicted_files)]
    alike = {stem for count in counts for stem in count if count[stem] > 1}
    real = _by_name(true_files, alike)
    guessed = _by_name(predicted_files, alike)
    lacking = [real[name] for name in real if name not in guessed]
    if lacking:
        raise InputError(
            f"{predicted}: no prediction for {len(lacking)} of {len(real)} files, "
            f"such as {lacking[0]}"
        )
    extra = [guessed[name] for name in guessed if name not in real]
    if extra:
        raise InputError(
            f"{truth}: no truth for {len(extra)} of {len(guessed)} predictions, such as {extra[0]}"
        )
    return {name: (real[name], guessed[name]) for name in real}


def _is_bundle(*locations: str) -> bool:
    return any(location.endswith(".bundle") for location in locations)


def _files(location: str, notes: list[str]) -> dict[PurePath, str]:
    """The label files that a bundle, a single file or a folder stands for, by relative path."""
    if _is_bundle(location):  # Its paths are somebody else's, so only the file names count.
        return {
            PurePath(path.name): storage.join(location, "../../groundTruth", path.name)
            for _, path in listed_paths(location)
        }
    if storage.is_file(location):
        return {PurePath(PurePath(location).name): location}
    paths = [path for path in visible_files(location) if path.name != "mapping.txt"]
    # SAR-RARP50 has each video's labels twice, and scores the sampled ones.
    doubles = {
        path.with_name("action_continuous.txt") for path in paths if path.stem == "action_discrete"
    }
    files = {
        path: storage.join(location, str(path))
        for path in paths
        if path.suffix.lower() in SUFFIXES and path not in doubles
    }
    if not files:
        raise InputError(f"{location}: no such file, and no folder of label files")
    unused = [path for path in paths if path not in files]
    if unused:
        notes.append(f"{location}: not used: {examples(unused)}")
    return files


def _by_name(files: dict[PurePath, str], alike: set[str]) -> dict[str, str]:
    """The files by their stems, or by their paths where several have one stem."""
    by_name: dict[str, str] = {}
    for path, file in files.items():
        needs_folder = path.stem in alike or path.stem == "action_discrete"
        name = str(path.with_suffix("")) if needs_folder else path.stem
        first = by_name.setdefault(name, file)
        if first != file:
            raise InputError(f"{first} and {file}: two label files for one video")
    return by_name


def _score_pair(truth: Annotation, predicted: Annotation, fps: float | None) -> Scores:
    """Scores one video on the frames that have a true label.

    One of those with no predicted label counts as wrong.
    """
    _require_comparable_labels(truth, predicted)
    if truth.needs_fps != predicted.needs_fps or truth.fps != predicted.fps:
        truth = _off_the_tools_clock(truth, fps)
        predicted = _off_the_tools_clock(predicted, fps)
    if truth.unit != predicted.unit and fps is None:
        raise InputError(
            f"{truth.location} is in {truth.unit} and {predicted.location} in {predicted.unit}; "
            "give --fps"
        )
    rate = fps or TICKS_PER_SECOND
    if truth.runs_to_end and predicted.runs_to_end:
        raise InputError(f"{truth.location} and {predicted.location}: neither says when it ends")
    truth = truth.ending_at(_end_of(predicted, truth.unit, rate))
    predicted = predicted.ending_at(_end_of(truth, predicted.unit, rate))
    frames = np.arange(_frames_to_score(truth, predicted, rate))
    seconds = frames / rate
    real = truth.labels_at(frames, seconds)
    guess = predicted.labels_at(frames, seconds)
    scored = real != UNLABELLED
    if not scored.any():
        raise InputError(f"{truth.location}: no frame falls within a segment")
    return score(real[scored], guess[scored])


def _off_the_tools_clock(annotation: Annotation, fps: float | None) -> Annotation:
    """An annotation in seconds, if its tool counted frames at a rate of its own."""
    if not annotation.needs_fps:
        return annotation
    rate = annotation.fps or fps
    if rate is None:
        raise InputError(f"{annotation.location}: does not say its frame rate; give --fps")
    return annotation.in_seconds(rate)


def _end_of(annotation: Annotation, unit: str, rate: float) -> float:
    if annotation.unit == unit:
        return annotation.end
    return round(annotation.end * rate) if unit == "frames" else annotation.end / rate


def _require_comparable_labels(truth: Annotation, predicted: Annotation) -> None:
    """Refuses two spellings of one label, and names in one file with numbers in the other."""
    clash = next(spelling_clashes("label", label_places([truth, predicted])), None)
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

"""Opens one entry's video, annotation and feature file, and fits them to each other."""

import re
from dataclasses import replace

import numpy as np

from raygest.data.annotations import UNLABELLED, Annotation
from raygest.data.entries import CatalogEntry
from raygest.data.feature_tables import read_numbers
from raygest.data.features import RATE_HINT, FeatureFile, FeatureUse, beside_video, without_video
from raygest.data.fitting import fitted, labels_on
from raygest.data.inspection import Inspection, inspect
from raygest.data.recording import Recording, rhythms_of
from raygest.errors import InputError

MS_TCN_FPS = 15  # The rate of the features that come with MS-TCN, whose files do not say.
# In the manifest's column `labelled_by`.
A_MODEL = re.compile(r"(model|raygest|predict|machine|auto(matic\w*)?\b)", re.IGNORECASE)
NOBODY = re.compile(r"|-|\?|n/?a|nan|none|nobody|unknown", re.IGNORECASE)
ANY_FPS = 1000  # Will do to find an annotation's own faults.


def open_entry(library: str, use: FeatureUse, entry: CatalogEntry) -> Recording | list[str]:
    """An entry as a recording, or its problems."""
    problems = []
    inspection = None
    if entry.has_video:
        try:
            inspection = inspect(entry.video, library)
        except InputError as error:
            problems.append(str(error))
    try:
        annotation = None
        if entry.annotation:
            own_fps = inspection.fps if inspection else entry.features_fps or use.stated_fps
            annotation = entry.annotation(entry.fps or own_fps or ANY_FPS)
        if problems:
            return problems
        if inspection:
            return _with_video(entry, inspection, annotation, use)
        return _without_video(entry, annotation, use)
    except InputError as error:
        return [*problems, str(error)]


def _with_video(
    entry: CatalogEntry, inspection: Inspection, annotation: Annotation | None, use: FeatureUse
) -> Recording:
    if annotation:
        annotation = fitted(annotation, entry.video, inspection, entry.fps)
    if not entry.features:
        return _recording(entry, inspection, annotation, None)
    rates = use.rates(entry.features_fps, of_labels=entry.fps)
    file = beside_video(entry.features, entry.video, inspection, rates, use).set_down()
    if annotation and file.lacking > 1:
        is_after = inspection.seconds >= file.end_seconds - 0.5 / inspection.fps
        if np.any(labels_on(annotation, inspection)[is_after] != UNLABELLED):
            raise InputError(
                f"{file.location}: ends {file.lacking} rows before {entry.video}, "
                f"and before its labels do; if they belong together, {RATE_HINT}"
            )
    return _recording(entry, inspection, annotation, file)


def _without_video(
    entry: CatalogEntry, annotation: Annotation | None, use: FeatureUse
) -> Recording:
    numbers = read_numbers(entry.video)
    fps = entry.features_fps or use.stated_fps or numbers.fps or entry.fps or use.usual_fps
    notes: tuple[str, ...] = ()
    if fps is None:
        if annotation and (annotation.unit == "seconds" or annotation.needs_fps):
            raise InputError(f"{entry.video}: has no video to take its times from; {RATE_HINT}")
        fps = MS_TCN_FPS
        notes = (f"its features are taken to have {fps} rows a second; features_fps sets that",)
    expected_rows = None
    if annotation and annotation.lengths:
        expected_rows = annotation.lengths[0] * fps / (entry.fps or fps)
    file = without_video(
        entry.video,
        numbers,
        fps,
        use,
        expected_rows=expected_rows,
        is_transposed=entry.is_transposed,
    ).set_down()
    inspection = file.as_inspection()
    if annotation:
        if annotation.lengths and not entry.fps and inspection.frames not in annotation.lengths:
            notes += ("is one frame longer or shorter than its features",)
        annotation = fitted(annotation, entry.video, inspection, entry.fps)
        annotation = replace(annotation, notes=annotation.notes + notes)
    return _recording(entry, inspection, annotation, file)


def _recording(
    entry: CatalogEntry,
    inspection: Inspection,
    annotation: Annotation | None,
    features: FeatureFile | None,
) -> Recording:
    labels = labels_on(annotation, inspection) if annotation else np.array([UNLABELLED])
    is_model_labelled = bool(annotation and annotation.is_uncorrected)
    if annotation and not NOBODY.fullmatch(entry.labelled_by):
        if is_model_labelled and not A_MODEL.match(entry.labelled_by):
            note = "is a model's prediction without a change, but labelled_by names a person"
            annotation = replace(annotation, notes=(*annotation.notes, note))
        is_model_labelled = bool(A_MODEL.match(entry.labelled_by))
    return Recording(
        name=entry.name,
        video=entry.video,
        user=entry.user,
        trial=entry.trial,
        annotation=annotation,
        labelled_frames=int(np.sum(labels != UNLABELLED)),
        frames=inspection.frames,
        duration_seconds=inspection.end_seconds - float(inspection.seconds[0]),
        aspect=inspection.aspect,
        quirks=inspection.quirks,
        sha256=inspection.sha256,
        pictures_sha256=inspection.pictures_sha256,
        rhythms=rhythms_of(annotation, labels),
        features=features,
        split=entry.split,
        is_model_labelled=is_model_labelled,
    )

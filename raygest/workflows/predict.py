"""Predictions for files and live sources, in this process."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.data import feature_tables
from raygest.data.annotations.matching import VIDEO_SUFFIXES
from raygest.data.entries import visible_files
from raygest.data.framing import framing_for
from raygest.data.live import live_samples
from raygest.data.recording import CAMERA
from raygest.data.sampling import Sampler
from raygest.errors import InputError
from raygest.inference.labelling import PredictedVideo, labelling_interface
from raygest.inference.model import Model
from raygest.inference.outputs import Segment
from raygest.inference.stream import Update
from raygest.inference.writers import FORMATS

OVERLAY_SUFFIX = ".gestures.mp4"
INTERFACE = "labelling-interface.xml"
LONGEST_BACKLOG = 3  # Of live samples that each still get their own answer.


def find_videos(given: Sequence[str], *, are_feature_files: bool) -> dict[str, str]:
    """Each file that is named or lies below a named folder, with the name for its results."""
    found = {}
    for name in given:
        location = storage.absolute(name)
        paths = [] if storage.is_file(location) else visible_files(location)
        wanted = sorted(path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES)
        if are_feature_files:
            wanted = _feature_files_among(paths)
        if paths and not wanted:
            kind = "feature file" if are_feature_files else "video"
            raise InputError(f"{name}: the folder holds no {kind}")
        if not paths:
            found[name] = PurePath(name).stem
        for path in wanted:
            found[f"{name.rstrip('/')}/{path}"] = str(path.with_suffix(""))
    return found


def predict_files(
    model: Model,
    videos: Mapping[str, str],
    *,
    mode: str | None,
    features: str | None,
    form: str,
    out: str | None,
    overlay: bool,
) -> Iterator[PredictedVideo | InputError]:
    """Each video's segments, or what is wrong with it. With `out`, they are also written there.

    `videos` are those of `find_videos`. `features` is a video's feature file, or a folder of them.
    """
    mode = model.choose_mode(mode)
    if (overlay or form == "label-studio") and not model.recipe.reads_video and not features:
        option = "--overlay" if overlay else "--format label-studio"
        raise InputError(f"{option} needs the video; give it, with its feature file as --features")
    feature_files = _feature_files(videos, features) if features else {}
    suffix = ".json" if form == "json" else FORMATS[form][0]
    stems = {}
    if out:
        out = storage.absolute(out)
        stems = {video: storage.join(out, name) for video, name in videos.items()}
        _require_free(list(stems.values()), [suffix, OVERLAY_SUFFIX] if overlay else [suffix])
    if out and form == "label-studio":
        interface = labelling_interface(model.gestures)
        storage.write_own({storage.join(out, INTERFACE): interface.encode()})
    for video in videos:
        try:
            outputs, timeline = model.read_video(video, [mode], feature_files.get(video))
        except InputError as error:
            yield error
            continue
        segments = model.segments(outputs, timeline, mode)
        predicted = PredictedVideo(video, segments, timeline.fps, model.gestures)
        if out:
            storage.write_bytes(stems[video] + suffix, _as_text(predicted, form).encode())
        if overlay:
            _write_overlay(video, segments, model.gestures, stems[video] + OVERLAY_SUFFIX)
        yield predicted


def predict_live(model: Model, source: str, mode: str | None) -> Iterator[tuple[Update, int]]:
    """Updates as they happen, each with the number of frames that were skipped to keep up."""
    stream = model.stream(mode=mode)
    stream.warm_up()
    sampler = Sampler(model.recipe.fps, framing_for(model.recipe))
    pictures_kept = max(stream.span, LONGEST_BACKLOG)
    for backlog in live_samples(source, sampler, pictures_kept):
        if len(backlog) > LONGEST_BACKLOG:
            yield stream.catch_up(backlog), len(backlog) - 1
            continue
        for sample in backlog:
            yield stream.take([sample]), 0
    yield stream.finish(), 0


def as_record(predicted: PredictedVideo) -> dict[str, Any]:
    """A video's entry in the JSON format."""
    return {"video": predicted.video, "segments": list(map(asdict, predicted.segments))}


def _feature_files(videos: Mapping[str, str], features: str) -> dict[str, str]:
    """Each video's feature file: the one that is given, or that of its name in a folder."""
    location = storage.absolute(features)
    if storage.is_file(location) and len(videos) == 1:
        return dict.fromkeys(videos, location)
    by_stem: dict[str, list[PurePath]] = {}
    for path in _feature_files_among(visible_files(location)):
        by_stem.setdefault(path.stem, []).append(path)
    files = {}
    for video in videos:
        stem = PurePath(video).stem
        found = by_stem.get(stem) or by_stem.get(CAMERA.sub("", stem), [])
        if len(found) != 1:
            raise InputError(f"{features}: expected one feature file for {video}, not {len(found)}")
        files[video] = storage.join(location, str(found[0]))
    return files


def _feature_files_among(paths: Sequence[PurePath]) -> list[PurePath]:
    """The arrays, or if there are none the tables, which might also be annotations."""
    arrays = [path for path in paths if path.suffix.lower() == ".npy"]
    return sorted(arrays or [p for p in paths if p.suffix.lower() in feature_tables.SUFFIXES])


def _require_free(stems: Sequence[str], suffixes: Sequence[str]) -> None:
    """Refuses names under which one file would replace another."""
    for stem, count in Counter(stems).items():
        if count > 1:
            raise InputError(
                f"{stem}{suffixes[0]}: two of the videos have this name, "
                "so one result would be lost"
            )
        for suffix in suffixes:
            if storage.is_file(stem + suffix):  # It may well be an annotation.
                raise InputError(
                    f"{stem}{suffix}: exists already, and may hold corrections; "
                    "give --out another folder"
                )


def _as_text(predicted: PredictedVideo, form: str) -> str:
    if form == "json":
        return json.dumps([as_record(predicted)], indent=1)
    _, write = FORMATS[form]
    return write(predicted)


def _write_overlay(
    video: str, segments: Sequence[Segment], gestures: list[str], location: str
) -> None:
    from raygest.inference.overlay import write_overlay  # Importing matplotlib is slow.

    with storage.reading(storage.absolute(video)) as source, storage.writing(location) as target:
        write_overlay(source, video, segments, gestures, target)

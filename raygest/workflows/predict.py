"""Predictions for files and live sources, in this process."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.data.framing import framing_for
from raygest.data.live import live_samples
from raygest.data.sampling import Sampler
from raygest.errors import InputError
from raygest.inference.model import Model
from raygest.inference.outputs import Segment
from raygest.inference.stream import Update
from raygest.inference.writers import FORMATS

OVERLAY_SUFFIX = ".gestures.mp4"
LONGEST_BACKLOG = 3  # Of live samples that each still get their own answer.


def predict_files(
    model: Model,
    videos: Sequence[str],
    *,
    mode: str | None,
    form: str,
    out: str | None,
    overlay: bool,
) -> Iterator[tuple[str, list[Segment] | InputError]]:
    """Each video's segments, or what is wrong with it. With `out`, they are also written there."""
    mode = model.choose_mode(mode)
    suffix = ".json" if form == "json" else FORMATS[form][0]
    stems = {}
    if out:
        stems = {
            video: storage.join(storage.absolute(out), PurePath(video).stem) for video in videos
        }
        _require_free(list(stems.values()), [suffix, OVERLAY_SUFFIX] if overlay else [suffix])
    for video in videos:
        try:
            segments = model.predict(video, mode)
        except InputError as error:
            yield video, error
            continue
        if out:
            storage.write_bytes(stems[video] + suffix, _as_text(video, segments, form).encode())
        if overlay:
            _write_overlay(video, segments, model.gestures, stems[video] + OVERLAY_SUFFIX)
        yield video, segments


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


def as_record(video: str, segments: Sequence[Segment]) -> dict[str, Any]:
    """A video's entry in the JSON format."""
    return {"video": video, "segments": [asdict(segment) for segment in segments]}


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
                    f"{stem}{suffix}: exists already; remove it, or give --out another folder"
                )


def _as_text(video: str, segments: Sequence[Segment], form: str) -> str:
    if form == "json":
        return json.dumps([as_record(video, segments)], indent=1)
    _, write = FORMATS[form]
    return write(segments)


def _write_overlay(
    video: str, segments: Sequence[Segment], gestures: list[str], location: str
) -> None:
    from raygest.inference.overlay import write_overlay  # Importing matplotlib is slow.

    with storage.reading(storage.absolute(video)) as source, storage.writing(location) as target:
        write_overlay(source, video, segments, gestures, target)

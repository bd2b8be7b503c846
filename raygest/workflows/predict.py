"""Predictions for files and live sources, in this process."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from raygest import storage
from raygest.data.live import live_samples
from raygest.errors import InputError
from raygest.inference.model import Model
from raygest.inference.outputs import Segment
from raygest.inference.stream import Update
from raygest.inference.writers import FORMATS


def predict_files(
    model: Model, videos: Sequence[str], mode: str, form: str, out: str | None, overlay: bool
) -> Iterator[tuple[str, list[Segment] | InputError]]:
    """Each video's segments, or what is wrong with it. With `out`, they are also written there."""
    model.require_mode(mode)
    suffix = ".json" if form == "json" else FORMATS[form][0]
    targets = (
        {video: storage.join(storage.absolute(out), PurePath(video).stem) for video in videos}
        if out
        else {}
    )
    if twice := [target for target, count in Counter(targets.values()).items() if count > 1]:
        raise InputError(
            f"{twice[0]}{suffix}: two of the videos have this name, so one result would be lost"
        )
    for target in targets.values():
        for location in [target + suffix] + [target + ".gestures.mp4"] * overlay:
            if storage.is_file(location):  # It may well be an annotation.
                raise InputError(
                    f"{location}: exists already; remove it, or give --out another folder"
                )
    for video in videos:
        try:
            segments = model.predict(video, mode)
        except InputError as error:
            yield video, error
            continue
        if out:
            text = (
                json.dumps([as_record(video, segments)], indent=1)
                if form == "json"
                else FORMATS[form][1](segments)
            )
            storage.write_bytes(targets[video] + suffix, text.encode())
        if overlay:
            from raygest.inference.overlay import write_overlay

            with (
                storage.reading(storage.absolute(video)) as source,
                storage.writing(targets[video] + ".gestures.mp4") as path,
            ):
                write_overlay(source, video, segments, model.gestures, path)
        yield video, segments


def as_record(video: str, segments: Sequence[Segment]) -> dict[str, Any]:
    return {"video": video, "segments": [asdict(segment) for segment in segments]}


def predict_live(model: Model, source: str) -> Iterator[tuple[Update, int]]:
    """Updates as they happen, each with the number of frames that were skipped before it to keep up."""
    stream = model.stream()
    stream.warm_up()
    for sample, skipped in live_samples(source, model.recipe.fps, model.recipe.stored_side):
        yield stream.take([sample]), skipped
    yield stream.finish(), 0

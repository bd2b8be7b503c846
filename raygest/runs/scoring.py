"""From predictions to scores. Held-out labels first meet predictions here, in the job's driver."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from raygest.config import Recipe
from raygest.data.annotations import UNLABELLED
from raygest.data.recording import Recording
from raygest.decoding.modes import Route
from raygest.metrics.tables import SCHEMA, VideoScores, means_by, split_all


def with_truth(
    unscored: Iterable[pa.Table], recordings: Mapping[str, Recording], repeat: int
) -> Iterator[pa.Table]:
    """The rows of labelled frames with their truth, in a table for each of these videos."""
    for keys, rows in split_all(unscored, ["video"]):
        recording = recordings.get(keys["video"])
        if recording is None:
            continue
        truth = recording.labels_at(rows["frame"].to_numpy(), rows["seconds"].to_numpy())
        columns = {name: rows[name] for name in ("video", "mode", "frame", "seconds", "predicted")}
        columns["user"] = pa.repeat(recording.user, len(rows))
        columns["repeat"] = pa.repeat(repeat, len(rows))
        columns["truth"] = truth
        yield pa.table(columns, schema=SCHEMA).filter(truth != UNLABELLED)


def mostly_unfamiliar(unscored: Iterable[pa.Table]) -> list[str]:
    """The videos in tables of predictions of which most frames are flagged."""
    return [
        keys["video"]
        for keys, rows in split_all(unscored, ["video"])
        if "unfamiliar" in rows.column_names and rows["unfamiliar"].to_numpy().mean() > 0.5
    ]


def summary_of(
    scores: Sequence[VideoScores], recipes: Sequence[Recipe]
) -> dict[str, dict[str, Any]]:
    """Each mode's mean scores, and the furthest that it looks ahead under any of the recipes."""
    summary = {}
    for mode, means in means_by("mode", scores).items():
        look_aheads = [Route.of(mode, recipe).look_ahead_seconds for recipe in recipes]
        bounded = [seconds for seconds in look_aheads if seconds is not None]
        summary[mode] = {**means, "look_ahead_seconds": max(bounded, default=None)}
    return summary

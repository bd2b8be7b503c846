"""From predictions to a run's results. Held-out labels first meet predictions here, in the job's driver."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raygest.config import Recipe
from raygest.data.annotations import UNLABELLED
from raygest.data.dataset import Recording
from raygest.decoding.modes import look_ahead_seconds
from raygest.metrics.tables import SCHEMA, VideoScores, means_by, split


def with_truth(unscored: pa.Table, recordings: Mapping[str, Recording], repeat: int) -> pa.Table:
    """The rows of labelled frames, with their truth."""
    tables = [SCHEMA.empty_table()]
    for keys, rows in split(unscored, ["video"]):
        recording = recordings[keys["video"]]
        truth = recording.labels_at(rows["frame"].to_numpy(), rows["seconds"].to_numpy())
        added = {
            "user": pa.repeat(recording.user, len(rows)),
            "repeat": pa.repeat(repeat, len(rows)),
            "truth": truth,
        }
        table = pa.table(
            [added[name] if name in added else rows[name] for name in SCHEMA.names], schema=SCHEMA
        )
        tables.append(table.filter(truth != UNLABELLED))
    return pa.concat_tables(tables)


def summary_of(
    entries: Sequence[VideoScores], recipes: Sequence[Recipe]
) -> dict[str, dict[str, Any]]:
    """Each mode's mean scores, and the furthest that it looks ahead under any of the recipes."""
    summary = {}
    for mode, scores in means_by("mode", entries).items():
        delays = [
            seconds
            for recipe in recipes
            if (seconds := look_ahead_seconds(mode, recipe)) is not None
        ]
        summary[mode] = {**scores, "look_ahead_seconds": max(delays, default=None)}
    return summary

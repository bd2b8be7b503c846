"""Scores of a table of predictions, which has a row for each scored frame and mode."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygest.metrics.scores import Scores, gesture_f1, mean_scores, runs, score

SCHEMA = pa.schema(
    {
        "video": pa.string(),
        "user": pa.string(),
        "repeat": pa.int64(),
        "mode": pa.string(),
        "frame": pa.int64(),
        "seconds": pa.float64(),
        "truth": pa.string(),
        "predicted": pa.string(),
    }
)
SEQUENCE = ("video", "user", "repeat", "mode")

VideoScores = dict[
    str, Any
]  # The keys in SEQUENCE, with the `scores` and the F1 of the `gestures` of that sequence.


def split(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    """Runs of neighbouring rows that agree in the columns, each with those values."""
    if len(table):
        codes = [
            table[column].combine_chunks().dictionary_encode().indices.to_numpy()
            for column in columns
        ]
        ends = np.unique(np.concatenate([runs(code)[1] for code in codes])).tolist()
        for start, end in zip([0, *ends], ends, strict=False):
            yield (
                {column: table[column][start].as_py() for column in columns},
                table.slice(start, end - start),
            )


def score_sequences(predictions: pa.Table) -> list[VideoScores]:
    entries = []
    for keys, rows in split(predictions, SEQUENCE):
        truth, predicted = (rows[column].to_numpy() for column in ("truth", "predicted"))
        entries.append(
            keys | {"scores": score(truth, predicted), "gestures": gesture_f1(truth, predicted)}
        )
    return entries


def means_by(key: str, entries: Iterable[VideoScores], of: str = "scores") -> dict[Any, Scores]:
    """The plain mean over videos and repeats, as in the paper: frames are never pooled."""
    groups: dict[Any, list[Scores]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry[of])
    return {value: mean_scores(group) for value, group in groups.items()}

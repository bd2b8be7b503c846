"""Scores of a table of predictions, which has a row for each scored frame and mode."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygest.metrics.scores import Scores, gesture_f1, mean_scores, score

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

# The keys in SEQUENCE, with the `scores` and the F1 of the `gestures` of that sequence.
VideoScores = dict[str, Any]


def split(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    """Runs of neighbouring rows that agree in the columns, each with those values."""
    if len(table) == 0:
        return
    changes = np.zeros(len(table) - 1, bool)
    for column in columns:
        changes |= pc.not_equal(table[column][1:], table[column][:-1]).to_numpy().astype(bool)
    starts = (np.flatnonzero(changes) + 1).tolist()
    for start, end in itertools.pairwise([0, *starts, len(table)]):
        values = {column: table[column][start].as_py() for column in columns}
        yield values, table.slice(start, end - start)


def split_all(
    tables: Iterable[pa.Table], columns: Sequence[str]
) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    """As `split` of the tables end to end, with only one run in memory at a time."""
    parts = (part for table in tables for part in split(table, columns))
    for values, alike in itertools.groupby(parts, key=lambda part: part[0]):
        yield values, pa.concat_tables(rows for _, rows in alike)


def probabilities_in(rows: pa.Table) -> np.ndarray:
    """[rows, gestures], from a model's own table of predictions."""
    return rows["probabilities"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)


def score_sequences(predictions: Iterable[pa.Table]) -> list[VideoScores]:
    """The scores of each video, repeat and mode in tables of predictions."""
    entries = []
    for keys, rows in split_all(predictions, SEQUENCE):
        truth = rows["truth"].to_numpy()
        predicted = rows["predicted"].to_numpy()
        scores = score(truth, predicted)
        gestures = gesture_f1(truth, predicted)
        entries.append(keys | {"scores": scores, "gestures": gestures})
    return entries


def means_by(key: str, entries: Iterable[VideoScores], of: str = "scores") -> dict[Any, Scores]:
    """The mean `scores` or `gestures` of the entries, for each value of `key`.

    It is the plain mean over videos and repeats, as in the paper: frames are never pooled.
    """
    groups: dict[Any, list[Scores]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry[of])
    return {value: mean_scores(group) for value, group in groups.items()}

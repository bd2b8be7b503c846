"""What a report says about one run, worked out from its results and predictions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygest.data.dataset import natural_order
from raygest.metrics.scores import headline_mode, runs
from raygest.metrics.tables import VideoScores, split

GAP_STEPS = 2.5  # Scored frames that lie further apart than this many usual steps have unlabelled ones between.


class Track(NamedTuple):
    """The scored frames of one video in one mode. Labels are indices into the run's gestures."""

    user: str
    seconds: np.ndarray
    durations: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray

    def spans(self, labels: np.ndarray) -> Iterator[tuple[int, float, float]]:
        """The label, start and end of each segment."""
        ends = self.seconds + self.durations
        gaps = np.cumsum(np.r_[False, self.seconds[1:] > ends[:-1] + 1e-6])
        for first, after in zip(*runs(labels + (labels.max() + 1) * gaps), strict=True):
            yield labels[first], self.seconds[first], ends[after - 1]


@dataclass
class Findings:
    name: str
    results: dict[str, Any]
    predictions: pa.Table

    @property
    def modes(self) -> list[str]:
        return list(self.results["summary"])

    @property
    def mode(self) -> str:
        return headline_mode(self.modes)

    @property
    def hashes(self) -> dict[str, dict[str, str]]:
        """Of each video and its annotation."""
        return self.results.get("hashes") or self.results["settings"]["data"]

    @property
    def is_suturing(self) -> bool:
        names = [entry["video"] for entry in self.results["videos"]]
        return bool(names) and all(re.match(r"Suturing_[B-I]00[1-5]", name) for name in names)

    @cached_property
    def users(self) -> list[str]:
        return natural_order({entry["user"] for entry in self.results["videos"]})

    @cached_property
    def gestures(self) -> list[str]:
        return natural_order(
            {
                name
                for side in ("truth", "predicted")
                for name in self.predictions[side].unique().to_pylist()
            }
        )

    def entries(self, mode: str) -> list[VideoScores]:
        return [entry for entry in self.results["videos"] if entry["mode"] == mode]

    @cached_property
    def tracks(self) -> dict[str, dict[str, Track]]:
        """By video and mode, of the first repeat."""
        tracks: dict[str, dict[str, Track]] = {}
        for keys, rows in split(
            self.predictions.filter(pc.field("repeat") == 0), ["video", "mode", "user"]
        ):
            seconds = rows["seconds"].to_numpy()
            steps = np.diff(seconds)
            usual = (
                np.median(steps) if len(steps) else 1 / self.results["settings"]["recipe"]["fps"]
            )
            durations = np.r_[np.where(steps > GAP_STEPS * usual, usual, steps), usual]
            tracks.setdefault(keys["video"], {})[keys["mode"]] = Track(
                keys["user"], seconds, durations, *self._codes(rows)
            )
        return tracks

    def confusion(self) -> np.ndarray:
        """Frames by true and predicted gesture, over all repeats."""
        counts = np.zeros((len(self.gestures),) * 2)
        np.add.at(counts, self._codes(self.predictions.filter(pc.field("mode") == self.mode)), 1)
        return counts

    def seconds_per_video(self, side: str) -> np.ndarray:
        """By user and gesture. `side` is `truth` or `predicted`."""
        seconds, videos = (
            np.zeros((len(self.users), len(self.gestures))),
            np.zeros((len(self.users), 1)),
        )
        rows = {user: row for row, user in enumerate(self.users)}
        for track in (modes[self.mode] for modes in self.tracks.values()):
            seconds[rows[track.user]] += np.bincount(
                getattr(track, side), track.durations, len(self.gestures)
            )
            videos[rows[track.user]] += 1
        return seconds / videos

    def transitions(self, side: str) -> np.ndarray:
        """How often the gesture of a column follows that of a row."""
        counts = np.zeros((len(self.gestures),) * 2)
        for labels in (getattr(modes[self.mode], side) for modes in self.tracks.values()):
            order = labels[runs(labels)[0]]
            np.add.at(counts, (order[:-1], order[1:]), 1)
        return counts

    def _codes(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        names = pa.array(self.gestures)
        return pc.index_in(rows["truth"], names).to_numpy(), pc.index_in(
            rows["predicted"], names
        ).to_numpy()

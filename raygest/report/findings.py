"""What a report says about one run, worked out from its results and predictions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygest.data.names import natural_order
from raygest.data.recording import SUTURING
from raygest.metrics.scores import headline_mode, runs
from raygest.metrics.tables import VideoScores, means_by, split_all

# Scored frames that lie further apart than this many usual steps have unlabelled ones between.
GAP_STEPS = 2.5
WORST_IN_EVERY_MODE = 40  # So many videos are shown in each mode, and the rest in one.


class Track(NamedTuple):
    """The scored frames of one video in one mode. Labels are indices into the run's gestures."""

    user: str
    seconds: np.ndarray
    durations: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray

    def spans(self, labels: np.ndarray) -> Iterator[tuple[int, float, float]]:
        """The label, start and end of each segment. An unlabelled gap ends a segment."""
        end_seconds = self.seconds + self.durations
        follows_gap = np.r_[False, self.seconds[1:] > end_seconds[:-1] + 1e-6]
        gaps_so_far = np.cumsum(follows_gap)
        # The offset makes a gesture before a gap differ from the same gesture after it.
        offset_labels = labels + (labels.max() + 1) * gaps_so_far
        starts, ends = runs(offset_labels)
        for start, end in zip(starts, ends, strict=True):
            yield labels[start], self.seconds[start], end_seconds[end - 1]


@dataclass
class Findings:
    """A run's results and predictions, with the statistics that a report draws from them."""

    name: str
    results: dict[str, Any]
    predictions: Callable[[], Iterable[pa.Table]]
    """Reads the rows in parts, as all of them may not fit the memory."""

    @property
    def modes(self) -> list[str]:
        """The decoding modes that were scored. There are none if no video has a score."""
        return list(self.results["summary"])

    @property
    def mode(self) -> str:
        """The mode that stands for the run where there is room for only one."""
        return headline_mode(self.modes)

    @property
    def hashes(self) -> dict[str, dict[str, str]]:
        """The hashes of each video and of its annotation, by the video's name."""
        return self.results.get("hashes") or self.results["settings"]["data"]

    @property
    def is_suturing(self) -> bool:
        """Whether there are scored videos, and all are named as JIGSAWS Suturing trials."""
        names = [entry["video"] for entry in self.results["videos"]]
        if not names:
            return False
        return all(SUTURING.match(name) for name in names)

    @cached_property
    def users(self) -> list[str]:
        """The users of the scored videos, in natural order."""
        return natural_order({entry["user"] for entry in self.results["videos"]})

    @cached_property
    def gestures(self) -> list[str]:
        """The gestures that were annotated or predicted, in natural order."""
        gestures = set()
        for rows in self.predictions():
            gestures.update(rows["truth"].unique().to_pylist())
            gestures.update(rows["predicted"].unique().to_pylist())
        return natural_order(gestures)

    @cached_property
    def worst_first(self) -> dict[str, float]:
        """The accuracy of each video in the first repeat, from the lowest to the highest."""
        first_repeat = [entry for entry in self.entries(self.mode) if entry["repeat"] == 0]
        scores = means_by("video", first_repeat)
        names = sorted(scores, key=lambda name: scores[name]["accuracy"])
        return {name: scores[name]["accuracy"] for name in names}

    def entries(self, mode: str) -> list[VideoScores]:
        """The scores of each video and repeat in one mode."""
        return [entry for entry in self.results["videos"] if entry["mode"] == mode]

    @cached_property
    def tracks(self) -> dict[str, dict[str, Track]]:
        """The tracks of the first repeat, by video and then by each mode that is shown."""
        tracks: dict[str, dict[str, Track]] = {}
        worst = list(self.worst_first)[:WORST_IN_EVERY_MODE]
        is_shown = (pc.field("mode") == self.mode) | pc.field("video").isin(worst)
        shown = (rows.filter((pc.field("repeat") == 0) & is_shown) for rows in self.predictions())
        for keys, rows in split_all(shown, ["video", "mode", "user"]):
            seconds = rows["seconds"].to_numpy()
            truth, predicted = self._gesture_indices(rows)
            by_mode = tracks.setdefault(keys["video"], {})
            by_mode[keys["mode"]] = Track(
                user=keys["user"],
                seconds=seconds,
                durations=self._durations(seconds),
                truth=truth,
                predicted=predicted,
            )
        return tracks

    def confusion(self) -> np.ndarray:
        """The confusion matrix: frames by true and predicted gesture, over all repeats."""
        counts = np.zeros((len(self.gestures), len(self.gestures)))
        for rows in self.predictions():
            in_mode = rows.filter(pc.field("mode") == self.mode)
            np.add.at(counts, self._gesture_indices(in_mode), 1)
        return counts

    def seconds_per_video(self, side: str) -> np.ndarray:
        """The seconds that each user (row) spends on each gesture (column) in an average video.

        `side` is `truth` or `predicted`.
        """
        seconds = np.zeros((len(self.users), len(self.gestures)))
        videos = np.zeros((len(self.users), 1))
        row_of_user = {user: row for row, user in enumerate(self.users)}
        for by_mode in self.tracks.values():
            track = by_mode[self.mode]
            labels = getattr(track, side)
            row = row_of_user[track.user]
            seconds[row] += np.bincount(
                labels, weights=track.durations, minlength=len(self.gestures)
            )
            videos[row] += 1
        return seconds / videos

    def transitions(self, side: str) -> np.ndarray:
        """How often the gesture of a column follows that of a row.

        `side` is `truth` or `predicted`.
        """
        counts = np.zeros((len(self.gestures), len(self.gestures)))
        for by_mode in self.tracks.values():
            labels = getattr(by_mode[self.mode], side)
            starts, _ = runs(labels)
            segment_labels = labels[starts]
            np.add.at(counts, (segment_labels[:-1], segment_labels[1:]), 1)
        return counts

    def _durations(self, seconds: np.ndarray) -> np.ndarray:
        """How long each frame lasts: until the next, or one usual step at a gap or the end."""
        steps = np.diff(seconds)
        if len(steps) > 0:
            usual_step = np.median(steps)
        else:
            usual_step = 1 / self.results["settings"]["recipe"]["fps"]
        is_gap = steps > GAP_STEPS * usual_step
        return np.r_[np.where(is_gap, usual_step, steps), usual_step]

    def _gesture_indices(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The true and the predicted labels of the rows, as indices into the gestures."""
        names = pa.array(self.gestures)
        truth = pc.index_in(rows["truth"], names).to_numpy()
        predicted = pc.index_in(rows["predicted"], names).to_numpy()
        return truth, predicted

"""Truth and predictions as coloured ribbons, worst video first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raygest.metrics.tables import means_by
from raygest.report.findings import Findings, Track

UNITS = 2000  # Across a ribbon. Finer than a screen, and a bound on the page's size.
WORST_IN_EVERY_MODE = 40


class Ribbon(NamedTuple):
    title: str
    paths: dict[int, str]  # An SVG path for each gesture, along y = 0.


class VideoRibbons(NamedTuple):
    name: str
    user: str
    accuracy: float
    seconds: float
    ribbons: list[Ribbon]


def ribbons_of(run: Findings) -> Iterator[VideoRibbons]:
    scores = means_by("video", (entry for entry in run.entries(run.mode) if entry["repeat"] == 0))
    for rank, name in enumerate(sorted(scores, key=lambda name: scores[name]["accuracy"])):
        tracks = run.tracks[name]
        main, seconds = (
            tracks[run.mode],
            max(track.seconds[-1] + track.durations[-1] for track in tracks.values()),
        )
        modes = tracks if rank < WORST_IN_EVERY_MODE else {run.mode: main}
        ribbons = [Ribbon("annotated", _paths(main, main.truth, seconds))]
        ribbons += [
            Ribbon(mode, _paths(track, track.predicted, seconds)) for mode, track in modes.items()
        ]
        yield VideoRibbons(name, main.user, scores[name]["accuracy"], seconds, ribbons)


def _paths(track: Track, labels: np.ndarray, seconds: float) -> dict[int, str]:
    paths: dict[int, str] = {}
    for label, start, end in track.spans(labels):
        left, right = round(UNITS * start / seconds), round(UNITS * end / seconds)
        if right > left:
            paths[label] = f"{paths.get(label, '')}M{left} 0H{right}"
    return paths

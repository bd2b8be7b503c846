"""Truth and predictions as coloured ribbons, worst video first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raygest.report.findings import Findings, Track

UNITS = 2000  # Across a ribbon. Finer than a screen, and a bound on the page's size.


class Ribbon(NamedTuple):
    """A video's timeline, coloured by the annotated gestures or by those that a mode predicted."""

    title: str
    paths: dict[int, str]  # An SVG path for each gesture, along y = 0.


class VideoRibbons(NamedTuple):
    """The ribbons of one video, the annotated one first, and the facts for their caption."""

    name: str
    user: str
    accuracy: float
    seconds: float
    ribbons: list[Ribbon]


def ribbons_of(run: Findings) -> Iterator[VideoRibbons]:
    """The ribbons of each video in the first repeat, from the lowest accuracy to the highest."""
    for name, accuracy in run.worst_first.items():
        tracks = run.tracks[name]
        headline = tracks[run.mode]
        seconds = max(track.seconds[-1] + track.durations[-1] for track in tracks.values())
        ribbons = [Ribbon("annotated", _paths(headline, headline.truth, seconds))]
        for mode, track in tracks.items():
            ribbons.append(Ribbon(mode, _paths(track, track.predicted, seconds)))
        yield VideoRibbons(
            name=name,
            user=headline.user,
            accuracy=accuracy,
            seconds=seconds,
            ribbons=ribbons,
        )


def _paths(track: Track, labels: np.ndarray, seconds: float) -> dict[int, str]:
    """An SVG path through the segments of each gesture, on a ribbon that spans `seconds`."""
    paths: dict[int, str] = {}
    for label, start, end in track.spans(labels):
        left = round(UNITS * start / seconds)
        right = round(UNITS * end / seconds)
        if right > left:
            paths[label] = paths.get(label, "") + f"M{left} 0H{right}"
    return paths

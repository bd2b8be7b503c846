"""A feature file, laid on its video's timeline. One whose length does not fit is refused."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from raygest.config import Recipe
from raygest.data.feature_tables import MAX_CHANNELS, Headings, Numbers, read_numbers
from raygest.data.inspection import Inspection
from raygest.data.sampling import SLACK_SECONDS
from raygest.data.timeline import Timeline
from raygest.errors import InputError

# Recorders stop a moment apart: JIGSAWS's videos have up to 17 frames more than its kinematics.
SHORTFALL_SECONDS = 1
SAME_RATE = 0.01  # The share by which rounded times may put a rate off.
RATE_HINT = "give the rate of its rows as `features_fps`, in the manifest or the recipe"


@dataclass(frozen=True)
class FeatureUse:
    """Which feature files are read, and what is known of them beforehand."""

    wanted: Literal["none", "listed", "all"] = "none"
    """`listed` takes those that a manifest names. With `all`, every video needs one."""
    stated_fps: float | None = None
    usual_fps: float | None = None
    """The rate of the files that a model was trained on."""
    channels: int | None = None
    """The numbers that a model takes for each frame."""
    headings: Headings = ()
    """Those of the files that a model was trained on."""

    @classmethod
    def of(cls, recipe: Recipe) -> "FeatureUse":
        """The use that training under a recipe makes of them."""
        if recipe.reads_feature_files:
            return cls("all", recipe.features_fps or None)
        return cls("listed" if recipe.features == "auto" else "none", recipe.features_fps or None)

    def rates(self, own: float | None = None, of_labels: float | None = None) -> list[float | None]:
        """The rates that a video's file may have. None stands for a row for each frame."""
        if own or self.stated_fps:
            return [own or self.stated_fps]
        return [None, *filter(None, [of_labels, self.usual_fps])]


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """A feature file that has been checked."""

    location: str
    values: np.ndarray | None
    """[rows, channels], until it is `set_down`."""
    channels: int
    is_transposed: bool
    """Whether it has a column for each frame, as MS-TCN's files do."""
    fps: float
    """Rows in a second."""
    frames: np.ndarray
    """The source frame of each row."""
    seconds: np.ndarray
    """The time of each row."""
    lacking: int = 0
    """The rows by which it ends before its video. It is -1 if it has one too many."""
    headings: Headings = ()
    sha256: str = ""
    """Of its numbers once it is `set_down`, so saving it anew changes nothing."""

    def set_down(self) -> "FeatureFile":
        """The same with a hash in place of its numbers, which are then read when they are used."""
        assert self.values is not None
        return replace(self, values=None, sha256=_sha256(self.values))

    def require_headings(self, headings: Headings, whose: str) -> None:
        """Refuses a file whose columns are headed otherwise. Those without headings pass."""
        for own, expected in zip(self.headings, headings, strict=False):
            if own != expected:
                raise InputError(
                    f"{self.location}: has the column {own!r} instead of {expected!r} in {whose}"
                )

    @property
    def end_seconds(self) -> float:
        """When the last row ends."""
        return float(self.seconds[-1] + 1 / self.fps)

    @property
    def timeline(self) -> Timeline:
        """The source frames up to its last row, at an even pace."""
        frames = self.frames[-1] + 1
        return Timeline(np.linspace(self.seconds[0], self.seconds[-1], frames), self.fps)

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """[moments, channels]: the newest row at each, of the very numbers that were checked."""
        values = self.values
        if values is None:
            numbers = read_numbers(self.location).values
            values = numbers.T if self.is_transposed else numbers
            if _sha256(values) != self.sha256:
                raise InputError(f"{self.location}: the file changed after it was checked")
        return values[_newest(self.seconds, seconds)]

    def sampled(self, fps: float) -> tuple[np.ndarray, np.ndarray]:
        """The source frame and the time of the newest row at each tick of a steady clock."""
        last_tick = max(len(self.frames) / self.fps - SLACK_SECONDS, 1e-9)
        rows = _newest(np.arange(len(self.frames)) / self.fps, np.arange(0, last_tick, 1 / fps))
        return self.frames[rows], self.seconds[rows]

    def as_inspection(self) -> Inspection:
        """What stands for the video where there is none."""
        return Inspection(
            sha256=self.sha256,
            pictures_sha256=self.sha256,
            seconds=self.seconds,
            fps=self.fps,
            aspect=1,
            lists_its_frames=True,
            quirks={},
        )


def without_video(
    location: str,
    numbers: Numbers,
    fps: float,
    use: FeatureUse,
    *,
    expected_rows: float | None = None,
    is_transposed: bool = False,
) -> FeatureFile:
    """A file whose rows are the frames. It is turned round if only that fits what is known."""
    shape = numbers.values.shape
    ways = _ways_round(location, shape, use.channels, first=is_transposed)
    fitting = [way for way in ways if expected_rows and abs(shape[way] - expected_rows) <= 1]
    return _at_rate(location, numbers, fps, use, is_transposed=(fitting or ways)[0])


def beside_video(
    location: str, video: str, timeline: Timeline, rates: Sequence[float | None], use: FeatureUse
) -> FeatureFile:
    """A file on a video's timeline, at the rate that fits best: its own, or one of `rates`."""
    numbers = read_numbers(location)
    shape = numbers.values.shape
    ways = _ways_round(location, shape, use.channels)
    if (
        numbers.fps
        and rates[0] is None
        and not math.isclose(numbers.fps, timeline.fps, rel_tol=SAME_RATE)
    ):
        rates = [numbers.fps]
    misfits = {
        (way, rate): _rows_due(timeline, rate) - shape[way] for way in ways for rate in rates
    }
    for (way, rate), lacking in sorted(misfits.items(), key=lambda misfit: abs(misfit[1])):
        fps = rate or timeline.fps
        # Channels must not pass for frames by chance, so only rows may fall short.
        most_lacking = 1 if way and not use.channels else max(1, SHORTFALL_SECONDS * fps)
        if -1 <= lacking <= most_lacking:
            alone = _at_rate(location, numbers, fps, use, is_transposed=way)
            return replace(_on_timeline(alone, timeline, rate), lacking=lacking)
    due = _rows_due(timeline, rates[0])
    needs = f"needs {due} at {rates[0]:g} a second" if rates[0] else f"has {due} frames"
    raise InputError(
        f"{location}: has {shape[ways[0]]} rows, but {video} {needs}; "
        f"if they belong together, {RATE_HINT}"
    )


def _ways_round(
    location: str, shape: tuple[int, ...], channels: int | None, first: bool = False
) -> list[bool]:
    """The values of `is_transposed` that give so many channels."""
    ways = [way for way in (first, not first) if channels in (None, shape[not way])]
    if not ways:
        raise InputError(
            f"{location}: has the shape {list(shape)}, "
            f"but the model takes {channels} numbers for each frame"
        )
    return ways


def _at_rate(
    location: str, numbers: Numbers, fps: float, use: FeatureUse, *, is_transposed: bool
) -> FeatureFile:
    values = numbers.values.T if is_transposed else numbers.values
    rows, channels = values.shape
    if channels > MAX_CHANNELS:
        raise InputError(f"{location}: past the limit of {MAX_CHANNELS:,} channels")
    if numbers.fps and not math.isclose(numbers.fps, fps, rel_tol=SAME_RATE):
        raise InputError(
            f"{location}: by its times it has {numbers.fps:g} rows a second, not {fps:g}"
        )
    frames = np.arange(rows)
    file = FeatureFile(
        location=location,
        values=values,
        channels=channels,
        is_transposed=is_transposed,
        fps=fps,
        frames=frames,
        seconds=frames / fps,
        headings=numbers.headings,
    )
    file.require_headings(use.headings, "the model's training files")
    return file


def _rows_due(timeline: Timeline, rate: float | None) -> int:
    if rate is None:
        return timeline.frames
    return round(float(timeline.end_seconds - timeline.seconds[0]) * rate)


def _on_timeline(alone: FeatureFile, timeline: Timeline, rate: float | None) -> FeatureFile:
    if rate is None:
        frames = np.minimum(alone.frames, timeline.frames - 1)
        seconds = timeline.seconds[frames]
    else:
        seconds = timeline.seconds[0] + alone.seconds
        frames = _newest(timeline.seconds, seconds)
    return replace(alone, frames=frames, seconds=seconds)


def _newest(starts: np.ndarray, moments: np.ndarray) -> np.ndarray:
    return np.maximum(np.searchsorted(starts, moments + SLACK_SECONDS, "right") - 1, 0)


def _sha256(values: np.ndarray) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()

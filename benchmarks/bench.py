"""What the benchmarks share: their input, a clock and the form of a result."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from raygest.config import Recipe
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.folds import Fold, make_folds
from raygest.data.framing import centre
from raygest.data.store import ensure_stored
from raygest.device.hardware import Hardware
from raygest.training.job import FoldJob

GPU_WARM_UP_CALLS = 6


class Row(NamedTuple):
    """One measurement."""

    what: str
    value: float
    unit: str
    ratio: str = ""


@dataclass(kw_only=True)
class Bench:
    """The settings of a benchmark run, with real frames to run it on."""

    data: str
    recipe_name: str
    recipe: Recipe
    hardware: Hardware
    scratch: Path
    seconds: float
    """The least time for each timing."""
    minutes: float
    """The length of the long video."""

    @cached_property
    def dataset(self) -> Dataset:
        """DATA, checked."""
        dataset = read_dataset(self.data)
        dataset.require_sound()
        return dataset

    @cached_property
    def job(self) -> FoldJob:
        """A fold of three real training videos."""
        recordings = make_folds(self.dataset)[0].train[:3]
        stored = {}
        for recording in recordings:
            stored[recording.sha256], _ = ensure_stored(str(self.scratch), self.recipe, recording)
        fold = Fold("bench", recordings, ())
        return FoldJob.of(fold, self.recipe, stored, folder=str(self.scratch / "fold"))

    def frames(self, count: int) -> np.ndarray:
        """Consecutive real pictures of the recipe's size."""
        video = self.job.train[0].stored
        pictures = video.read(np.arange(count) % len(video.frames))
        return np.stack([centre(picture, self.recipe.size) for picture in pictures])

    def time(self, call: Callable[[], object], burst: int = 1) -> float:
        """The median seconds for a call. A GPU is only waited for after each burst of calls."""
        if not self.hardware.is_gpu:
            burst = 1
        for _ in range(GPU_WARM_UP_CALLS if self.hardware.is_gpu else 1):
            call()
        timings: list[float] = []
        while sum(timings) < self.seconds or len(timings) < 3:
            self._wait()
            start = time.perf_counter()
            for _ in range(burst):
                call()
            self._wait()
            timings.append(time.perf_counter() - start)
        return statistics.median(timings) / burst

    def _wait(self) -> None:
        if self.hardware.is_gpu:
            torch.cuda.synchronize()


def seconds_for(call: Callable[[], object]) -> float:
    """The time that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def against_best(stock: dict[str, float], ours: dict[str, float], unit: str) -> list[Row]:
    """Rows of rates, or of times in ms, with our speed as a multiple of the best stock one."""
    rows = [Row(what, value, unit) for what, value in stock.items()]
    for what, value in ours.items():
        ratio = min(stock.values()) / value if unit == "ms" else value / max(stock.values())
        rows.append(Row(what, value, unit, f"{ratio:.2f}x the best stock"))
    return rows

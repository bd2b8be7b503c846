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
from raygest.data.folds import make_folds
from raygest.data.store import ensure_stored
from raygest.data.video import centre
from raygest.device import Hardware
from raygest.training.job import FoldJob


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    ratio: str = ""


@dataclass
class Bench:
    data: str
    recipe: Recipe
    hardware: Hardware
    scratch: Path
    seconds: float  # For each timing.
    minutes: float  # Of the long video.

    @cached_property
    def dataset(self) -> Dataset:
        dataset = read_dataset(self.data)
        dataset.require_sound()
        return dataset

    @cached_property
    def job(self) -> FoldJob:
        """A fold of three real training videos and one to predict."""
        fold = make_folds(self.dataset)[0]
        fold = type(fold)(fold.name, fold.train[:3], fold.test[:1])
        clips = {
            r.sha256: ensure_stored(str(self.scratch), self.recipe, r)[0]
            for r in (*fold.train, *fold.test)
        }
        return FoldJob.of(fold, 0, self.recipe, clips, None, str(self.scratch / "fold"))

    def frames(self, count: int, side: int) -> np.ndarray:
        clip = self.job.train[0].clip
        return np.stack(
            [centre(picture, side) for picture in clip.read(np.arange(count) % len(clip.frames))]
        )

    def time(self, call: Callable[[], object], burst: int = 1) -> float:
        """The median seconds for a call. A GPU is only waited for after each burst of calls."""
        burst, warm_up = (burst, 6) if self.hardware.is_gpu else (1, 1)
        for _ in range(warm_up):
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


def against_best(stock: dict[str, float], ours: dict[str, float], unit: str) -> list[Row]:
    """Rows of rates, or of times in ms, with our speed as a multiple of the best stock one."""
    rows = [Row(what, value, unit) for what, value in stock.items()]
    for what, value in ours.items():
        ratio = min(stock.values()) / value if unit == "ms" else value / max(stock.values())
        rows.append(Row(what, value, unit, f"{ratio:.2f}x the best stock"))
    return rows

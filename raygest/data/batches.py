"""Pixels from the frame store, in blocks, for training and for prediction.

A batch source has a length and makes block `i` on request, in any process. A loader turns it into
an ordered stream: `in_process` does so here, and Ray Data does so with several processes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from raygest.config import Recipe
from raygest.data.framing import centre
from raygest.data.plan import LabelledVideo, Plan, VideoView, plan_epoch

# Large, because Ray Data spends tens of milliseconds on a block of any size.
BLOCK_BYTES = 100 << 20

Block = dict[str, np.ndarray]
"""Arrays with a common first axis, as Ray Data passes them on."""


class BatchSource(Protocol):
    """Numbered blocks, each of which can be made on its own."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Block: ...


Loader = Callable[[BatchSource], Iterator[Block]]


def in_process(source: BatchSource) -> Iterator[Block]:
    """The loader that makes each block here, when it is wanted."""
    return (source[index] for index in range(len(source)))


def steps_of(blocks: Iterator[Block]) -> Iterator[Block]:
    """The batches within training blocks."""
    for block in blocks:
        for step in range(len(block["pixels"])):
            yield {key: array[step] for key, array in block.items()}


def worker_rows(batch_size: int, rank: int, workers: int) -> np.ndarray:
    """A worker's rows of the global batch. Rows go in pairs, which are mixup's partners."""
    pairs = np.array_split(np.arange(0, batch_size, 2), workers)[rank].tolist()
    return np.arange(pairs[0], min(pairs[-1] + 2, batch_size))


@dataclass(eq=False)
class TrainingBatches:
    """One worker's rows of every step from `first_step` on. A block's first axis is the step."""

    videos: Sequence[LabelledVideo]
    recipe: Recipe
    frame_offsets: Sequence[int]
    """The frames that the network sees."""
    columns: int
    """How many frames it answers for."""
    seed: int
    first_step: int
    rows: np.ndarray
    _plans: dict[int, Plan] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self._first_steps())

    def __getitem__(self, index: int) -> Block:
        first_steps = self._first_steps()
        first = first_steps[index]
        steps = range(first, min(first + first_steps.step, first_steps.stop))
        pixels = np.empty((len(steps), *self._batch_shape()), np.uint8)
        batches = [self._gather(step, into) for step, into in zip(steps, pixels, strict=True)]
        others = {key: np.stack([batch[key] for batch in batches]) for key in batches[0]}
        return {"pixels": pixels, **others}

    def _batch_shape(self) -> tuple[int, ...]:
        side = self.recipe.stored_side
        return len(self.rows), len(self.frame_offsets), side, side, 3

    def _first_steps(self) -> range:
        steps_per_block = max(1, BLOCK_BYTES // int(np.prod(self._batch_shape())))
        return range(self.first_step, self.recipe.steps, steps_per_block)

    def _plan(self, epoch: int) -> Plan:
        if epoch not in self._plans:
            self._plans = {epoch: plan_epoch(self.videos, self.recipe, self.seed, epoch)}
        return self._plans[epoch]

    def _gather(self, step: int, pixels: np.ndarray) -> Block:
        """Fills in the pixels of a step, and returns the rest of its batch."""
        epoch, step_in_epoch = divmod(step, self.recipe.steps_per_epoch)
        plan = self._plan(epoch)
        rows = step_in_epoch * self.recipe.batch_size + self.rows
        seen = plan.positions(rows, self.frame_offsets).tolist()
        answered = plan.positions(rows, range(1 - self.columns, 1))
        side = self.recipe.stored_side
        classes = []
        for snippet, row in enumerate(rows):
            video = self.videos[plan.video[row]]
            left, top = plan.corner[row].tolist()
            for frame, picture in enumerate(video.stored.read(seen[snippet])):
                pixels[snippet, frame] = picture[top : top + side, left : left + side]
            classes.append(video.classes[answered[snippet]])
        return {
            "classes": np.stack(classes),
            "affine": plan.affine[rows],
            "colour": plan.colour[rows],
            "blend": plan.blend[rows],
        }


class PredictionBatches:
    """The pictures of some views, one view after another. A block's first axis is the frame."""

    def __init__(self, views: Sequence[VideoView], size: int) -> None:
        self._views = views
        self._size = size
        self._first_frames = np.cumsum([0] + [len(view.positions) for view in views])
        self._frames_per_block = max(1, BLOCK_BYTES // (size**2 * 3))

    @property
    def frames(self) -> int:
        """The number of pictures in all."""
        return int(self._first_frames[-1])

    def __len__(self) -> int:
        return math.ceil(self.frames / self._frames_per_block)

    def __getitem__(self, index: int) -> Block:
        start = index * self._frames_per_block
        end = start + self._frames_per_block
        pictures: list[np.ndarray] = []
        for view, first in zip(self._views, self._first_frames, strict=False):
            positions = view.positions[max(0, start - first) : max(0, end - first)]
            if len(positions):
                pictures += view.stored.read(positions.tolist())
        return {"pixels": np.stack([centre(picture, self._size) for picture in pictures])}

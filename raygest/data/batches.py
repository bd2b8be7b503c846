"""Blocks of pixels from the frame store, for training and for prediction.

A source of blocks has a length and makes block `i` on request, in any process. A feed turns one into an
ordered stream: `in_process` does so here, and Ray Data does so with several processes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from raygest.config import Recipe
from raygest.data.plan import LabelledVideo, Plan, plan_epoch
from raygest.data.store import StoredVideo
from raygest.data.video import centre

BLOCK_BYTES = (
    100 << 20
)  # Large, because Ray Data spends tens of milliseconds on a block of any size.

Block = dict[str, np.ndarray]


class BatchSource(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Block: ...


Loader = Callable[[BatchSource], Iterator[Block]]


def in_process(blocks: BatchSource) -> Iterator[Block]:
    return (blocks[index] for index in range(len(blocks)))


def steps_of(blocks: Iterator[Block]) -> Iterator[Block]:
    """The batches within training blocks."""
    for block in blocks:
        yield from (
            {key: array[step] for key, array in block.items()}
            for step in range(len(block["pixels"]))
        )


def worker_rows(batch_size: int, rank: int, workers: int) -> np.ndarray:
    """A worker's rows of the global batch. Rows go in pairs, which are mixup's partners."""
    pairs = np.array_split(np.arange(0, batch_size, 2), workers)[rank]
    return np.arange(pairs[0], min(pairs[-1] + 2, batch_size))


@dataclass(eq=False)
class TrainingBatches:
    """One worker's part of every step from `first_step` on. A block's first axis is the step."""

    videos: Sequence[LabelledVideo]
    recipe: Recipe
    seed: int
    first_step: int
    rows: np.ndarray
    _planned: tuple[int, Plan] | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self._starts())

    def __getitem__(self, index: int) -> Block:
        starts, side = self._starts(), self.recipe.stored_side
        steps = range(starts[index], min(starts[index] + starts.step, starts.stop))
        pixels = np.empty(
            (len(steps), len(self.rows), len(self.recipe.offsets), side, side, 3), np.uint8
        )
        details = [self._gather(step, into) for step, into in zip(steps, pixels, strict=True)]
        return {
            "pixels": pixels,
            **{key: np.stack([d[key] for d in details]) for key in details[0]},
        }

    def _starts(self) -> range:
        step_bytes = len(self.rows) * len(self.recipe.offsets) * self.recipe.stored_side**2 * 3
        return range(self.first_step, self.recipe.steps, max(1, BLOCK_BYTES // step_bytes))

    def _gather(self, step: int, pixels: np.ndarray) -> Block:
        epoch, within = divmod(step, self.recipe.steps_per_epoch)
        if self._planned is None or self._planned[0] != epoch:
            self._planned = epoch, plan_epoch(self.videos, self.recipe, self.seed, epoch)
        plan, side = self._planned[1], self.recipe.stored_side
        rows = within * self.recipe.batch_size + self.rows
        classes = []
        for row, snippet in zip(rows, pixels, strict=True):
            video, (left, top) = self.videos[plan.video[row]], plan.corner[row]
            for frame, picture in zip(
                snippet, video.clip.read(plan.positions[row].tolist()), strict=True
            ):
                frame[...] = picture[top : top + side, left : left + side]
            classes.append(video.classes[plan.positions[row]])
        return {
            "classes": np.stack(classes)[
                :, list(map(self.recipe.offsets.index, self.recipe.labelled_offsets))
            ],
            "affine": plan.affine[rows],
            "colour": plan.colour[rows],
            "blend": plan.blend[rows],
        }


class PredictionBatches:
    """The centre of every frame that gets a prediction, clip after clip. A block's first axis is the frame."""

    def __init__(self, clips: Sequence[StoredVideo], recipe: Recipe) -> None:
        self._size = recipe.size
        length = max(1, BLOCK_BYTES // (recipe.size**2 * 3))
        self._pieces = [
            (number, clip, positions[start : start + length])
            for number, clip in enumerate(clips)
            for positions in [range(0, len(clip.frames), recipe.store_stride)]
            for start in range(0, len(positions), length)
        ]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: int) -> Block:
        number, clip, positions = self._pieces[index]
        pixels = np.stack([centre(picture, self._size) for picture in clip.read(positions)])
        return {"pixels": pixels, "clip": np.full(len(pixels), number)}

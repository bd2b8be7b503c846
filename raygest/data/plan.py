"""The plan says what is learnt: for each snippet of an epoch, its frames, crop, colour and blend.

It is a pure function of the seed, the epoch and the training labels. That makes resuming exact, and the
global batch the same for any number of workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raygest.config import Recipe
from raygest.data.store import StoredVideo

IGNORED = -1  # The class of an unlabelled frame.
SCALES = np.array([1, 0.875, 0.75, 0.66])
SCALE_PAIRS = np.array([(i, j) for i in range(4) for j in range(4) if abs(i - j) <= 1])
CORNERS = np.array([(x, y) for x in range(5) for y in range(5) if x % 2 == y % 2]) / 4


@dataclass(frozen=True, eq=False)
class LabelledVideo:
    clip: StoredVideo
    classes: np.ndarray  # One for each stored frame.


@dataclass(frozen=True, eq=False)
class Plan:
    """Each field has a row for each snippet."""

    video: np.ndarray
    positions: np.ndarray  # Stored frames, oldest first.
    corner: np.ndarray  # Left and top of the square that holds the crop, in stored pixels.
    affine: np.ndarray  # [2, 3] from the output to that square, both spanning -1 to 1.
    colour: np.ndarray  # [2, 3] gain and offset of each normalised channel.
    blend: np.ndarray  # The share of the neighbouring snippet that mixup adds.


def plan_epoch(videos: Sequence[LabelledVideo], recipe: Recipe, seed: int, epoch: int) -> Plan:
    random = np.random.default_rng([seed, epoch])
    count = recipe.steps_per_epoch * recipe.batch_size

    def jitter(spread: float, columns: int = 1) -> np.ndarray:
        return recipe.jitter * spread * random.uniform(-1, 1, (count, columns))

    video, anchor = _balanced_draw(videos, count, recipe.balance, random)
    gap = recipe.store_fps / recipe.snippet_fps * np.exp(jitter(0.4))
    last = np.array([len(v.classes) - 1 for v in videos])[video]
    positions = np.clip(
        anchor[:, None] + np.rint(recipe.offsets * gap).astype(int), 0, last[:, None]
    )

    side = recipe.stored_side
    extent = np.array([v.clip.shape[1::-1] for v in videos])[video]
    crop = side * SCALES[SCALE_PAIRS[random.integers(len(SCALE_PAIRS), size=count)]]
    place = random.choice(CORNERS, count) if recipe.crop == "corners" else random.random((count, 2))
    middle = crop / 2 + place * (extent - crop)
    corner = np.clip(np.rint(middle - side / 2), 0, extent - side).astype(int)
    angle = jitter(0.2)[:, 0]
    rotation = np.array(
        [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    ).transpose(2, 0, 1)
    affine = np.dstack([rotation * crop[:, None] / side, 2 * (middle - corner) / side - 1])

    colour = np.stack(
        [np.exp(jitter(0.35) + jitter(0.1, 3)), jitter(0.5) + jitter(0.15, 3)], axis=1
    )
    blend = recipe.mixup * random.random(count) ** 3
    return Plan(video, positions, corner, *(a.astype(np.float32) for a in (affine, colour, blend)))


def _balanced_draw(
    videos: Sequence[LabelledVideo], count: int, balance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Videos, and the frames that snippets answer for.

    A class gets its quota; a draw picks a video that has it, then a frame.
    """
    width = max(v.classes.max() for v in videos) + 1
    frames = np.array(
        [np.bincount(v.classes[v.classes != IGNORED], minlength=width) for v in videos]
    )
    present = np.flatnonzero(frames.any(axis=0))
    shares = np.cumsum(frames.sum(axis=0)[present] ** (1.0 - balance))
    evenly_spaced = (np.arange(count) + random.random()) / count * shares[-1]
    classes = random.permutation(present[np.searchsorted(shares, evenly_spaced)])
    video, anchor = np.empty((2, count), int)
    for label in present:
        rows = np.flatnonzero(classes == label)
        video[rows] = random.choice(np.flatnonzero(frames[:, label]), len(rows))
        for index in np.unique(video[rows]):
            here = rows[video[rows] == index]
            anchor[here] = random.choice(np.flatnonzero(videos[index].classes == label), len(here))
    return video, anchor

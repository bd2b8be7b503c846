"""The plan says what is learnt: for each snippet of an epoch, its frames, crop, colour and blend.

It is a pure function of the seed, the epoch and the training labels. That makes resuming exact,
and the global batch the same for any number of workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raygest.config import Recipe
from raygest.data.store import StoredVideo

IGNORED = -1  # The class of an unlabelled frame.
VIEWS_STREAM = 1 << 30  # Seeds the views, as an epoch's number seeds its plan.
# The paper's crops: each side is one of these shares of `padded_size`, at one of 13 places.
SCALES = np.array([1, 0.875, 0.75, 0.66])
SCALE_PAIRS = np.array([(i, j) for i in range(4) for j in range(4) if abs(i - j) <= 1])
CORNERS = np.array([(x, y) for x in range(5) for y in range(5) if x % 2 == y % 2]) / 4


@dataclass(frozen=True, eq=False)
class LabelledVideo:
    """A stored video, with a class for each of its frames."""

    stored: StoredVideo
    classes: np.ndarray


@dataclass(frozen=True, eq=False)
class Plan:
    """The snippets of an epoch. Each field has a row for each snippet."""

    video: np.ndarray
    anchor: np.ndarray
    """The stored position of the frame that the snippet is for."""
    gap: np.ndarray
    """Stored positions from one frame of the snippet to the next, after time warping."""
    last: np.ndarray
    """The video's last position."""
    corner: np.ndarray
    """Left and top of the square that holds the crop, in stored pixels."""
    affine: np.ndarray
    """[2, 3] from the network's input to that square, both spanning -1 to 1."""
    colour: np.ndarray
    """[2, 3] gain and offset of each normalised channel."""
    blend: np.ndarray
    """The share of the neighbouring snippet that mixup adds."""

    def positions(self, rows: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
        """[rows, offsets]: the stored positions of the frames at offsets from the anchor."""
        distances = np.rint(np.array(offsets) * self.gap[rows, None]).astype(int)
        return np.clip(self.anchor[rows, None] + distances, 0, self.last[rows, None])


@dataclass(frozen=True, eq=False)
class VideoView:
    """A way to show a whole stored video to a trained network."""

    stored: StoredVideo
    positions: np.ndarray
    """The stored frame for each prediction."""
    affine: np.ndarray | None = None
    """[2, 3] from the network's input to the region, if the pictures are warped."""

    @classmethod
    def plain(cls, stored: StoredVideo, recipe: Recipe) -> "VideoView":
        """The video as it is."""
        return cls(stored, np.arange(0, len(stored.frames), recipe.store_stride))


def plan_views(videos: Sequence[StoredVideo], recipe: Recipe, seed: int) -> list[VideoView]:
    """A view of each video with the pace and the crop of a random training snippet."""
    only_the_region = recipe.model_copy(update={"crop_beyond_centre": False})
    jitter = _Jitter(only_the_region, np.random.default_rng([seed, VIEWS_STREAM]), len(videos))
    strides = recipe.store_stride * jitter.pace()
    _, affines = jitter.crops(np.full((len(videos), 2), recipe.size))
    views = []
    for video, stride, affine in zip(videos, strides, affines, strict=True):
        last = len(video.frames) - 1
        positions = np.rint(np.arange(0, last + 0.5, stride)).astype(int).clip(max=last)
        views.append(VideoView(video, positions, affine))
    return views


def plan_epoch(videos: Sequence[LabelledVideo], recipe: Recipe, seed: int, epoch: int) -> Plan:
    """The plan of one epoch."""
    random = np.random.default_rng([seed, epoch])
    count = recipe.steps_per_epoch * recipe.batch_size
    video, anchor = _balanced_draw(videos, count, recipe.balance, random)
    jitter = _Jitter(recipe, random, count)
    gap = recipe.store_fps / recipe.snippet_fps * jitter.pace()
    widths_and_heights = np.array([each.stored.shape[1::-1] for each in videos])
    corner, affine = jitter.crops(widths_and_heights[video])
    colour = jitter.colours()
    blend = recipe.mixup * random.random(count) ** 3
    return Plan(
        video=video,
        anchor=anchor,
        gap=gap,
        last=np.array([len(each.classes) - 1 for each in videos])[video],
        corner=corner,
        affine=affine,
        colour=colour,
        blend=blend.astype(np.float32),
    )


@dataclass(frozen=True)
class _Jitter:
    """Draws the random changes of `count` snippets."""

    recipe: Recipe
    random: np.random.Generator
    count: int

    def pace(self) -> np.ndarray:
        return np.exp(self._uniform(0.4))[:, 0]

    def crops(self, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The plan's `corner` and `affine`, for pictures of these widths and heights.

        Where a crop reaches past the picture, the picture's edge is repeated.
        """
        side = self.recipe.stored_side
        crop, middle = self._sizes_and_middles(extent)
        corner = np.clip(np.rint(middle - side / 2), 0, extent - side).astype(int)
        angle = self._uniform(0.2)[:, 0]
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation.transpose(2, 0, 1) * crop[:, None] / side
        shift = 2 * (middle - corner) / side - 1
        return corner, np.dstack([linear, shift]).astype(np.float32)

    def _sizes_and_middles(self, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each crop's width and height, and the place of its middle, in stored pixels."""
        if self.recipe.crop == "around":
            crop = self.recipe.size * np.exp(self._uniform(0.2)).repeat(2, axis=1)
            return crop, extent / 2 + self.recipe.size * self._uniform(0.06, columns=2)
        pairs = SCALE_PAIRS[self.random.integers(len(SCALE_PAIRS), size=self.count)]
        crop = self.recipe.padded_size * SCALES[pairs]
        if self.recipe.crop == "corners":
            place = self.random.choice(CORNERS, self.count)
        else:
            place = self.random.random((self.count, 2))
        return crop, crop / 2 + place * (extent - crop)

    def colours(self) -> np.ndarray:
        gain = np.exp(self._uniform(0.35) + self._uniform(0.1, columns=3))
        offset = self._uniform(0.5) + self._uniform(0.15, columns=3)
        return np.stack([gain, offset], axis=1).astype(np.float32)

    def _uniform(self, spread: float, columns: int = 1) -> np.ndarray:
        return self.recipe.jitter * spread * self.random.uniform(-1, 1, (self.count, columns))


def _balanced_draw(
    videos: Sequence[LabelledVideo], count: int, balance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The video and the anchor of each snippet.

    Each gesture gets its quota. A draw picks a video that has the gesture, then a frame.
    """
    gestures = max(each.classes.max() for each in videos) + 1
    labelled = [each.classes[each.classes != IGNORED] for each in videos]
    frames = np.array([np.bincount(classes, minlength=gestures) for classes in labelled])
    present = np.flatnonzero(frames.any(axis=0))
    shares = np.cumsum(frames.sum(axis=0)[present] ** (1.0 - balance))
    evenly_spaced = (np.arange(count) + random.random()) / count * shares[-1]
    drawn = random.permutation(present[np.searchsorted(shares, evenly_spaced)])
    video = np.empty(count, int)
    anchor = np.empty(count, int)
    for gesture in present:
        rows = np.flatnonzero(drawn == gesture)
        video[rows] = random.choice(np.flatnonzero(frames[:, gesture]), len(rows))
        for index in np.unique(video[rows]):
            here = rows[video[rows] == index]
            candidates = np.flatnonzero(videos[index].classes == gesture)
            anchor[here] = random.choice(candidates, len(here))
    return video, anchor

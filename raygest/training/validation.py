"""Scores on the validation videos while a network trains, and the weights that scored best."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raygest.config import Recipe
from raygest.data.framing import centre
from raygest.data.plan import IGNORED, LabelledVideo
from raygest.metrics.scores import score
from raygest.models.network import FrameNetwork
from raygest.storage.tensors import below, prefixed, snapshot
from raygest.training.curves import Curve
from raygest.training.worker import Worker

METRICS = ("accuracy", "average_f1")  # The first chooses the best weights.
MOST_POINTS = 10
MOST_SNIPPETS = 2048

Classify = Callable[[Any], np.ndarray]
"""Gives the class that a network predicts for each validation frame."""


class Validation:
    """One network's validation scores, over all labelled frames together.

    With no `truth`, it does nothing.
    """

    def __init__(self, truth: np.ndarray, classify: Classify, *, keeps_best: bool) -> None:
        self._truth = truth
        self._classify = classify
        self._keeps_best = keeps_best
        self._points: list[list[float]] = []  # A step, and each of METRICS.
        self._best: dict[str, Tensor] = {}

    @classmethod
    def none(cls) -> "Validation":
        """For a fold without validation videos."""
        return cls(np.empty(0), lambda network: np.empty(0), keeps_best=False)

    def after(self, done: int, steps: int, network: nn.Module) -> None:
        """Scores the network, if that is due after so many of all steps."""
        is_labelled = self._truth != IGNORED
        is_due = done * MOST_POINTS // steps > (done - 1) * MOST_POINTS // steps
        if not is_due or not is_labelled.any():
            return
        scores = score(self._truth[is_labelled], self._classify(network)[is_labelled])
        point = [done, *(scores[metric] for metric in METRICS)]
        if self._keeps_best and all(point[1] >= earlier[1] for earlier in self._points):
            self._best = snapshot(network.state_dict())
        self._points.append(point)

    def finish(self, network: nn.Module) -> None:
        """Gives the network its best weights, if those are to be kept."""
        if self._best:
            network.load_state_dict(self._best)

    def curves(self, suffix: str = "") -> dict[str, Curve]:
        """The scores so far, under names such as `val_accuracy`."""
        return {
            f"val_{metric}{suffix}": [(int(point[0]), point[column]) for point in self._points]
            for column, metric in enumerate(METRICS, 1)
            if self._points
        }

    def tensors(self) -> dict[str, Tensor]:
        """Its state, for a checkpoint."""
        if not self._points:
            return {}
        points = torch.tensor(self._points, dtype=torch.float64)
        return {"validation": points} | prefixed("best", self._best)

    def restore(self, saved: dict[str, Tensor]) -> None:
        """Takes up the state in a checkpoint."""
        if "validation" in saved:
            self._points = saved["validation"].tolist()
            self._best = below("best", saved)


def of_frame_network(videos: Sequence[LabelledVideo], recipe: Recipe, worker: Worker) -> Validation:
    """Scores an even sample of the labelled frames, small enough to cost little beside training."""
    hardware = worker.hardware
    labelled = [np.flatnonzero(video.classes != IGNORED) for video in videos]
    wanted = min(MOST_SNIPPETS, max(64, recipe.steps * recipe.batch_size // (2 * MOST_POINTS)))
    stride = max(1, sum(map(len, labelled)) // wanted)
    anchors = [
        (video, position)
        for video, positions in zip(videos, labelled, strict=True)
        for position in positions[::stride]
    ]

    def batches(offsets: Sequence[int]) -> Iterator[Tensor]:
        distances = np.array(offsets) * recipe.store_stride * recipe.snippet_stride
        for first in range(0, len(anchors), recipe.batch_size):
            snippets = []
            for video, anchor in anchors[first : first + recipe.batch_size]:
                positions = (anchor + distances).clip(0, len(video.classes) - 1)
                snippets.append(centre(np.stack([*video.stored.read(positions)]), recipe.size))
            yield torch.from_numpy(np.stack(snippets))

    @torch.no_grad()
    def classify(network: FrameNetwork) -> np.ndarray:
        plain = network.exportable()
        classes = []
        for pixels in batches(network.frame_offsets):
            snippets = network.normalisation(pixels.to(hardware.device)).permute(0, 4, 1, 2, 3)
            with hardware.autocast():
                classes.append(plain(snippets)[:, :, -1].argmax(1).cpu().numpy())
        # All take the leader's answers, as rounding could make them keep different weights.
        return worker.group.gather(np.concatenate(classes))[0]

    truth = np.array([video.classes[anchor] for video, anchor in anchors])
    return Validation(truth, classify, keeps_best=recipe.keep == "best")

"""What a fold's workers are given. It holds no held-out label, so none can shape the model."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.data.folds import Fold
from raygest.data.plan import IGNORED, LabelledVideo, VideoView, plan_views
from raygest.data.provenance import Provenance
from raygest.data.recording import gestures_of
from raygest.data.store import StoredVideo
from raygest.decoding.modes import temporal_models
from raygest.errors import InputError
from raygest.metrics.scores import runs
from raygest.models.networks import network_type
from raygest.models.temporal import TEMPORAL_MODELS, OnWindows

# Costs are rough, and in training snippets of the 3D network at 112 px. They weigh the progress
# bar, and decide whether compiling pays.
PREDICTION_SHARE = 0.27  # Of the cost of training on a snippet.
TEMPORAL_COST_PER_FRAME = 0.1
TEMPORAL_COST_PER_STEP = 0.02
PREDICTION = "prediction"


@dataclass(frozen=True)
class InitialWeights:
    """Initial weights in a file that every node can read, and what they learnt from."""

    location: str
    provenance: Provenance = field(default_factory=Provenance)


class LabelledView(NamedTuple):
    """A view of a training video, with the class of each of its frames."""

    view: VideoView
    classes: np.ndarray


@dataclass(frozen=True, eq=False)
class FoldJob:
    """One repeat of one fold: what to learn from, what to predict, and where to write."""

    name: str
    repeat: int
    recipe: Recipe
    gestures: list[str]
    train: list[LabelledVideo]
    provenance: Provenance
    test: dict[str, StoredVideo]
    initial_weights: InitialWeights | None
    folder: str

    @classmethod
    def of(
        cls,
        fold: Fold,
        recipe: Recipe,
        stored: Mapping[str, StoredVideo],
        *,
        folder: str,
        repeat: int = 0,
        initial_weights: InitialWeights | None = None,
    ) -> "FoldJob":
        """The job for a fold. `stored` has its videos, by their hashes."""
        gestures = gestures_of(fold.train)
        class_of = {gesture: number for number, gesture in enumerate(gestures)}
        train = []
        for recording in fold.train:
            video = stored[recording.sha256]
            labels = recording.labels_at(video.frames, video.seconds)
            starts, ends = runs(labels)
            classes = np.array([class_of.get(label, IGNORED) for label in labels[starts]], np.int16)
            train.append(LabelledVideo(video, classes.repeat(ends - starts)))
        if all(np.all(video.classes[:: recipe.store_stride] == IGNORED) for video in train):
            raise InputError(
                f"fold {fold.name}: at fps={recipe.fps:g}, no training frame falls within a segment"
            )
        inherited = initial_weights.provenance if initial_weights else Provenance()
        return cls(
            name=fold.name,
            repeat=repeat,
            recipe=recipe,
            gestures=gestures,
            train=train,
            provenance=inherited.with_training(fold.train, recipe.chosen_on),
            test={recording.name: stored[recording.sha256] for recording in fold.test},
            initial_weights=initial_weights,
            folder=folder,
        )

    @property
    def seed(self) -> int:
        """The seed of every random choice, from the recipe's seed, the fold and the repeat."""
        identity = json.dumps([self.recipe.seed, self.name, self.repeat])
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4])

    @cached_property
    def scaled_recipe(self) -> Recipe:
        """The recipe, with its training lengths for this fold's amount of labelled video."""
        labelled = sum(int(np.sum(video.classes != IGNORED)) for video in self.train)
        return self.recipe.scaled_to(labelled / self.recipe.store_fps)

    def test_views(self) -> list[VideoView]:
        """The held-out videos as they are."""
        return [VideoView.plain(video, self.recipe) for video in self.test.values()]

    def training_views(self) -> dict[int, list[LabelledView]]:
        """What the temporal models learn from, by their `views`. At 0, videos are as they are."""
        found = {}
        for count in {augmented_views(name) for name in temporal_models(self.recipe)}:
            videos = self.train * max(1, count)
            stored = [video.stored for video in videos]
            if count:
                views = plan_views(stored, self.recipe, self.seed)
            else:
                views = [VideoView.plain(video, self.recipe) for video in stored]
            found[count] = [
                LabelledView(view, video.classes[view.positions])
                for view, video in zip(views, videos, strict=True)
            ]
        return dict(sorted(found.items()))

    def stage_costs(self) -> dict[str, float]:
        """The cost of each frame network's training, of predicting, and of each temporal model."""
        recipe = self.scaled_recipe
        costs = {}
        for stage in recipe.stages():
            costs[stage.network] = stage.steps * stage.batch_size * _snippet_cost(stage)
        frames = sum(len(view.positions) for view in self.test_views())
        for views in self.training_views().values():
            frames += sum(len(view.classes) for view in views)
        costs[PREDICTION] = frames * PREDICTION_SHARE * _snippet_cost(recipe)
        training_frames = sum(len(video.classes) for video in self.train) / recipe.store_stride
        for name in temporal_models(recipe):
            training = TEMPORAL_MODELS[name].training
            if isinstance(training, OnWindows):
                cost = training.steps * TEMPORAL_COST_PER_STEP
            else:
                cost = training_frames * TEMPORAL_COST_PER_FRAME
            costs[name] = cost * recipe.temporal_effort
        return costs


JobMaker = Callable[[], FoldJob]
"""Makes a job when it is due. Makers share their videos, where each job has its own labels."""


def augmented_views(temporal_model: str) -> int:
    """How many augmented views of each video a temporal model learns from, if any."""
    training = TEMPORAL_MODELS[temporal_model].training
    return training.views if isinstance(training, OnWindows) else 0


def _snippet_cost(recipe: Recipe) -> float:
    return network_type(recipe).cost * (recipe.size / 112) ** 2

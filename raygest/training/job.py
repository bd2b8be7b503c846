"""What a fold's workers are given. It holds no test label, so none can shape the model."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raygest.config import Recipe
from raygest.data.annotations import UNLABELLED
from raygest.data.folds import Fold
from raygest.data.plan import IGNORED, LabelledVideo, VideoView, plan_views
from raygest.data.provenance import Provenance, fingerprints_of
from raygest.data.recording import Recording, gestures_of
from raygest.data.store import StoredVideo
from raygest.decoding.modes import temporal_models
from raygest.errors import InputError
from raygest.metrics.scores import runs
from raygest.models.networks import network_type
from raygest.models.temporal import OnWindows, temporal_design
from raygest.own_code import source_sha256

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
    """The videos to predict in the end, by name. The validation videos come first."""
    initial_weights: InitialWeights | None
    folder: str
    validation: Sequence[LabelledVideo] = ()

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
        code_sha256: str | None = None,
    ) -> "FoldJob":
        """The job for a fold. `stored` has its videos, by their hashes.

        `code_sha256` is that of the user's own classes, as the run began with them.
        """
        if code_sha256 and code_sha256 != source_sha256(recipe.own_classes):
            raise InputError(
                f"{' and '.join(recipe.own_classes)}: the source changed during the run; "
                "undo the edit to resume it, or repeat the command to start anew"
            )
        gestures = gestures_of(fold.train)
        class_of = {gesture: number for number, gesture in enumerate(gestures)}
        class_of[UNLABELLED] = IGNORED

        def labelled(recording: Recording) -> LabelledVideo:
            """A gesture that only the validation videos have gets a class that is never right."""
            video = stored[recording.sha256]
            labels = recording.labels_at(video.frames, video.seconds)
            starts, ends = runs(labels)
            classes = [class_of.get(label, len(gestures)) for label in labels[starts]]
            return LabelledVideo(video, np.array(classes, np.int16).repeat(ends - starts))

        train = list(map(labelled, fold.train))
        if all(np.all(video.classes[:: recipe.store_stride] == IGNORED) for video in train):
            raise InputError(
                f"fold {fold.name}: at fps={recipe.fps:g}, no training frame falls within a segment"
            )
        inherited = initial_weights.provenance if initial_weights else Provenance()
        chosen_on = list(recipe.chosen_on)
        if recipe.keep == "best":
            chosen_on += [mark for each in fold.validation for mark in fingerprints_of(each)]
        return cls(
            name=fold.name,
            repeat=repeat,
            recipe=recipe,
            gestures=gestures,
            train=train,
            provenance=inherited.with_training(fold.train, chosen_on),
            test={recording.name: stored[recording.sha256] for recording in fold.held_out},
            initial_weights=initial_weights,
            folder=folder,
            validation=list(map(labelled, fold.validation)),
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
        return self.recipe.scaled_to(labelled / self.recipe.stored_fps)

    def test_views(self) -> list[VideoView]:
        """The held-out videos as they are."""
        return [VideoView.plain(video, self.recipe) for video in self.test.values()]

    def training_views(self) -> dict[int, list[LabelledView]]:
        """What the temporal models learn from, by their `views`. At 0, videos are as they are."""
        found = {}
        for count in {self.views_for(name) for name in temporal_models(self.recipe)}:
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

    def views_for(self, temporal_model: str) -> int:
        """How many augmented views of each video a temporal model learns from, if any."""
        training = temporal_design(temporal_model).training
        if isinstance(training, OnWindows) and self.recipe.trains_network:
            return training.views
        return 0

    def stage_costs(self) -> dict[str, float]:
        """The cost of each frame network's training, of predicting, and of each temporal model."""
        recipe = self.scaled_recipe
        costs = {}
        for name, stage in recipe.stages().items():
            costs[name] = stage.steps * stage.batch_size * _snippet_cost(stage)
        frames = sum(len(view.positions) for view in self.test_views())
        for views in self.training_views().values():
            frames += sum(len(view.classes) for view in views)
        frame_cost = PREDICTION_SHARE * _snippet_cost(recipe) if recipe.trains_network else 0
        costs[PREDICTION] = frames * frame_cost
        training_frames = sum(len(video.classes) for video in self.train) / recipe.store_stride
        for name in temporal_models(recipe):
            training = temporal_design(name).training
            if isinstance(training, OnWindows):
                cost = training.steps * TEMPORAL_COST_PER_STEP
            else:
                cost = training_frames * TEMPORAL_COST_PER_FRAME
            costs[name] = cost * recipe.temporal_effort
        return costs


JobMaker = Callable[[], FoldJob]
"""Makes a job when it is due. Makers share their videos, where each job has its own labels."""


def _snippet_cost(recipe: Recipe) -> float:
    return network_type(recipe).cost * (recipe.size / 112) ** 2

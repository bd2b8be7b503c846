"""What a fold's workers are given. It holds no label of a held-out video, so none can shape the model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from raygest.config import Recipe
from raygest.data.dataset import gestures_of
from raygest.data.folds import Fold
from raygest.data.plan import IGNORED, LabelledVideo
from raygest.data.provenance import Provenance
from raygest.data.store import StoredVideo
from raygest.decoding.modes import temporal_models
from raygest.errors import InputError

# Rough costs, in training snippets of the 3D network. They only weigh the progress bar.
TRAINING_COST = {"3d": 1, "2d": 0.06, "scnn": 0.02}
PREDICTION_SHARE = 0.27
TEMPORAL_COST_PER_FRAME = 0.1


@dataclass(frozen=True)
class InitialWeights:
    """Initial weights in a file that every node can read, and what they learnt from."""

    weights: str
    provenance: Provenance = field(default_factory=Provenance)


@dataclass(frozen=True, eq=False)
class FoldJob:
    name: str
    repeat: int
    recipe: Recipe
    gestures: list[str]
    train: list[LabelledVideo]
    provenance: Provenance
    test: dict[str, StoredVideo]
    start: InitialWeights | None
    folder: str

    @classmethod
    def of(
        cls,
        fold: Fold,
        repeat: int,
        recipe: Recipe,
        clips: Mapping[str, StoredVideo],
        start: InitialWeights | None,
        folder: str,
    ) -> "FoldJob":
        """`clips` are keyed by the hash of their video."""
        gestures = gestures_of(fold.train)
        classes = {gesture: number for number, gesture in enumerate(gestures)}
        videos = []
        for recording in fold.train:
            clip = clips[recording.sha256]
            labels = recording.labels_at(clip.frames, clip.seconds)
            videos.append(
                LabelledVideo(
                    clip, np.array([classes.get(label, IGNORED) for label in labels], np.int16)
                )
            )
        if all(np.all(video.classes[:: recipe.store_stride] == IGNORED) for video in videos):
            raise InputError(
                f"fold {fold.name}: at fps={recipe.fps:g}, no training frame falls within a segment"
            )
        provenance = (start.provenance if start else Provenance()).with_training(
            fold.train, recipe.chosen_on
        )
        test = {recording.name: clips[recording.sha256] for recording in fold.test}
        return cls(fold.name, repeat, recipe, gestures, videos, provenance, test, start, folder)

    @property
    def seed(self) -> int:
        digest = hashlib.sha256(
            json.dumps([self.recipe.seed, self.name, self.repeat]).encode()
        ).digest()
        return int.from_bytes(digest[:4])

    @property
    def predicted_clips(self) -> list[StoredVideo]:
        """The held-out ones, then the training ones if a temporal model needs their features."""
        return [
            *self.test.values(),
            *(video.clip for video in self.train if temporal_models(self.recipe)),
        ]

    @property
    def predicted_frames(self) -> float:
        return sum(len(clip.frames) for clip in self.predicted_clips) / self.recipe.store_stride

    def stage_costs(self) -> dict[str, float]:
        recipe, frames = self.recipe, self.predicted_frames
        costs: dict[str, float] = {
            s.network: recipe.steps * recipe.batch_size * TRAINING_COST[s.network]
            for s in recipe.stages()
        }
        costs["prediction"] = frames * PREDICTION_SHARE * TRAINING_COST[recipe.network]
        return costs | dict.fromkeys(
            temporal_models(recipe), frames * TEMPORAL_COST_PER_FRAME * recipe.temporal_effort
        )

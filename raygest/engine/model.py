"""A trained model, and its folder: `weights.safetensors` beside the `model.json` that says how to use them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from raygest import storage
from raygest.config import Recipe
from raygest.engine.modes import Labeller, thinning
from raygest.engine.pixels import DEVIATION, MEAN
from raygest.engine.predictor import Outputs
from raygest.engine.tensorfile import below, prefixed, read_tensors, write_tensors
from raygest.errors import InputError
from raygest.models.weights import new_network, shortcut_type

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"


@dataclass(eq=False)
class Model:
    recipe: Recipe
    gestures: list[str]
    network: nn.Module
    labeller: Labeller
    trained_on: list[str] = field(default_factory=list)  # The SHA-256 of each video.

    def save(self, folder: str) -> None:
        write_tensors(storage.join(folder, WEIGHTS), prefixed("network", self.network.state_dict()) | self.labeller.tensors())
        card = {
            "format": FORMAT,
            "gestures": self.gestures,
            "recipe": self.recipe.model_dump(),
            "normalisation": {"mean": MEAN, "deviation": DEVIATION},
            "trained_on": self.trained_on,
        }
        storage.write_json(storage.join(folder, CARD), card)

    @classmethod
    def read(cls, folder: str) -> "Model":
        card = read_card(folder)
        recipe = Recipe().updated(card["recipe"], storage.join(folder, CARD))
        tensors = read_tensors(storage.join(folder, WEIGHTS))
        weights = below("network", tensors)
        with torch.device("meta"):
            network = new_network(recipe.updated({"shortcut": shortcut_type(recipe, weights)}), len(card["gestures"]))
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError:
            raise InputError(f"{folder}: {WEIGHTS} is not the network that {CARD} describes") from None
        return cls(recipe, card["gestures"], network.eval(), Labeller.from_tensors(tensors), card["trained_on"])

    def labels(self, video: str, outputs: Outputs, frames: np.ndarray, seconds: np.ndarray) -> pa.Table:
        """A row for each mode and each of the source frames that the outputs belong to."""
        tables = []
        for mode in self.recipe.modes:
            every = thinning(mode, self.recipe)
            predicted = pa.array(self.gestures).take(self.labeller.classes(mode, outputs, self.recipe))
            names = {"video": pa.repeat(video, len(predicted)), "mode": pa.repeat(mode, len(predicted))}
            table = pa.table(names | {"frame": frames[::every], "seconds": seconds[::every], "predicted": predicted})
            tables.append(table.filter(np.diff(frames[::every], prepend=-1) > 0))  # A slow source repeats frames.
        return pa.concat_tables(tables)


def read_card(folder: str) -> dict[str, Any]:
    location = storage.join(folder, CARD)
    if not storage.is_file(location):
        raise InputError(f"{folder}: not a model's folder, as it has no {CARD}")
    return storage.read_json(location, FORMAT, ("gestures", "recipe", "trained_on"))

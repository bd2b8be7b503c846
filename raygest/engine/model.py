"""A trained model, and its folder: `weights.safetensors` beside the `model.json` that says how to use them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from raygest import storage
from raygest.config import Recipe
from raygest.engine import modes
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
    trained_on: list[str] = field(default_factory=list)  # The SHA-256 of each video.

    def save(self, folder: str) -> None:
        write_tensors(storage.join(folder, WEIGHTS), prefixed("network", self.network.state_dict()))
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
        weights = below("network", read_tensors(storage.join(folder, WEIGHTS)))
        with torch.device("meta"):
            network = new_network(recipe.updated({"shortcut": shortcut_type(recipe, weights)}), len(card["gestures"]))
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError:
            raise InputError(f"{folder}: {WEIGHTS} is not the network that {CARD} describes") from None
        return cls(recipe, card["gestures"], network.eval(), card["trained_on"])

    def labels(self, outputs: Outputs, frames: np.ndarray, seconds: np.ndarray) -> pa.Table:
        """A row for each mode and each of the source frames that the outputs belong to."""
        once = np.diff(frames, prepend=-1) > 0  # A slow source shows one frame at several ticks.
        names = np.array(self.gestures, dtype=object)
        return pa.concat_tables(
            pa.table(
                {
                    "mode": [mode] * int(once.sum()),
                    "frame": frames[once],
                    "seconds": seconds[once],
                    "predicted": names[modes.decode(mode, outputs, self.recipe)][once],
                }
            )
            for mode in self.recipe.modes
        )


def read_card(folder: str) -> dict[str, Any]:
    location = storage.join(folder, CARD)
    if not storage.is_file(location):
        raise InputError(f"{folder}: not a model's folder, as it has no {CARD}")
    return storage.read_json(location, FORMAT, ("gestures", "recipe", "trained_on"))

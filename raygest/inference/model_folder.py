"""A model's folder: `weights.safetensors`, beside the `model.json` on its use."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import torch

from raygest import storage
from raygest.config import Recipe
from raygest.data.provenance import Provenance
from raygest.decoding.modes import require_known, temporal_models
from raygest.decoding.sequence_models import SequenceModels
from raygest.errors import InputError
from raygest.inference.confidence import Confidence
from raygest.inference.familiarity import Familiarity
from raygest.inference.model import Model, TrainingFiles
from raygest.models.network import Weights
from raygest.models.networks import network_type
from raygest.models.normalisation import Normalisation
from raygest.own_code import require_allowed, source_sha256
from raygest.storage.tensors import below, prefixed, read_tensors, snapshot, write_tensors

# Format 1 lacks the recipe's later keys, the provenance of users, and all of `Confidence`.
FORMAT = 2
CARD = "model.json"
WEIGHTS = "weights.safetensors"

logger = logging.getLogger(__name__)


def write_model(model: Model, folder: str) -> None:
    """Writes a model's two files."""
    tensors = prefixed("network", model.network.state_dict()) | model.sequence_models.tensors()
    if model.confidence.familiarity:
        arrays = vars(model.confidence.familiarity).items()
        tensors |= prefixed("familiarity", {key: torch.from_numpy(array) for key, array in arrays})
    write_tensors(storage.join(folder, WEIGHTS), snapshot(tensors))  # Layers may share them.
    card = {
        "format": FORMAT,
        "gestures": model.gestures,
        "recipe": model.recipe.model_dump(),
        "normalisation": asdict(model.network.normalisation),
        "lineage": {key: sorted(hashes) for key, hashes in vars(model.provenance).items()},
        "temperatures": model.confidence.temperatures,
    }
    if model.training_files:
        card["feature_files"] = model.training_files._asdict()
    if model.recipe.own_classes:
        card["code_sha256"] = source_sha256(model.recipe.own_classes)
    storage.write_json(storage.join(folder, CARD), card)


def write_temperatures(folder: str, temperatures: Mapping[str, float]) -> None:
    """Calibrates the model in a folder."""
    card = _read_card(folder)
    if card.get("temperatures", {}) != temperatures:
        storage.write_json(storage.join(folder, CARD), card | {"temperatures": temperatures})


def read_model(folder: str, allow_code: Collection[str] = (), name: str | None = None) -> Model:
    """The model in a folder. It imports only allowed code. `name` is what an error calls it."""
    card = _read_card(folder)
    recipe = read_recipe(folder)
    require_allowed(recipe.own_classes, allow_code, name or folder)
    require_known(recipe, storage.join(folder, CARD))
    gestures = card["gestures"]
    tensors = read_tensors(storage.join(folder, WEIGHTS))
    try:
        network = network_type(recipe).restored(below("network", tensors), recipe, len(gestures))
        sequence_models = SequenceModels.from_tensors(tensors, temporal_models(recipe))
    except (RuntimeError, KeyError):
        described = " and ".join(recipe.own_classes) or f"the network that {CARD} describes"
        raise InputError(f"{name or folder}: {WEIGHTS} is not {described}") from None
    if recipe.own_classes and card.get("code_sha256") != source_sha256(recipe.own_classes):
        logger.warning(
            "%s: the source of %s has changed since training, so its answers may differ.",
            name or folder,
            " and ".join(recipe.own_classes),
        )
    # timm's default for a name may change from one of its releases to the next.
    stored = card["normalisation"]
    network.normalisation = Normalisation(tuple(stored["mean"]), tuple(stored["deviation"]))
    arrays = {key: tensor.numpy() for key, tensor in below("familiarity", tensors).items()}
    files = card.get("feature_files")
    return Model(
        recipe=recipe,
        gestures=gestures,
        network=network,
        sequence_models=sequence_models,
        provenance=_provenance_in(card),
        confidence=Confidence(
            card.get("temperatures", {}), Familiarity(**arrays) if arrays else None
        ),
        training_files=TrainingFiles(**files) if files else None,
    )


def read_recipe(folder: str) -> Recipe:
    """The recipe of the model in a folder."""
    return Recipe.from_stored(_read_card(folder)["recipe"], storage.join(folder, CARD))


def read_network_weights(folder: str) -> tuple[Weights, Provenance]:
    """The frame network's tensors, and what they learnt from. No network is built."""
    provenance = _provenance_in(_read_card(folder))
    return below("network", read_tensors(storage.join(folder, WEIGHTS))), provenance


def _provenance_in(card: Mapping[str, Any]) -> Provenance:
    return Provenance(**{key: frozenset(listed) for key, listed in card["lineage"].items()})


def _read_card(folder: str) -> dict[str, Any]:
    location = storage.join(folder, CARD)
    if not storage.is_file(location):
        raise InputError(
            f"{folder}: no folder with a {CARD}; name a registered model as models:/NAME@champion, "
            "or a run's as RUN/final/model"
        )
    return storage.read_json(location, FORMAT, ("gestures", "recipe", "lineage", "normalisation"))

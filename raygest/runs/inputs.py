"""What a training job starts from: checked data, and initial weights that fit its recipe."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

import torch

from raygest import storage
from raygest.config import Recipe
from raygest.data import synthetic
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.features import FeatureUse
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.store_upkeep import require_room_for
from raygest.decoding.modes import require_known, temporal_models
from raygest.decoding.rl_agent import AGENT_TCN
from raygest.errors import InputError, require_extra
from raygest.inference.model_folder import read_network_weights
from raygest.models.network import Weights, same_under_any_seed
from raygest.models.networks import NETWORKS
from raygest.models.rehearsal import rehearse_network, rehearse_temporal
from raygest.models.weights import backbone_of, initial_backbone, new_network, stage_backbone
from raygest.runs.display import Display
from raygest.runs.models import is_model, located
from raygest.storage.tensors import checksum, write_tensors
from raygest.training.job import InitialWeights


def read_training_data(data: str | None, recipe: Recipe, display: Display) -> Dataset:
    """The checked data set. With no DATA, videos are generated."""
    display.stage("Checking the data", total=1)
    storage.require_reachable(storage.home())
    dataset = read_dataset(
        data or synthetic.generate(_generated_folder()),
        recipe.camera,
        recipe.decoder,
        features=FeatureUse.of(recipe),
        before_playing=partial(require_room_for, recipe=recipe),
        progress=lambda done, total: display.progress(done / total),
    )
    dataset.require_sound()
    for note in dataset.notes:
        display.note(note)
    return dataset


def for_dataset(recipe: Recipe, dataset: Dataset) -> Recipe:
    """A recipe with `features=auto` settled, if the data has feature files."""
    has_files = any(recording.features for recording in dataset.recordings)
    if has_files and recipe.features == "auto" and recipe.reads_video:
        return recipe.updated({"features": "join"})
    return recipe


def is_synthetic(dataset: Dataset) -> bool:
    """Whether these are the demo's generated videos."""
    return dataset.location.startswith(_generated_folder())


def _generated_folder() -> str:
    return storage.join(storage.home(), f"synthetic-{synthetic.VERSION}")


def prepare(recipe: Recipe, folds: Sequence[Fold], workers: int) -> InitialWeights | None:
    """Checks that a recipe can run, and puts its initial weights where all nodes can read them."""
    require_known(recipe, "recipe")
    if recipe.network not in NETWORKS:  # A fault of the network must not pass for the weights'.
        rehearse_network(recipe, workers)
    backbone, provenance = _read_init(recipe)
    require_runnable(recipe, folds, workers, backbone, provenance)
    if recipe.frozen and recipe.reads_video:
        # All folds share its features, so also whichever of its weights are drawn at random.
        torch.manual_seed(recipe.seed)
        network = new_network(recipe, 1, stage_backbone(recipe, 0, backbone))
        backbone = backbone_of(network.state_dict())
    if backbone is None:
        return None
    location = storage.join(storage.home(), "weights", f"{checksum(backbone)}.safetensors")
    write_tensors(location, backbone)
    return InitialWeights(location, provenance)


def initial_sha256(recipe: Recipe, weights: InitialWeights | None) -> str | None:
    """A hash of the weights that a run starts from, even if the user's constructor loads them."""
    if weights:
        return PurePath(weights.location).stem
    if recipe.network not in recipe.own_classes:
        return None
    return checksum(same_under_any_seed(lambda: new_network(recipe, 1).state_dict()))


def weights_key(recipe: Recipe) -> str:
    """A text that is the same for recipes to which `prepare` gives the same weights."""
    if recipe.frozen:  # They are those of the network as it is built.
        shape = f"{recipe.size} {recipe.width} {recipe.shortcut} {recipe.inflation}"
        return f"{recipe.init} {recipe.network} {shape} {recipe.seed}"
    if recipe.network not in NETWORKS or not recipe.reads_video:
        return f"{recipe.init} {recipe.network} {recipe.size}"
    return recipe.init


def _read_init(recipe: Recipe) -> tuple[Weights | None, Provenance]:
    if recipe.init in ("random", "imagenet"):
        return initial_backbone(recipe), Provenance()
    if not recipe.reads_video:
        raise InputError(f"init={recipe.init}: network=features has no frame network to start")
    if not is_model(recipe.init):
        return initial_backbone(recipe), Provenance()
    with located(recipe.init) as (folder, _):
        weights, provenance = read_network_weights(folder)
    return backbone_of(weights), provenance


def require_runnable(
    recipe: Recipe,
    folds: Sequence[Fold],
    workers: int,
    backbone: Weights | None,
    provenance: Provenance,
) -> None:
    """Refuses a recipe that cannot run. It reads no file, so any fault is the recipe's."""
    require_known(recipe, "recipe")
    batch_size = min(member.batch_size for member in recipe.members())
    if batch_size < 2 * workers:
        raise InputError(
            f"--workers {workers} needs a batch_size of {2 * workers} or more, not {batch_size}"
        )
    if AGENT_TCN in temporal_models(recipe):
        require_extra("rl", "sb3_contrib", "the mode tcn_rl")
    for fold in folds:
        _require_unseen(fold, provenance, recipe.init)
        _require_inputs(fold, recipe)
    if recipe.temporal in recipe.own_classes:
        rehearse_temporal(recipe)
    if backbone is not None:
        _require_fit(recipe, backbone)


def _require_fit(recipe: Recipe, backbone: Weights) -> None:
    """Refuses initial weights that do not fit each network that starts from them."""
    starts = recipe.members()
    if recipe.bootstrap and recipe.trains_network:
        starts = [recipe.stages()["2d"]]
    for number, stage in enumerate(starts):
        try:
            new_network(stage, 1, stage_backbone(stage, number, backbone))
        except InputError as error:
            if number == 0:
                raise
            raise InputError(
                f"{error}. That is network={stage.network} in ensemble, "
                "which init=random there would start from scratch"
            ) from None


def _require_inputs(fold: Fold, recipe: Recipe) -> None:
    """Refuses a fold that lacks the videos, the feature files or the validation that are needed."""
    for recording in fold.train + fold.held_out:
        if recipe.reads_video and not recording.has_video:
            raise InputError(
                f"{recording.video}: has no video, which network={recipe.network} needs; "
                "use --recipe features"
            )
        if recipe.reads_feature_files and not recording.features:
            raise InputError(f"{recording.video}: has no feature file")
    if recipe.keep == "best" and not fold.validation:
        raise InputError("keep=best needs `val` videos, in the split of `raygest train`")


def _require_unseen(fold: Fold, provenance: Provenance, init: str) -> None:
    """Refuses initial weights that learnt from a video or a user that the fold holds out."""
    seen = [recording.name for recording in fold.held_out if provenance.trained_on(recording)]
    if seen:
        raise InputError(
            f"init={init}: the model trained on {seen[0]}, which fold {fold.name} holds out"
        )
    held_out = provenance.training_users(fold.held_out) - {each.user for each in fold.train}
    if held_out:
        raise InputError(
            f"init={init}: the model trained on the user {min(held_out)!r}, whom fold {fold.name} "
            "holds out; if this is another person, give them another name in the manifest"
        )

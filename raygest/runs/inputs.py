"""What a training job starts from: checked data, initial weights and decoded frames."""

from collections.abc import Iterable, Sequence
from functools import partial

from raygest import storage
from raygest.config import Recipe
from raygest.data import synthetic
from raygest.data.dataset import Dataset, read_dataset
from raygest.data.folds import Fold
from raygest.data.provenance import Provenance
from raygest.data.recording import Recording
from raygest.data.store import StoredVideo, frame_store, stored_from, stored_row
from raygest.data.store_upkeep import require_room, require_room_for
from raygest.decoding.modes import require_known, temporal_models
from raygest.decoding.rl_agent import AGENT_TCN
from raygest.errors import InputError, RaygestError, require_extra
from raygest.models.network import Weights
from raygest.models.weights import backbone_of, new_network, read_backbone
from raygest.runs.display import Display
from raygest.runs.models import is_model, load
from raygest.storage.tensors import checksum, write_tensors
from raygest.training.job import InitialWeights

ABANDONED_SECONDS = 3600  # A file that is being written keeps changing.


def read_training_data(data: str | None, recipe: Recipe, display: Display) -> Dataset:
    """The checked data set. With no DATA, videos are generated."""
    display.stage("Checking the data", total=1)
    storage.require_reachable(storage.home())
    dataset = read_dataset(
        data or synthetic.generate(_generated_folder()),
        recipe.camera,
        recipe.decoder,
        before_playing=partial(require_room_for, recipe=recipe),
        progress=lambda done, total: display.progress(done / total),
    )
    dataset.require_sound()
    for note in dataset.notes:
        display.note(note)
    return dataset


def is_synthetic(dataset: Dataset) -> bool:
    """Whether these are the demo's generated videos."""
    return dataset.location.startswith(_generated_folder())


def _generated_folder() -> str:
    return storage.join(storage.home(), f"synthetic-{synthetic.VERSION}")


def prepare(recipe: Recipe, folds: Sequence[Fold], workers: int) -> InitialWeights | None:
    """Checks that a recipe can run, and puts its initial weights where all nodes can read them."""
    backbone, provenance = _read_init(recipe.init)
    require_runnable(recipe, folds, workers, backbone, provenance)
    if backbone is None:
        return None
    location = storage.join(storage.home(), "weights", f"{checksum(backbone)}.safetensors")
    write_tensors(location, backbone)
    return InitialWeights(location, provenance)


def _read_init(init: str) -> tuple[Weights | None, Provenance]:
    if init == "random":
        return None, Provenance()
    if init != "imagenet" and is_model(init):
        model = load(init)
        return backbone_of(model.network.state_dict()), model.provenance
    return read_backbone(init), Provenance()


def require_runnable(
    recipe: Recipe,
    folds: Sequence[Fold],
    workers: int,
    backbone: Weights | None,
    provenance: Provenance,
) -> None:
    """Refuses a recipe that cannot run. It reads no file, so any fault is the recipe's."""
    require_known(recipe, "recipe")
    if recipe.batch_size < 2 * workers:
        raise InputError(
            f"--workers {workers} needs a batch_size of {2 * workers} or more, "
            f"not {recipe.batch_size}"
        )
    if AGENT_TCN in temporal_models(recipe):
        require_extra("rl", "sb3_contrib", "the mode tcn_rl")
    for fold in folds:
        _require_unseen(fold, provenance, recipe.init)
    if backbone is not None:
        new_network(recipe.stages()[0], 1, backbone)  # Raises if the weights do not fit.


def _require_unseen(fold: Fold, provenance: Provenance, init: str) -> None:
    """Refuses initial weights that learnt from a video or a user that the fold holds out."""
    seen = [recording.name for recording in fold.test if provenance.trained_on(recording)]
    if seen:
        raise InputError(
            f"init={init}: the model trained on {seen[0]}, which fold {fold.name} holds out"
        )
    held_out = provenance.training_users(fold.test) - {each.user for each in fold.train}
    if held_out:
        raise InputError(
            f"init={init}: the model trained on the user {min(held_out)!r}, whom fold {fold.name} "
            "holds out; if this is another person, give them another name in the manifest"
        )


def recordings_of(folds: Iterable[Fold]) -> list[Recording]:
    """Each recording that any of the folds trains on or holds out, once."""
    by_hash: dict[str, Recording] = {}
    for fold in folds:
        by_hash |= {recording.sha256: recording for recording in (*fold.train, *fold.test)}
    return list(by_hash.values())


def fill_store(
    recordings: Sequence[Recording], recipe: Recipe, display: Display, tasks: int | None = None
) -> dict[str, StoredVideo]:
    """The stored video of each recording, by its hash. Only those that are missing are decoded."""
    from raygest.distributed.data import map_videos  # A finished run does without Ray.

    longest_first = sorted(recordings, key=lambda recording: -recording.frames)
    display.stage("Filling the frame store", sum(recording.frames for recording in recordings))
    storage.remove_partial(frame_store(), ABANDONED_SECONDS)
    require_room(recordings, recipe)
    store_one = partial(stored_row, frame_store(), recipe)
    stored = {}
    decoded = 0
    for recording, outcome in map_videos(store_one, longest_first, tasks=tasks):
        if isinstance(outcome, RaygestError):
            raise outcome
        stored[recording.sha256] = stored_from(outcome, frame_store(), recipe, recording)
        if outcome["was_decoded"]:
            decoded += 1
        display.progress(recording.frames, recording.name)
    display.say(f"Decoded {decoded} videos; {len(stored) - decoded} were in the frame store.")
    return stored

"""A trainable for users' own Tuners."""

import atexit
from contextlib import ExitStack
from functools import partial
from typing import Any

from raygest import storage
from raygest.config import load_recipe
from raygest.data.folds import make_folds
from raygest.data.store_upkeep import using_the_store
from raygest.distributed.search import as_trainable, ensure_ray
from raygest.runs.candidates import CandidateScorer
from raygest.runs.display import Display
from raygest.runs.filling import fill_store
from raygest.runs.inputs import for_dataset, prepare, read_training_data, weights_key
from raygest.runs.placing import placement_for
from raygest.training.version import this_maker

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def trainable(
    data: str, recipe: str = "fast", *, split: str | int = 3, workers: int = 1, at_once: int = 4
) -> Any:
    """A Ray Tune trainable, whose config holds recipe keys.

    It trains on each fold of the split in turn, and after each reports the mean scores so far,
    such as `window/accuracy`. Those are selection scores. `at_once` is how many trials should
    share the cluster.
    """
    silent = Display()
    base = load_recipe(recipe)
    dataset = read_training_data(data, base, silent)
    base = for_dataset(base, dataset)
    folds = make_folds(dataset, str(split))
    initial_weights = prepare(base, folds, workers)
    folder = storage.join(storage.home(), "candidates", this_maker()["code"])
    _until_exit.enter_context(using_the_store())  # Its trials may run at any later time.
    ensure_ray()
    placement = placement_for(
        [base] * at_once, dataset.annotated, workers=workers, root=folder, display=silent
    )
    scorer = CandidateScorer(
        recipe=base,
        initial_weights={weights_key(base): initial_weights},
        stored=fill_store(dataset.annotated, base, initial_weights, silent),
        placement=placement,
        folder=folder,
    )
    return as_trainable(partial(scorer.scores, folds))

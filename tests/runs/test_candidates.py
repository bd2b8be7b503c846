from pathlib import Path

import pytest

from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.distributed.placement import Placement
from raygest.errors import InputError, RecipeError
from raygest.models.weights import backbone_of, new_network
from raygest.runs.candidates import CandidateScorer
from raygest.runs.inputs import prepare
from raygest.storage.tensors import write_tensors
from tests.support.training import TINY


def test_a_candidate_loses_by_its_own_fault_and_never_by_a_files(manifest, tmp_path):
    write_tensors(
        init := str(tmp_path / "init.safetensors"), backbone_of(new_network(TINY, 4).state_dict())
    )
    recipe, folds = TINY.updated({"init": init}), make_folds(read_dataset(manifest))
    start = prepare(recipe, folds, 1)
    scorer = CandidateScorer(
        recipe=recipe,
        initial_weights={init: start},
        stored={},
        placement=Placement(1, 1, 1),
        folder=str(tmp_path / "trials"),
    )
    Path(init).unlink()  # As on a node that cannot see it.
    with pytest.raises(RecipeError, match="the weights do not fit the recipe's network"):
        next(scorer.scores(folds, {"width": 8}))
    Path(start.location).unlink()
    with pytest.raises(InputError, match="no such file"):
        next(scorer.scores(folds, {"width": 8}))

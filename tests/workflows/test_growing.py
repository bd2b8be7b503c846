"""A study that goes on to more folds or repeats keeps what is finished."""

import json

import pytest

from raygest.errors import InputError
from raygest.tracking.connection import connect
from tests.support.without_ray import run_louo, run_tune

pytestmark = pytest.mark.usefixtures("without_ray")


def record_of(run, fold):
    return (run.folder / "folds" / fold / "fold.json").read_text()


@pytest.mark.parametrize("out", [None, "run"])
def test_more_folds_and_repeats_train_only_what_is_new(manifest, tmp_path, out):
    out = out and str(tmp_path / out)
    small = run_louo(manifest, folds=["B"], out=out)
    record = record_of(small, "B-0")
    large = run_louo(manifest, folds=["B", "C"], repeats=2, out=out)
    assert "1 of 4 models were finished earlier" in large.said
    assert record_of(large, "B-0") == record and len(large.scores["folds"]) == 4

    (kept,) = large.folder.glob("earlier/*") if out else [small.folder]
    assert json.loads((kept / "results.json").read_text()) == small.scores
    experiment = connect().get_experiment_by_name("raygest").experiment_id
    parents = connect().search_runs([experiment], "tags.job = 'louo'")
    accuracies = {
        run.data.params["repeats"]: run.data.metrics["window/accuracy"] for run in parents
    }
    assert accuracies == pytest.approx(
        {
            "1": small.scores["summary"]["window"]["accuracy"],
            "2": large.scores["summary"]["window"]["accuracy"],
        }
    )

    fresh = run_louo(manifest, folds=["B", "C"], repeats=2, out=out, fresh=True)
    assert "finished earlier" not in fresh.said
    assert fresh.scores["summary"] == large.scores["summary"]


def test_other_settings_or_labels_share_nothing(study, tmp_path):
    run_louo(study, folds=["B"])
    assert "finished earlier" not in run_louo(study, ["seed=1"], folds=["B", "C"]).said
    (study / "D1.csv").write_text("start_seconds,end_seconds,label\n0,3,up\n5,9,down\n")
    out = str(tmp_path / "run")
    assert "finished earlier" not in run_louo(study, folds=["B", "C"]).said
    run_louo(study, folds=["B", "C"], out=out)
    with pytest.raises(InputError, match="holds a run of --folds B,C and --repeats 1; ask for at"):
        run_louo(study, folds=["B"], out=out)


@pytest.mark.slow
def test_a_search_keeps_its_winners_and_their_models(manifest, tmp_path):
    space = tmp_path / "space.toml"
    space.write_text("learning_rate = { low = 1e-4, high = 3e-2, log = true }")
    small = run_tune(manifest, space)
    large = run_tune(manifest, space, folds=["A", "B"])
    assert record_of(large, "A-0") == record_of(small, "A-0")
    for name in ("winners/A.toml", "winners/all-users.toml"):
        assert (large.folder / name).read_text() == (small.folder / name).read_text()
    assert len(list(large.folder.glob("search/trials/*"))) == 6

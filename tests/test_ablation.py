"""The table of what each part of an ensemble adds."""

import pytest

from benchmarks.ablation import ablation
from tests.support.without_ray import run_louo

pytestmark = pytest.mark.slow
DECODED = ["temporal=dilated", "temporal_effort=0.02", "modes=causal,lag,offline"]
DECODED += ["hmm_balance=0.4", "causal_hmm_weight=0.25", "causal_caution=0.3"]
DECODED += ["offline_evidence=0.7", "offline_ending=true"]
LIGHT = ["network=light", "epochs=12"]


def require_same_scores(row, run):
    for mode, scores in row.items():
        assert scores == pytest.approx({name: run.scores["summary"][mode][name] for name in scores})


def test_its_rows_are_what_runs_of_those_parts_score(manifest, without_ray):
    trio = run_louo(manifest, [*LIGHT, *DECODED, "ensemble=width=5, width=6"])
    rows = ablation([str(trio.folder)])
    require_same_scores(rows["+ `offline_evidence`"], trio)
    assert list(rows["That with only network 3, `light`"]) == ["causal", "lag", "offline"]

    alone = run_louo(manifest, [*LIGHT, "modes=snippet"])
    require_same_scores(rows["The first network alone"], alone)
    assert rows["The first network alone"]["snippet"] != rows["+ its temporal models"]["snippet"]


def test_a_run_of_one_network_is_refused(manifest, without_ray):
    alone = run_louo(manifest, ["network=light"])
    with pytest.raises(SystemExit, match="needs an ensemble"):
        ablation([str(alone.folder)])

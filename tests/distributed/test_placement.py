import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest.config import load_recipe
from raygest.distributed.nodes import grown
from raygest.distributed.placement import GIB, Node, Placement
from raygest.distributed.planning import place
from raygest.errors import InputError

FAST, PAPER, QUICK = map(load_recipe, ("fast", "paper", "quick"))
H100 = Node(16, 90 * GIB, 1, 80 * GIB)


@pytest.mark.parametrize(
    ("nodes", "trials", "workers", "recipe", "expected"),
    [
        ([Node(2, 16 * GIB)], 8, 1, QUICK, Placement(2, 1, 1)),
        ([Node(2, 16 * GIB)], 1, 1, QUICK, Placement(1, 1, 2)),
        ([Node(4, 16 * GIB)], 4, 2, QUICK, Placement(1, 2, 2)),
        ([Node(4, 64 * GIB)], 4, 2, QUICK, Placement(2, 2, 1)),
        ([Node(16, 2 * GIB)], 8, 1, FAST, Placement(1, 1, 16)),
        ([H100], 8, 1, FAST, Placement(3, 1, 5, 0.33)),
        ([Node(32, 20 * GIB, 4, 80 * GIB)], 24, 1, FAST, Placement(4, 1, 8, 1)),
        ([H100], 8, 2, FAST, Placement(1, 2, 8, 0.5)),
        ([Node(16, 90 * GIB, 1, 24 * GIB)], 8, 1, PAPER, Placement(1, 1, 8, 1)),
        ([Node(4, 9 * GIB), Node(32, 200 * GIB, 4, 24 * GIB)], 8, 2, FAST, Placement(2, 2, 8, 1)),
    ],
)
def test_what_runs_at_once(nodes, trials, workers, recipe, expected):
    assert place(nodes, trials, workers, recipe) == expected


def test_workers_that_share_a_card_use_gloo():
    assert (place([H100], 1, 2, FAST).backend, place([H100, H100], 1, 2, FAST).backend) == (
        "gloo",
        "nccl",
    )


def test_a_cluster_that_is_too_small_is_told_what_it_lacks():
    with pytest.raises(InputError, match="--workers 3 needs 3 CPUs, but the cluster has 2"):
        place([Node(2, 16 * GIB)], 4, 3, QUICK)


node = st.builds(
    Node,
    st.integers(0, 12),
    st.integers(0, 99 * GIB),
    st.sampled_from([0, 0, 1, 4]),
    st.just(40 * GIB),
)


@given(st.lists(node, min_size=1, max_size=4), st.integers(1, 32), st.integers(1, 8))
def test_all_that_is_started_at_once_fits(nodes, trials, workers):
    try:
        chosen = place(nodes, trials, workers, FAST)
    except InputError:
        return
    room = sum(
        min(n.cpus // chosen.cpus, n.gpus * int(1 / chosen.gpus) if chosen.gpus else n.cpus)
        for n in nodes
    )
    assert 1 <= chosen.trials <= trials and chosen.trials * workers <= room
    assert bool(chosen.gpus) == any(n.gpus for n in nodes)


@given(st.integers(1, 8), st.integers(1, 64), st.integers(0, 200), st.integers(1, 32))
def test_no_card_is_shared_while_another_is_idle(cards, cpus, gib, trials):
    chosen = place([Node(cpus, gib * GIB, cards, 80 * GIB)], trials, 1, FAST)
    per_card = int(1 / chosen.gpus)
    assert per_card == 1 or chosen.trials > per_card * (cards - 1)


def test_a_cluster_grows_by_nodes_like_its_first():
    head = Node(0, 8 * GIB)
    assert grown([head, H100], 3) == [head, H100, H100, H100]
    assert grown([head, H100], 0) == [head, H100]

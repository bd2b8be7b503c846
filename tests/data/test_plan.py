import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest.config import load_recipe
from raygest.data import batches
from raygest.data.batches import in_process, worker_rows
from raygest.data.plan import IGNORED, LabelledVideo, plan_epoch, plan_views
from raygest.data.store import StoredVideo
from tests.support.training import TINY, batches_of, fold_job

PAPER = load_recipe("paper")


def labelled(classes):
    frames = np.arange(len(classes))
    return LabelledVideo(StoredVideo("", (256, 341, 3), frames, frames / 10, 0), np.array(classes))


VIDEOS = [
    labelled([IGNORED] * 5 + [0] * 900 + [1] * 100),
    labelled([0] * 700 + [IGNORED] * 50 + [3] * 16),
]


def newest_classes(plan):
    anchors = zip(plan.video, plan.anchor, strict=True)
    return np.array([VIDEOS[video].classes[anchor] for video, anchor in anchors])


def test_epochs_differ_and_a_seed_repeats_them():
    first, second = (
        [plan_epoch(VIDEOS, PAPER, 7, epoch).anchor.tobytes() for epoch in range(3)]
        for _ in range(2)
    )
    assert first == second
    assert len({*first, plan_epoch(VIDEOS, PAPER, 8, 0).anchor.tobytes()}) == 4


@pytest.mark.parametrize(
    ("balance", "shares"), [(1, [1, 1, 0, 1]), (0.5, [40, 10, 0, 4]), (0, [1600, 100, 0, 16])]
)
def test_classes_get_their_quota(balance, shares):
    counts = np.bincount(
        newest_classes(plan_epoch(VIDEOS, PAPER.updated({"balance": balance}), 0, 0))
    )
    assert counts == pytest.approx(3008 * np.array(shares) / sum(shares), abs=1)


def test_the_papers_snippets_and_crops():
    plan = plan_epoch(VIDEOS, PAPER, 0, 0)
    positions = plan.positions(np.arange(len(plan.video)), range(-15, 1))
    expected = np.maximum(plan.anchor[:, None] - 2 * np.arange(15, -1, -1), 0)
    assert np.array_equal(positions, expected)
    sides = 256 * plan.affine[:, [0, 1], [0, 1]]
    assert len(np.unique(sides, axis=0)) == 10
    assert np.unique(sides) == pytest.approx([168.96, 192, 224, 256])
    left_top = plan.corner + 128 * (plan.affine[:, :, 2] + 1) - sides / 2
    with_slack = sides[:, 1] < 256
    quarters = 4 * left_top[with_slack] / ([341, 256] - sides[with_slack])
    assert quarters == pytest.approx(quarters.round(), abs=1e-3)
    assert len(np.unique(quarters.round() + 0, axis=0)) == 13
    assert np.all(plan.colour == [[1], [0]]) and not plan.blend.any()


@given(
    st.integers(1, 8).flatmap(
        lambda workers: st.tuples(st.just(workers), st.integers(2 * workers, 70))
    )
)
def test_workers_divide_a_batch_without_parting_pairs(case):
    workers, batch = case
    shares = [worker_rows(batch, rank, workers) for rank in range(workers)]
    assert np.concatenate(shares).tolist() == list(range(batch))
    assert all(rows[0] % 2 == 0 for rows in shares)


def test_views_come_whole_and_in_order_for_any_block_size(manifest, tmp_path, monkeypatch):
    job = fold_job(manifest, tmp_path / "fold")
    views = plan_views([video.stored for video in job.train], TINY, seed=0) + job.test_views()
    expected = np.stack([each for view in views for each in view.stored.read(view.positions)])
    for frames in (7, 150, 9999):
        monkeypatch.setattr(batches, "BLOCK_BYTES", frames * expected[0].nbytes)
        blocks = in_process(batches.PredictionBatches(views, TINY.size))
        assert np.array_equal(np.concatenate([block["pixels"] for block in blocks]), expected)


def test_the_stream_is_the_same_for_any_block_size_and_first_step(manifest, tmp_path, monkeypatch):
    job = fold_job(manifest, tmp_path / "fold")

    def pixels(first_step):
        source = batches_of(job, np.arange(TINY.batch_size), first_step)
        return np.concatenate([block["pixels"] for block in in_process(source)])

    whole = pixels(0)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2 * whole[0].nbytes)
    assert len(whole) == TINY.steps
    assert np.array_equal(pixels(1), whole[1:])

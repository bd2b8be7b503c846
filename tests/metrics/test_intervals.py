import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from raygest.metrics.intervals import estimate

STUDIES = 3000


def normal(random, users):
    return 75, random.normal(75, 6, users.max() + 1)[users] + random.normal(0, 4, len(users))


def skewed(random, users):
    """Most users are easy, and a few are much harder."""
    skill = random.beta(12, 3, users.max() + 1)[users]
    return 80, 100 * random.beta(60 * skill, 60 * (1 - skill))


def differences(random, users):
    return 1, random.normal(1, 3, users.max() + 1)[users] + random.normal(0, 2, len(users))


def skewed_differences(random, users):
    truth, values = skewed(random, users)
    return truth - 75, values - random.normal(75, 2, len(users))


@pytest.mark.parametrize("users", [3, 4, 8, 30])
@pytest.mark.parametrize("most_videos", [1, 10], ids=["equal", "unequal"])
@pytest.mark.parametrize("world", [normal, skewed, differences, skewed_differences])
def test_intervals_cover_the_truth(users, most_videos, world):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(STUDIES):
        user_of_video = np.arange(users).repeat(random.integers(1, most_videos + 1, users))
        truth, values = world(random, user_of_video)
        interval = estimate(values, user_of_video, paired="differences" in world.__name__)
        covered += interval.low <= truth <= interval.high
    assert 0.94 <= covered / STUDIES <= (0.985 if users >= 8 else 0.998)


@given(st.lists(st.floats(0, 100), min_size=3, max_size=8))
def test_more_videos_of_the_same_users_do_not_narrow_it(values):
    users = list(map(str, range(len(values))))
    once = estimate(values, users)
    assume(max(values) - min(values) > 0.01)
    assert estimate(values * 5, users * 5) == pytest.approx(once, abs=1e-4)
    assert 0 <= once.low <= once.mean + 1e-9 and once.mean - 1e-9 <= once.high <= 100


def test_two_users_or_no_spread_give_none():
    assert estimate([100] * 3, list("ABC")) == (100, None, None)
    assert estimate([70, 71, 80, 81], list("AABB")) == (75.5, None, None)

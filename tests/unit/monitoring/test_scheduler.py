import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.monitoring.scheduler import Scheduler


def count_with_delays(delays):
    """Return the times of one camera's counts, each of which starts a delay after it is due."""
    scheduler = Scheduler(interval_seconds=2)
    count_times = []
    for delay in delays:
        now = max(scheduler.get_due_time("a"), 100) + delay
        assert scheduler.acquire_cameras(["a"], now, 1) == ["a"]
        scheduler.release_cameras(["a"])
        count_times.append(now)
    return count_times


def test_lost_time_is_recovered_gradually():
    count_times = count_with_delays([*[0] * 6, 0.9, 0, 0.3, *[0] * 6])
    assert min(np.diff(count_times)) == pytest.approx(1.8)
    assert count_times[-1] == pytest.approx(101 + 2 * (len(count_times) - 2))


@given(st.lists(st.floats(0, 60), min_size=2, max_size=30))
def test_counts_are_never_more_than_a_tenth_early(delays):
    assert min(np.diff(count_with_delays(delays))) >= 1.8 - 1e-9


def test_a_camera_in_progress_is_not_acquired_until_it_is_released():
    scheduler = Scheduler(interval_seconds=2)
    scheduler.acquire_cameras(["a"], 100, 1)
    assert scheduler.acquire_cameras(["a"], 200, 1) == []
    scheduler.release_cameras(["a"])
    assert scheduler.acquire_cameras(["a"], 200, 1) == ["a"]


def test_the_most_overdue_cameras_fill_the_batch():
    scheduler = Scheduler(interval_seconds=2)
    for now, name in enumerate("cab", 100):
        scheduler.release_cameras(scheduler.acquire_cameras([name], now, 1))
    assert scheduler.acquire_cameras(["a", "b", "c"], 200, 2) == ["c", "a"]


def test_a_reset_camera_is_due_before_its_interval_ends():
    scheduler = Scheduler(interval_seconds=600)
    scheduler.release_cameras(scheduler.acquire_cameras(["a"], 1000, 1))
    assert scheduler.acquire_cameras(["a"], 1001, 1) == []
    scheduler.reset_due_time("a")
    assert scheduler.acquire_cameras(["a"], 1001, 1) == ["a"]

import numpy as np
import pytest

from jaxcount.inference.uncertainty import CountSmoother, compute_interval


def smooth_counts(counts, interval_scale):
    return np.array(list(map(CountSmoother(interval_scale).smooth_count, counts)))


@pytest.mark.parametrize(("count", "expected"), [(24, (14, 34)), (0, (0, 2))])
def test_interval_grows_with_the_square_root_of_the_count_and_is_never_negative(count, expected):
    assert compute_interval(count, 2) == pytest.approx(expected)


def test_smoothing_reduces_noise_and_follows_a_step_change():
    true_counts = np.repeat([40, 90], 100)
    counts = np.random.default_rng(0).normal(true_counts, 1.5)
    smoothed_counts = smooth_counts(counts, interval_scale=1)
    assert np.abs(smoothed_counts - true_counts).mean() < 0.8 * np.abs(counts - true_counts).mean()
    assert smoothed_counts[100] == pytest.approx(counts[100], abs=1)

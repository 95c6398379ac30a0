import numpy as np
import pytest

from jaxcount.calibration.intervals import estimate_interval_scale
from jaxcount.calibration.samples import CalibrationSample
from jaxcount.inference.uncertainty import compute_interval


def test_intervals_cover_90_percent_of_true_counts():
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(2000):
        counts = rng.uniform(20, 200, 6)
        true_counts = rng.normal(counts, np.sqrt(rng.uniform(0.2, 0.7) * (counts + 1)))
        sample = CalibrationSample(counts[:5, None, None], true_counts[:5], background=None)
        low, high = compute_interval(counts[5], estimate_interval_scale(sample, counts[:5]))
        is_covered.append(low <= true_counts[5] <= high)

    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.035)

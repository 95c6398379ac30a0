from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcount.calibration.samples import compute_calibrated_counts, find_outlier_frames
from jaxcount.geometry import resample_density
from jaxcount.inference.correction import CALIBRATION_GRID, apply_correction
from tests.support.calibration import make_sample


def test_mistyped_label_is_an_outlier_frame():
    sample = make_sample()
    sample = replace(sample, true_counts=sample.true_counts * [1, 1, 10, 1, 1])

    assert find_outlier_frames(sample).tolist() == [False, False, True, False, False]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 150), st.integers(1, 150))
def test_count_on_the_calibration_grid_equals_the_count_at_any_map_size(seed, height, width):
    rng = np.random.default_rng(seed)
    density_maps = rng.exponential(0.02, (2, height, width))
    weights = rng.uniform(0, 2, (4, *CALIBRATION_GRID))
    background = rng.uniform(0, 0.2, CALIBRATION_GRID)

    counts = compute_calibrated_counts(resample_density(density_maps, CALIBRATION_GRID), weights, background)

    assert counts == pytest.approx(apply_correction(density_maps, weights, background).sum(axis=(1, 2)), rel=1e-4)

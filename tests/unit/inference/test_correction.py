import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.inference.correction import CALIBRATION_GRID, COMPONENTS, apply_correction


@given(st.tuples(st.integers(1, 150), st.integers(1, 150)), st.floats(0.1, 4), st.integers(0, 99))
def test_equal_weights_multiply_a_density_map_on_any_grid(grid, gain, seed):
    rng = np.random.default_rng(seed)
    density_maps = 0.05 * rng.random((2, *grid))
    weights = np.full((len(COMPONENTS), *CALIBRATION_GRID), gain)
    actual = apply_correction(density_maps, weights, rng.random(CALIBRATION_GRID))
    np.testing.assert_allclose(actual, gain * density_maps, rtol=1e-4)


def test_zero_static_weights_remove_only_the_background():
    density_maps = np.zeros((1, *CALIBRATION_GRID))
    density_maps[0, 10, 10] = 1
    density_maps[0, 50, 50] = 1
    background = np.zeros(CALIBRATION_GRID)
    background[10, 10] = 1
    weights = np.array([np.full(CALIBRATION_GRID, "transient" in name, float) for name in COMPONENTS])
    expected = np.zeros_like(density_maps)
    expected[0, 50, 50] = 1
    np.testing.assert_allclose(apply_correction(density_maps, weights, background), expected, atol=1e-6)

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from jaxcount import InputError, density_map
from jaxcount.config.schema import KernelConfig
from jaxcount.data.density import compute_head_sigmas

sizes = st.tuples(st.integers(1, 120), st.integers(1, 120))
point_lists = st.lists(st.tuples(st.floats(-20, 140), st.floats(-20, 140)), max_size=12)


def measure_sigmas(density):
    """Return the standard deviations along x and y, with Sheppard's correction for the cell width."""
    profiles = [density.sum(axis=0), density.sum(axis=1)]
    return [np.sqrt(np.cov(np.arange(len(profile)), aweights=profile, ddof=0) - 1 / 12) for profile in profiles]


@pytest.mark.parametrize("stride", [1, 4, 8])
@pytest.mark.parametrize("kernel", ["fixed", "adaptive"])
@pytest.mark.parametrize(
    "points",
    [[], [(0, 0)], [(76, 100)], [(76, 50)], [(9, 9)] * 2, [(9, 9)] * 5, [(1, 2), (70, 90)], [(1, 2), (3, 4), (70, 9)]],
)
def test_density_map_sums_to_the_head_count(points, kernel, stride):
    density = density_map(points, (101, 77), stride, kernel=kernel)

    assert density.shape == (math.ceil(101 / stride), math.ceil(77 / stride))
    assert density.sum() == pytest.approx(len(points), abs=1e-5)
    assert density.min() >= 0


@given(point_lists, sizes, st.integers(1, 16), st.sampled_from(["fixed", "adaptive"]), st.floats(0.01, 200))
def test_any_density_map_sums_to_the_head_count(points, shape, stride, kernel, sigma):
    assert density_map(points, shape, stride, kernel=kernel, sigma=sigma).sum() == pytest.approx(len(points), abs=1e-4)


def test_kernel_matches_scipy_gaussian_filter():
    impulse = np.zeros((80, 90))
    impulse[30, 41] = 1
    expected = gaussian_filter(impulse, 5)

    np.testing.assert_allclose(density_map([(41, 30)], (80, 90), sigma=5), expected, atol=0.01 * expected.max())


def test_stride_equals_sum_pooling():
    points = [(41.3, 30.8), (2, 60)]
    expected = density_map(points, (80, 96)).reshape(10, 8, 12, 8).sum(axis=(1, 3))

    np.testing.assert_allclose(density_map(points, (80, 96), 8), expected, atol=2e-3)


def test_out_of_bounds_head_is_clamped_to_the_edge():
    expected = density_map([(0, 30), (70, 59)], (60, 90))

    np.testing.assert_array_equal(density_map([(-2, 30), (70, 64)], (60, 90)), expected)


@pytest.mark.parametrize("stride", [1, 8])
def test_head_inside_the_roi_has_all_its_mass_inside(stride):
    roi = np.tile(np.arange(96) < 50, (64, 1))

    density = density_map([(49.9, 30)], roi.shape, stride, roi=roi)

    assert density.sum() == pytest.approx(1)
    assert density[:, math.ceil(50 / stride) :].sum() < 1e-9


@pytest.mark.parametrize("stride", [1, 8])
def test_head_outside_the_roi_is_excluded(stride):
    roi = np.tile(np.arange(96) < 50, (64, 1))

    assert density_map([(50, 30)], roi.shape, stride, roi=roi).sum() == 0


@given(sizes, st.integers(1, 9), st.integers(0, 99))
def test_head_counts_if_its_pixel_is_in_any_roi(size, stride, seed):
    roi = np.random.default_rng(seed).random(size) < 0.5

    assert density_map([(0, 0)], size, stride, roi=roi).sum() == pytest.approx(float(roi[0, 0]))


def test_memory_does_not_grow_with_the_head_count():
    points = np.random.default_rng(0).uniform(0, (3840, 2160), (20_000, 2))

    tracemalloc.start()
    density = density_map(points, (2160, 3840))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert density.sum(dtype=float) == pytest.approx(20_000, abs=0.05)
    assert peak_bytes < 3 * density.nbytes


def test_adaptive_sigma_follows_the_three_nearest_heads():
    points = np.array([(0, 0), (10, 0), (0, 20), (30, 0), (100, 100)], float)

    assert compute_head_sigmas(points, KernelConfig("adaptive"), None)[0] == pytest.approx([0.3 * 20] * 2)


def test_perspective_kernel_follows_the_published_formula():
    perspective = np.repeat(10 + 0.4 * np.arange(200.0)[:, None], 200, axis=1)

    density = density_map([(100, 100)], (200, 200), kernel="perspective", perspective=perspective)

    assert measure_sigmas(density) == pytest.approx([0.12 * 50, (1 + 0.4 * 0.5) * 0.12 * 50], rel=0.02)


@pytest.mark.parametrize(
    ("points", "shape", "argument_name"),
    [
        ([(1, 2, 3)], (8, 8), "points"),
        ([(np.nan, 1)], (8, 8), "points"),
        ([1, 2], (8, 8), "points"),
        ([], (0, 8), "shape"),
        ([], (8, 8, 3), "shape"),
    ],
)
def test_invalid_argument_is_named(points, shape, argument_name):
    with pytest.raises(InputError, match=f"^{argument_name}"):
        density_map(points, shape)

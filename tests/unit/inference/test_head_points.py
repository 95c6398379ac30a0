import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxcount import Estimate, density_map, limits

SIZE = (190, 250)
HEADS = np.array([(30.2, 40.7), (120.0, 33.0), (201.5, 150.25), (70.0, 140.0)])


def make_estimate(heads=HEADS, size=SIZE, stride=8, sigma=4, **fields):
    return Estimate(len(heads), density_map(heads, size, stride, sigma=sigma), size, stride, **fields)


def compute_max_error(points, expected_points):
    distances = cdist(points[:, :2], expected_points)
    return distances[linear_sum_assignment(distances)].max()


@pytest.mark.parametrize(("stride", "sigma"), [(8, 2), (8, 4), (4, 6), (4, 15), (1, 6)])
def test_points_recover_the_annotations_of_any_kernel(stride, sigma):
    points = make_estimate(stride=stride, sigma=sigma).points
    assert points.shape == (4, 3)
    assert compute_max_error(points, HEADS) < 2


def test_noise_in_a_full_resolution_map_does_not_fragment_a_head():
    density = density_map(HEADS, SIZE, sigma=6) * np.random.default_rng(0).uniform(0.5, 1.5, SIZE)
    points = Estimate(4, density, SIZE, 1).points
    assert len(points) == 4
    assert compute_max_error(points, HEADS) < 2


def test_heads_that_share_a_peak_are_separated():
    heads = np.array([(100, 100), (110, 106), (120, 112)])
    points = make_estimate(heads, sigma=5).points
    assert len(points) == 3
    assert compute_max_error(points, heads) < 3


def test_points_and_sizes_are_in_the_pixels_of_the_input():
    # The camera's frames are twice the working resolution, and this input is three times.
    estimate = make_estimate(scale=0.5, head_sizes=np.full((24, 32), 20.0), input_size=(570, 750))
    assert compute_max_error(estimate.points, 3 * HEADS + 1) < 1
    assert estimate.points[:, 2] == pytest.approx([30] * 4)


def test_without_predicted_sizes_a_size_is_bounded_by_the_nearest_head():
    points = make_estimate(np.array([(20, 20), (30, 20), (200, 100)]), stride=1, sigma=1).points
    assert sorted(points[:, 2]) == pytest.approx([10, 10, 16], abs=0.01)


def test_points_outside_the_roi_are_excluded():
    roi = np.zeros((95, 125), bool)
    roi[:, :50] = True
    points = make_estimate(roi=roi).points
    assert len(points) == 2
    assert compute_max_error(points, HEADS[[0, 3]]) < 1


def test_the_most_confident_point_is_first_and_faint_density_has_none():
    density = np.zeros((24, 32))
    density[3, [4, 14, 24]] = 0.6, 0.2, 0.95
    np.testing.assert_allclose(Estimate(1.75, density, SIZE, 8).points[:, :2], [[195.5, 27.5], [35.5, 27.5]])


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_a_map_without_positive_density_has_no_points(value):
    assert Estimate(0, np.full((24, 32), value, float), SIZE, 8).points.shape == (0, 3)


def test_a_crowd_of_thousands_is_located():
    grid = np.stack(np.meshgrid(np.arange(100), np.arange(60)), axis=-1).reshape(-1, 2)
    heads = 20 + 24 * grid + np.random.default_rng(0).uniform(-4, 4, grid.shape)
    points = make_estimate(heads, (1480, 2440), sigma=3).points
    distances, _ = KDTree(points[:, :2]).query(heads)
    assert len(points) == pytest.approx(6000, rel=0.005)
    assert (distances < 6).mean() > 0.99


def test_a_plateau_of_several_heads_per_cell_has_distinct_points():
    points = Estimate(300, np.full((10, 10), 3.0), (80, 80), 8).points
    assert len(np.unique(points, axis=0)) == 300


def test_a_diverged_map_is_capped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HEADS_PER_FRAME", 100)
    assert len(Estimate(9e30, np.full((3, 3), 1e30), (24, 24), 8).points) == 100


@given(arrays(np.float32, st.tuples(st.integers(1, 8), st.integers(1, 8)), elements=st.floats(-1, 4, width=32)))
def test_points_are_finite_and_inside_the_image(density):
    height, width = 8 * np.array(density.shape) - 5
    points = Estimate(0, density, (height, width), 8).points
    assert (points >= 0).all()
    assert (points <= (width - 1, height - 1, 16)).all()


def test_points_are_computed_on_first_use_and_follow_the_density(counter, pixels):
    estimate = counter.count(pixels)
    assert "points" not in vars(estimate)
    assert estimate.points is estimate.points
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimate)).points, estimate.points)
    assert len(replace(estimate, density=0 * estimate.density).points) == 0

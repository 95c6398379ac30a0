import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxcount import Estimate, density_map
from jaxcount.evaluation.localization import (
    compute_frame_statistics,
    compute_game_errors,
    compute_localization_scores,
    count_matches,
)

POINT_SETS = arrays(float, st.tuples(st.integers(0, 12), st.just(2)), elements=st.integers(0, 60), fill=st.nothing())


@given(POINT_SETS, POINT_SETS)
def test_matching_agrees_with_the_hungarian_algorithm(predicted_points, true_points):
    is_near = cdist(predicted_points, true_points) <= 16
    expected_count = is_near[linear_sum_assignment(is_near, maximize=True)].sum()
    assert count_matches(predicted_points, true_points, 16) == expected_count


def test_matching_is_optimal_where_the_nearest_pair_is_not():
    assert count_matches(np.array([(10, 0), (25, 0)]), np.array([(0, 0), (11, 0)]), 16) == 2


@pytest.mark.parametrize(("x", "expected_count"), [(0, 1), (16, 1), (16.01, 0)])
def test_a_true_head_matches_once_up_to_the_distance(x, expected_count):
    assert count_matches(np.array([(x, 0), (x, 0)]), np.zeros((1, 2)), 16) == expected_count


def test_game_agrees_with_sums_over_pixels_when_cells_are_partial():
    random = np.random.default_rng(0)
    pixel_density = np.kron(random.random((4, 5)), np.ones((12, 12)))[:40, :56] / 100
    cell_density = np.pad(pixel_density, [(0, 8), (0, 4)]).reshape(4, 12, 5, 12).sum(axis=(1, 3))
    heads = random.integers(0, (56, 40), (15, 2))
    differences = pixel_density.copy()
    np.subtract.at(differences, (heads[:, 1], heads[:, 0]), 1)
    expected_errors = [
        sum(abs(region.sum()) for band in np.vsplit(differences, side) for region in np.hsplit(band, side))
        for side in (2, 4, 8)
    ]

    errors = compute_game_errors(Estimate(0, cell_density, (40, 56), 12), 2 * heads, (80, 112))

    assert errors == pytest.approx(expected_errors)


def test_points_are_matched_in_the_pixels_of_the_frame():
    estimate = Estimate(2, density_map([(20, 20), (80, 40)], (64, 96), 8), (64, 96), 8, input_size=(256, 384))
    statistics = compute_frame_statistics(estimate, np.array([(40, 54), (160, 100), (9, 9)]), (128, 192), 16)
    assert statistics[:3] == (1, 2, 3)


def test_scores_pool_the_frames_that_have_points():
    statistics = np.array([[(3, 4, 6, 1, 2, 3), (0, 1, 0, 3, 4, 5), [np.nan] * 6]])
    expected_scores = {"game1": 2, "game2": 3, "game3": 4, "precision": 3 / 5, "recall": 3 / 6, "f1": 6 / 11}
    assert compute_localization_scores(statistics) == pytest.approx(expected_scores)


def test_precision_is_undefined_without_predictions():
    scores = compute_localization_scores(np.array([[(0, 0, 2, 2, 2, 2)]]))
    assert scores["precision"] is None
    assert scores["f1"] == 0

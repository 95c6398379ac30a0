import numpy as np
import pytest

from jaxcount.metrics import average_scores, compute_mae, compute_scores


def test_scores_are_averaged_over_draws():
    scores = compute_scores(np.array([[1.0, 12, 16], [0, 10, 20]]), np.array([0, 10, 20]))

    assert scores == pytest.approx({"mae": 7 / 6, "rmse": 7**0.5 / 2, "mde": 0.1})


def test_mde_is_undefined_when_all_frames_are_empty():
    assert compute_scores(np.ones(2), np.zeros(2))["mde"] is None


def test_average_skips_undefined_scores():
    scores = average_scores([{"mae": 1, "rmse": 2, "mde": None}, {"mae": 3, "rmse": 4, "mde": 0.5}])

    assert scores == {"mae": 2, "rmse": 3, "mde": 0.5}


def test_mae_broadcasts_a_constant_prediction():
    assert compute_mae(2, np.uint8([1, 5])) == 2

import numpy as np
import pytest

from tests.support.calibration import compute_query_error, compute_raw_error, make_joint_problem, make_sample


def test_residual_learns_a_spatial_bias_that_a_gain_cannot():
    def get_recall(y):
        return 0.5 + 0.6 * y

    problem = make_joint_problem(get_recall)
    support = make_sample(recall=get_recall)
    query = make_sample(40, seed=11, recall=get_recall)

    residual_error = compute_query_error(problem, "residual", support, query)
    gain_error = compute_query_error(problem, "gain", support, query)

    assert residual_error < 0.6 * gain_error
    assert gain_error < compute_raw_error(query)


def test_residual_reports_a_dissimilar_outlier_camera():
    problem = make_joint_problem(lambda y: 0.7 + 0.6 * y)

    fit = problem.fit_weights("residual", [make_sample(30, recall=lambda y: 0.6 + 5 * (y - 0.5) ** 2)])

    assert [problem.camera_names[index] for index in fit.outliers] == ["target"]
    assert fit.compute_similarity()[0, 1] < 0.5
    assert fit.compute_similarity()[1, 2] > 0.9


@pytest.mark.parametrize("method", ["clutter", "residual"])
@pytest.mark.parametrize("has_points", [True, False])
def test_accurate_network_gets_unit_weights(method, has_points):
    fit = make_joint_problem().fit_weights(method, [make_sample(has_points=has_points)])

    assert np.abs(fit.weights[0] - 1).max() < 1e-3

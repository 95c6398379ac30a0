from dataclasses import replace

import numpy as np
import pytest

from jaxcount.calibration.clutter import fit_single_camera
from jaxcount.calibration.samples import CalibrationSample
from jaxcount.inference.correction import CALIBRATION_GRID
from tests.support.calibration import compute_query_error, compute_raw_error, make_joint_problem, make_sample


@pytest.mark.parametrize("has_points", [True, False])
def test_clutter_removes_false_positives_that_a_gain_cannot(has_points):
    support = make_sample(chair_count=45, has_points=has_points, crowd_range=(2, 60))
    query = make_sample(40, seed=11, chair_count=45, crowd_range=(2, 60))

    clutter_error = compute_query_error(make_joint_problem(), "clutter", support, query)
    gain_error = compute_query_error(make_joint_problem(), "gain", support, query)

    assert clutter_error < 0.5 * gain_error
    assert gain_error < compute_raw_error(query)


def test_label_noise_barely_changes_the_global_scale():
    support = make_sample()
    support = replace(support, true_counts=support.true_counts + np.float32([5, -3, 4, -2, 3]))
    query = make_sample(40, seed=11)

    clutter_error = compute_query_error(make_joint_problem(), "clutter", support, query)

    assert clutter_error < 0.5 * compute_query_error(make_joint_problem(), "gain", support, query)


def test_proportional_bias_is_corrected_in_full():
    true_counts = np.float32([4, 12, 30, 55, 80])
    uniform_map = np.full(CALIBRATION_GRID, 1 / np.prod(CALIBRATION_GRID), np.float32)
    sample = CalibrationSample.from_maps(0.7 * true_counts[:, None, None] * uniform_map[None], true_counts)

    counts = sample.predict_counts(fit_single_camera(sample))

    assert counts.sum() == pytest.approx(true_counts.sum(), rel=0.05)


def make_empty(sample):
    return CalibrationSample.from_maps(0.002 * sample.density_maps, 0 * sample.true_counts)


def make_empty_with_points(sample):
    return replace(make_empty(sample), true_density_maps=0 * sample.density_maps)


def make_duplicates(sample):
    return CalibrationSample.from_maps(sample.density_maps[[0] * 5], sample.true_counts[[0] * 5] + 2)


def make_mistyped(sample):
    return replace(sample, true_counts=sample.true_counts * [1, 1, 10, 1, 1])


@pytest.mark.parametrize("degrade", [make_empty, make_empty_with_points, make_duplicates, make_mistyped])
def test_degenerate_support_set_keeps_the_error_small(degrade):
    query = make_sample(40, seed=11)

    error = compute_query_error(make_joint_problem(), "clutter", degrade(make_sample()), query)

    assert error < 0.1 * query.true_counts.mean()


def test_cluttered_camera_is_a_dissimilar_outlier():
    problem = make_joint_problem(lambda y: np.full_like(y, 0.7))

    fit = problem.fit_weights("clutter", [make_sample(chair_count=45, has_points=True)])

    assert [problem.camera_names[index] for index in fit.outliers] == ["target"]
    assert fit.compute_similarity()[0, 1] < 0.5
    assert fit.compute_similarity()[1, 2] > 0.9

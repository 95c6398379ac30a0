"""The intercept, prediction, warm starts and cross-validation, against cvxpy."""

import cvxpy
import numpy as np
import pytest

from jaxcount import InputError, cross_validate_rmtl, solve_rmtl

# The shapes of test_solve.py, so that its compiled solver is reused.
FRAME_COUNTS = (3, 9, 1, 30, 6)
FEATURE_COUNT = 8


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    features = [rng.uniform(0, 3, (frame_count, FEATURE_COUNT)) for frame_count in FRAME_COUNTS]
    counts = [x.sum(axis=1) + 20 * index + rng.normal(0, 0.3, len(x)) for index, x in enumerate(features)]
    return features, counts


def fit_with_cvxpy(features, counts, alpha, beta):
    """Return the optimal objective, weights and intercepts."""
    low_rank = cvxpy.Variable((len(features), FEATURE_COUNT))
    sparse = cvxpy.Variable((len(features), FEATURE_COUNT))
    intercepts = cvxpy.Variable(len(features))
    loss = sum(
        cvxpy.sum_squares(x @ (low_rank[index] + sparse[index]) + intercepts[index] - y)
        for index, (x, y) in enumerate(zip(features, counts, strict=True))
    )
    penalty = alpha * cvxpy.normNuc(low_rank) + beta * cvxpy.sum(cvxpy.norm(sparse, 2, axis=1))
    optimum = cvxpy.Problem(cvxpy.Minimize(loss + penalty)).solve(cvxpy.CLARABEL)
    return optimum, low_rank.value + sparse.value, intercepts.value


def test_predictions_with_an_intercept_match_cvxpy(problem):
    features, counts = problem
    optimum, weights, intercepts = fit_with_cvxpy(features, counts, 10, 6)

    solution = solve_rmtl(features, counts, 10, 6, fit_intercept=True, tolerance=1e-8)

    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    for actual, x, w, intercept in zip(solution.predict(features), features, weights, intercepts, strict=True):
        np.testing.assert_allclose(actual, x @ w + intercept, atol=2e-3)


@pytest.mark.parametrize("method", ["admm", "proximal"])
def test_warm_start_reaches_the_same_optimum_in_fewer_steps(problem, method):
    neighbour = solve_rmtl(*problem, 10.1, 6, method)
    cold = solve_rmtl(*problem, 10, 6, method)

    warm = solve_rmtl(*problem, 10, 6, method, warm_start=neighbour)

    assert warm.converged
    assert warm.objective == pytest.approx(cold.objective, rel=1e-4)
    assert warm.steps < cold.steps


def test_cross_validation_errors_match_independent_fits(problem):
    features, counts = problem
    alphas = [8, 20]
    # The first half of each camera, and then the second. The camera with one frame is always trained on.
    first_halves = [np.arange(len(y)) < len(y) / 2 for y in counts]
    folds = [[(half == is_first) & (len(half) > 1) for half in first_halves] for is_first in (True, False)]
    expected_errors = np.zeros(len(alphas))
    for masks in folds:
        fraction = 1 - np.concatenate(masks).mean()
        training_data = [[array[~mask] for array, mask in zip(arrays, masks, strict=True)] for arrays in problem]
        for index, alpha in enumerate(alphas):
            _, weights, intercepts = fit_with_cvxpy(*training_data, fraction * alpha, fraction * 7)
            for x, y, mask, w, intercept in zip(features, counts, masks, weights, intercepts, strict=True):
                expected_errors[index] += np.square(x[mask] @ w + intercept - y[mask]).sum() / (sum(FRAME_COUNTS) - 1)

    search = cross_validate_rmtl(features, counts, alphas, [7], folds=2, fit_intercept=True, tolerance=1e-8)

    np.testing.assert_allclose(search.errors[:, 0], expected_errors, rtol=2e-3)
    assert search.alpha == alphas[np.argmin(expected_errors)]
    assert search.solution.objective == pytest.approx(fit_with_cvxpy(features, counts, search.alpha, 7)[0], rel=1e-6)


def test_default_grid_recovers_the_shared_weights(problem):
    search = cross_validate_rmtl(*problem, fit_intercept=True)
    np.testing.assert_allclose(search.solution.weights[3], 1, atol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 1}, "folds"), ({"alphas": []}, "alphas"), ({"betas": [1, float("nan")]}, "betas")],
)
def test_invalid_search_option_is_named(problem, options, message):
    with pytest.raises(InputError, match=message):
        cross_validate_rmtl(*problem, **options)


def test_arguments_of_another_shape_are_rejected(problem):
    features, counts = problem
    solution = solve_rmtl(features, counts, 10, 6)
    with pytest.raises(InputError, match=r"5 arrays of shape \(frames, 8\)"):
        solution.predict(features[0])
    with pytest.raises(InputError, match="warm_start"):
        solve_rmtl(features[:2], counts[:2], warm_start=solution)

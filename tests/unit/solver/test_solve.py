import math

import cvxpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.baselines.solver import compute_certificate
from jaxcount import InputError, solve_rmtl

METHODS = ["admm", "proximal"]


def make_small_problem(frame_counts=(3, 9, 1, 30, 6), feature_count=8, seed=0):
    """Camera 1 is an outlier."""
    rng = np.random.default_rng(seed)
    weights = 1 + 0.1 * rng.normal(size=(len(frame_counts), feature_count))
    weights[1] += rng.normal(size=feature_count)
    features = [rng.uniform(0, 3, (frame_count, feature_count)) for frame_count in frame_counts]
    return features, [x @ w + rng.normal(0, 0.3, len(x)) for x, w in zip(features, weights, strict=True)]


def solve_with_cvxpy(features, counts, alpha, beta):
    """Return the optimal objective and fitted counts. An infinite penalty weight becomes a constraint."""
    shape = len(features), features[0].shape[1]
    low_rank = cvxpy.Variable(shape)
    sparse = cvxpy.Variable(shape)
    fitted_counts = [x @ (low_rank[index] + sparse[index]) for index, x in enumerate(features)]
    objective = sum(cvxpy.sum_squares(fitted - y) for fitted, y in zip(fitted_counts, counts, strict=True))
    constraints = []
    if math.isinf(alpha):
        constraints.append(low_rank == 0)
    else:
        objective += alpha * cvxpy.normNuc(low_rank)
    if math.isinf(beta):
        constraints.append(sparse == 0)
    else:
        objective += beta * cvxpy.sum(cvxpy.norm(sparse, 2, axis=1))
    optimum = cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(cvxpy.CLARABEL)
    return optimum, [fitted.value for fitted in fitted_counts]


def compute_independent_gap(features, counts, solution, alpha, beta):
    return compute_certificate(features, counts, solution.low_rank, solution.sparse, alpha, beta)[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("alpha", "beta"), [(10, 30), (10, 6), (3, 0.5), (0.05, 0.03), (1e5, 1e5)])
@pytest.mark.parametrize("feature_count", [3, 8])
def test_solution_matches_cvxpy(method, alpha, beta, feature_count):
    features, counts = make_small_problem(feature_count=feature_count)
    optimum, expected_counts = solve_with_cvxpy(features, counts, alpha, beta)

    solution = solve_rmtl(features, counts, alpha, beta, method)

    assert solution.converged
    assert solution.objective == pytest.approx(optimum, rel=1.1e-4)
    for x, w, expected in zip(features, solution.weights, expected_counts, strict=True):
        np.testing.assert_allclose(x @ w, expected, atol=np.sqrt(2e-4 * optimum))
    objective, gap = compute_certificate(features, counts, solution.low_rank, solution.sparse, alpha, beta)
    assert solution.objective == pytest.approx(objective, rel=1e-6)
    assert solution.gap == pytest.approx(gap, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("huge_weight", [math.inf, 1e308])
@pytest.mark.parametrize("names", [["alpha"], ["beta"], ["alpha", "beta"]], ids="_".join)
def test_huge_penalty_weight_constrains_its_block_to_zero(method, huge_weight, names):
    features, counts = make_small_problem()
    defaults = {"alpha": 10, "beta": 6}
    optimum, _ = solve_with_cvxpy(features, counts, **defaults | dict.fromkeys(names, math.inf))

    solution = solve_rmtl(features, counts, method=method, **defaults | dict.fromkeys(names, huge_weight))

    assert solution.converged
    assert solution.objective == pytest.approx(optimum, rel=1.1e-4)
    assert solution.low_rank.any() == ("alpha" not in names)
    assert solution.sparse.any() == ("beta" not in names)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(-2, 2), st.floats(-1, 1), st.floats(-2, 2))
def test_converges_at_any_scale(seed, log_alpha, log_ratio, log_scale):
    features, counts = make_small_problem(seed=seed)
    features = [x * 10**log_scale for x in features]
    alpha = 10**log_alpha
    beta = alpha * 10**log_ratio

    solution = solve_rmtl(features, counts, alpha, beta)

    assert solution.converged
    assert compute_independent_gap(features, counts, solution, alpha, beta) <= 1e-4


@pytest.mark.parametrize("perturbation", [0, 1e-6])
@pytest.mark.parametrize("feature_scale", [1, 30])
def test_admm_converges_quickly_on_identical_cameras(feature_scale, perturbation):
    for seed in range(21):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 3, (8, 5))
        counts = [x.sum(axis=1) + rng.normal(size=8)] * 3
        features = [feature_scale * (x + perturbation * rng.normal(size=x.shape)) for _ in range(3)]

        solution = solve_rmtl(features, counts, alpha=2, beta=1.5, max_steps=500)

        assert solution.converged, f"seed {seed}"
        assert compute_independent_gap(features, counts, solution, 2, 1.5) <= 1e-4


@pytest.mark.parametrize("beta", [40, 400])
def test_converges_when_the_weights_are_far_smaller_than_alpha(beta):
    features, counts = make_small_problem()
    features = [1000 * x for x in features]

    solution = solve_rmtl(features, counts, 80, beta, max_steps=1000)

    assert compute_independent_gap(features, counts, solution, 80, beta) <= 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_only_a_small_beta_reports_the_outlier(method):
    features, counts = make_small_problem(frame_counts=[40] * 12)

    assert solve_rmtl(features, counts, 10, 30, method).outliers == []
    assert 1 in solve_rmtl(features, counts, 10, 8, method).outliers


@pytest.mark.parametrize("method", METHODS)
def test_converges_with_a_camera_that_has_no_frames(method):
    features, counts = make_small_problem(frame_counts=(0, 9, 1, 30, 6))

    assert solve_rmtl(features, counts, method=method).converged


@pytest.mark.parametrize("method", METHODS)
def test_zero_counts_give_zero_weights(method):
    features, counts = make_small_problem()

    solution = solve_rmtl(features, [0 * y for y in counts], method=method)

    assert solution.converged
    assert solution.objective == 0
    assert not solution.weights.any()


@pytest.mark.parametrize("method", METHODS)
def test_zero_features_leave_the_whole_loss(method):
    features, counts = make_small_problem()

    solution = solve_rmtl([0 * x for x in features], counts, method=method)

    assert solution.converged
    assert solution.objective == pytest.approx(sum(y @ y for y in counts))


@pytest.mark.parametrize("method", METHODS)
def test_reports_non_convergence_at_max_steps(method):
    solution = solve_rmtl(*make_small_problem(), method=method, max_steps=3)

    assert not solution.converged
    assert solution.steps == 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_steps", [2**31 - 1, 2**31, 10**30, math.inf])
def test_huge_max_steps_does_not_overflow(method, max_steps):
    features, counts = make_small_problem()

    solution = solve_rmtl(features, counts, method=method, max_steps=max_steps)

    assert solution.converged
    assert solution.steps == solve_rmtl(features, counts, method=method).steps


@pytest.mark.parametrize(
    ("features", "counts", "options", "message"),
    [
        ([], [], {}, "one array"),
        ([np.ones((2, 3))], [np.ones(3)], {}, "camera 0"),
        ([np.ones((2, 3)), np.ones((2, 4))], [np.ones(2)] * 2, {}, "camera 1"),
        ([np.full((2, 3), np.nan)], [np.ones(2)], {}, "finite"),
        ([np.ones((2, 3))], [np.ones(2)], {"alpha": -1}, "must be positive, got alpha=-1"),
        ([np.ones((2, 3))], [np.ones(2)], {"beta": math.nan}, "beta=nan"),
        ([np.ones((2, 3))], [np.ones(2)], {"tolerance": -1}, "tolerance must be at least 0"),
        ([np.ones((2, 3))], [np.ones(2)], {"max_steps": 0}, "max_steps must be at least 1"),
        ([np.ones((2, 3))], [np.ones(2)], {"method": "proxmal"}, "did you mean 'proximal'"),
    ],
)
def test_invalid_argument_is_named(features, counts, options, message):
    with pytest.raises(InputError, match=message):
        solve_rmtl(features, counts, **options)

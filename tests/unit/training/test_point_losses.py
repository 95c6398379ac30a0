"""The point losses, against loops and general-purpose optimisers."""

import itertools
import math
from functools import partial

import jax
import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.spatial.distance import cdist

from jaxcount import InputError, losses

STRIDE = 8
SHAPE = (32, 48)
POINT_SETS = [
    np.array([(3.0, 5.0), (20.5, 17.0), (22.0, 19.0), (44.0, 30.0)]),
    np.array([(30.0, 2.0)]),
    np.empty((0, 2)),
]
TARGETS = losses.make_loss_targets(POINT_SETS, SHAPE, STRIDE)
PREDICTED = np.random.default_rng(0).uniform(0.01, 0.4, (3, 4, 6)).astype(np.float32)
CELL_CENTRES = np.array([(8 * column + 3.5, 8 * row + 3.5) for row, column in itertools.product(range(4), range(6))])


def compute_bayesian_loss_by_loop(density, points, sigma, background_distance):
    counts = np.zeros(len(points) + 1)
    for centre, mass in zip(CELL_CENTRES, density.ravel(), strict=True):
        distances = [math.dist(centre, point) for point in points]
        distances.append(background_distance - min(distances) if background_distance else math.inf)
        likelihoods = np.exp(-np.square(distances) / (2 * sigma**2))
        counts += mass * likelihoods / likelihoods.sum()
    return np.abs(1 - counts[:-1]).sum() + counts[-1]


def compute_entropic_cost(density, points, epsilon):
    """Maximise the smooth semi-dual problem with BFGS, and return the primal objective of its plan."""
    costs = cdist(points, CELL_CENTRES, "sqeuclidean")
    cell_masses = density.ravel().astype(float) / density.sum(dtype=float)

    def compute_plan(potentials):
        kernel = np.exp((potentials[:, None] - costs) / epsilon)
        return cell_masses * kernel / kernel.sum(axis=0), kernel

    def compute_negative_dual(potentials):
        plan, kernel = compute_plan(potentials)
        value = potentials.mean() - epsilon * cell_masses @ np.log(kernel.mean(axis=0))
        return -value, plan.sum(axis=1) - 1 / len(points)

    plan, _ = compute_plan(minimize(compute_negative_dual, np.zeros(len(points)), jac=True, tol=1e-11).x)
    return (plan * costs).sum() + epsilon * (plan * np.log(plan * len(points) / cell_masses)).sum()


def compute_transport_term(predicted, **options):
    weights = {"count_weight": 0, "transport_weight": 1, "variation_weight": 0}
    return losses.compute_optimal_transport_loss(predicted, TARGETS, **weights, **options)


@pytest.mark.parametrize(("sigma", "margin"), [(8, 0), (8, 0.15), (5, 0.6)])
def test_bayesian_loss_matches_a_loop_over_cells(sigma, margin):
    actual = jax.jit(partial(losses.compute_bayesian_loss, sigma=sigma, margin=margin))(PREDICTED, TARGETS)

    expected = [compute_bayesian_loss_by_loop(PREDICTED[i], POINT_SETS[i], sigma, margin * 32) for i in (0, 1)]
    np.testing.assert_allclose(actual, [*expected, PREDICTED[2].sum()], rtol=1e-5)


def test_transport_cost_matches_the_entropic_optimum():
    actual = jax.jit(compute_transport_term)(PREDICTED)

    expected = [compute_entropic_cost(PREDICTED[index], POINT_SETS[index], epsilon=10) for index in (0, 1)]
    np.testing.assert_allclose(actual, [*expected, 0], rtol=1e-3)


def test_transport_cost_approaches_the_linear_program():
    costs = cdist(POINT_SETS[0], CELL_CENTRES, "sqeuclidean")
    marginal_matrix = np.vstack([np.kron(np.eye(4), np.ones(24)), np.kron(np.ones(4), np.eye(24))])
    marginals = np.append(np.full(4, 1 / 4), PREDICTED[0].ravel() / PREDICTED[0].sum(dtype=float))
    expected = linprog(costs.ravel(), A_eq=marginal_matrix[1:], b_eq=marginals[1:]).fun

    actual = jax.jit(partial(compute_transport_term, epsilon=0.05, iteration_count=2000))(PREDICTED)

    assert actual[0] == pytest.approx(expected, rel=1e-3)


def test_transport_gradient_matches_a_finite_difference_of_the_optimum():
    direction = np.random.default_rng(1).normal(size=(4, 6))
    forward, backward = (compute_entropic_cost(PREDICTED[0] + h * direction, POINT_SETS[0], 50) for h in (1e-3, -1e-3))

    gradient = jax.jit(jax.grad(lambda predicted: compute_transport_term(predicted, epsilon=50)[0]))(PREDICTED)

    assert np.vdot(gradient[0], direction) == pytest.approx((forward - backward) / 2e-3, rel=1e-2)


def test_count_and_variation_terms_match_hand_computed_values():
    predicted = np.zeros_like(PREDICTED)
    # The first image's four heads are in cells (0, 0), (2, 2), (2, 2) and (3, 5), so the variation is 4 * 0.75.
    predicted[:, 0, 0] = 6
    compute_loss = partial(losses.compute_optimal_transport_loss, transport_weight=0, variation_weight=10)

    np.testing.assert_allclose(jax.jit(compute_loss)(predicted, TARGETS), [2 + 30, 5 + 10, 6], rtol=1e-5)


@pytest.mark.parametrize(
    "compute_loss", [partial(losses.compute_bayesian_loss, margin=0.15), losses.compute_optimal_transport_loss]
)
def test_empty_prediction_has_a_finite_gradient(compute_loss):
    gradient = jax.jit(jax.grad(lambda predicted: compute_loss(predicted, TARGETS).sum()))(np.zeros_like(PREDICTED))

    assert np.isfinite(gradient).all()


def test_density_loss_takes_the_trainers_weights():
    actual = jax.jit(partial(losses.compute_density_loss, squared=2, blocks=0, total=3))(PREDICTED, TARGETS)

    errors = PREDICTED - TARGETS.densities
    np.testing.assert_allclose(actual, 2 * np.square(errors).sum((1, 2)) + 3 * abs(errors.sum((1, 2))), rtol=1e-5)


def test_targets_keep_every_point_of_a_dense_image():
    points = np.random.default_rng(0).uniform(0, 31, (300, 2))

    targets = losses.make_loss_targets([points, []], SHAPE, STRIDE)

    np.testing.assert_allclose(targets.points[targets.point_mask], points, rtol=1e-6)


def test_invalid_points_are_rejected():
    with pytest.raises(InputError, match=r"point_sets\[1\]"):
        losses.make_loss_targets([[], [(1, 2, 3)]], SHAPE, STRIDE)

"""Losses on head points, which assume no Gaussian ground truth. Each has one value per image."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcount.errors import InputError
from jaxcount.training.loss_targets import LossTargets
from jaxcount.training.losses import Losses, Maps

# Added to each cell, so that an empty density map can be normalised.
_MASS_FLOOR = 1e-8
# The logit of a padding point. It is finite, so that an image without heads gives no NaN.
_MASKED_LOGIT = -1e30
# The fraction of the Sinkhorn iterations during which the regularisation decreases to `epsilon`.
_ANNEALED_FRACTION = 0.8

type Costs = Float[Array, "images points cells"]


def compute_bayesian_loss(predicted: Maps, targets: LossTargets, *, sigma: float = 8.0, margin: float = 0.0) -> Losses:
    """Return the Bayesian loss (Ma et al., 2019): `sum_n |1 - E[c_n]| + |E[c_0]|`.

    The expected count of head n is `E[c_n] = sum_m p(n | m) predicted_m`. The posterior `p(n | m)` of cell m is
    proportional to `exp(-r_nm^2 / (2 sigma^2))`, where `r_nm` is their distance. For the background, n = 0,
    `r_0m = d - min_n r_nm`. An image without heads has the loss `|sum(predicted)|`.

    Args:
        predicted: The network's density maps.
        targets: The ground truth.
        sigma: The standard deviation of an annotation's position, in pixels.
        margin: The distance `d`, as a fraction of the image's shorter side. 0 omits the background. Bayesian+
            uses 0.15, which can drive a randomly initialised network to predict 0 everywhere.

    Returns:
        The loss of each image.
    """
    if sigma <= 0 or margin < 0:
        raise InputError(f"sigma must be above 0 and margin at least 0, got {sigma} and {margin}")
    densities = predicted.reshape(len(predicted), -1)
    is_head = targets.point_mask[..., None]
    squared_distances = _compute_squared_distances(targets)
    logits = jnp.where(is_head, -squared_distances / (2 * sigma**2), _MASKED_LOGIT)
    expected_counts = jnp.asarray(targets.point_mask, jnp.float32)
    if margin:
        distance = margin * min(predicted.shape[1:]) * targets.stride
        nearest_distances = jnp.sqrt(jnp.where(is_head, squared_distances, -_MASKED_LOGIT).min(axis=1, keepdims=True))
        background_logits = -jnp.square(distance - nearest_distances) / (2 * sigma**2)
        logits = jnp.concatenate([logits, background_logits], axis=1)
        expected_counts = jnp.pad(expected_counts, [(0, 0), (0, 1)])
    counts = (jax.nn.softmax(logits, axis=1) * densities[:, None]).sum(axis=2)
    losses = jnp.abs(expected_counts - counts).sum(axis=1)
    return jnp.where(targets.counts > 0, losses, jnp.abs(densities.sum(axis=1)))


def compute_optimal_transport_loss(
    predicted: Maps,
    targets: LossTargets,
    *,
    count_weight: float = 1.0,
    transport_weight: float = 0.1,
    variation_weight: float = 0.01,
    epsilon: float = 10.0,
    iteration_count: int = 100,
) -> Losses:
    """Return the loss of DM-Count (Wang et al., 2020), a weighted sum of three terms.

    With n heads, `a` uniform over the heads, and `b = |predicted| / sum(|predicted|)`, they are:

    - The count error, `|sum(predicted) - n|`. An image without heads has only this term.
    - The entropic transport cost, `min_P <P, C> + epsilon KL(P || a b^T)`, over plans P with marginals `a` and `b`.
      C is the squared distance in pixels between heads and cells.
    - The total variation, `n / 2 * sum(|b - h|)`, where `h` is each cell's fraction of the heads.

    Args:
        predicted: The network's density maps.
        targets: The ground truth.
        count_weight: The weight of the count error.
        transport_weight: The weight of the transport cost.
        variation_weight: The weight of the total variation.
        epsilon: The entropic regularisation, in square pixels.
        iteration_count: The number of Sinkhorn iterations.

    Returns:
        The loss of each image.
    """
    if epsilon <= 0 or not isinstance(iteration_count, int) or iteration_count < 1:
        raise InputError(
            f"epsilon must be above 0 and iteration_count a positive integer, got {epsilon} and {iteration_count}"
        )
    densities = predicted.reshape(len(predicted), -1)
    cell_masses = jnp.abs(densities) + _MASS_FLOOR
    cell_masses /= cell_masses.sum(axis=1, keepdims=True)
    point_masses = jnp.asarray(targets.point_mask) / jnp.maximum(targets.counts, 1)[:, None]
    costs = _compute_squared_distances(targets)

    # Epsilon scaling: Sinkhorn's iteration is slow at a small epsilon, unless it starts from a larger one's solution.
    initial_epsilon = max(epsilon, (max(predicted.shape[1:]) * targets.stride / 4) ** 2)
    annealed_count = int(_ANNEALED_FRACTION * iteration_count)
    annealed_epsilons = np.geomspace(initial_epsilon, epsilon, annealed_count)
    epsilons = np.append(annealed_epsilons, np.full(iteration_count - annealed_count, epsilon)).astype(np.float32)
    transport_costs = _compute_transport_costs(costs, point_masses, cell_masses, epsilons)
    nearest_cells = jax.nn.one_hot(costs.argmin(axis=2), costs.shape[2])
    histograms = (point_masses[..., None] * nearest_cells).sum(axis=1)
    variations = targets.counts / 2 * jnp.abs(cell_masses - histograms).sum(axis=1)
    distribution_losses = transport_weight * transport_costs + variation_weight * variations
    count_errors = jnp.abs(densities.sum(axis=1) - targets.counts)
    return count_weight * count_errors + jnp.where(targets.counts > 0, distribution_losses, 0)


def _compute_squared_distances(targets: LossTargets) -> Costs:
    centres = targets.cell_centres.reshape(1, 1, -1, 2)
    points = jnp.asarray(targets.points)[:, :, None]
    return jnp.square(points[..., 0] - centres[..., 0]) + jnp.square(points[..., 1] - centres[..., 1])


def _compute_transport_costs(
    costs: Costs,
    point_masses: Float[Array, "images points"],
    cell_masses: Float[Array, "images cells"],
    epsilons: Float[np.ndarray, " iterations"],
) -> Losses:
    """Return the dual objective, `<f, a> + <g, b>`. At the optimum its gradient in `b` is `g`, so `g` is a constant."""
    log_point_masses = jnp.where(point_masses > 0, jnp.log(point_masses), _MASKED_LOGIT)[:, :, None]
    log_cell_masses = jnp.log(jax.lax.stop_gradient(cell_masses))[:, None]
    # An image without heads has an unused result, which this keeps finite.
    log_point_masses = jnp.where(point_masses.any(axis=1)[:, None, None], log_point_masses, 0)

    def update_potentials(potentials: tuple[Array, Array], epsilon: Array) -> tuple[tuple[Array, Array], None]:
        _, cell_potentials = potentials
        logits = log_cell_masses + (cell_potentials[:, None] - costs) / epsilon
        point_potentials = -epsilon * jax.nn.logsumexp(logits, axis=2)
        logits = log_point_masses + (point_potentials[:, :, None] - costs) / epsilon
        return (point_potentials, -epsilon * jax.nn.logsumexp(logits, axis=1)), None

    initial_potentials = (jnp.zeros_like(point_masses), jnp.zeros_like(log_cell_masses[:, 0]))
    potentials, _ = jax.lax.scan(update_potentials, initial_potentials, jnp.asarray(epsilons))
    point_potentials, cell_potentials = jax.lax.stop_gradient(potentials)
    return (point_potentials * point_masses).sum(axis=1) + (cell_potentials * cell_masses).sum(axis=1)

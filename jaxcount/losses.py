"""The public losses, from density maps of shape (images, rows, columns) and `LossTargets` to one value per image."""

import jax.numpy as jnp

from jaxcount.config.schema import LossConfig
from jaxcount.training import losses as map_losses
from jaxcount.training.loss_targets import LossTargets, make_loss_targets
from jaxcount.training.point_losses import compute_bayesian_loss, compute_optimal_transport_loss

__all__ = [
    "LossTargets",
    "compute_bayesian_loss",
    "compute_density_loss",
    "compute_optimal_transport_loss",
    "make_loss_targets",
]


def compute_density_loss(
    predicted: map_losses.Maps,
    targets: LossTargets,
    *,
    likelihood: float = LossConfig.likelihood,
    squared: float = LossConfig.squared,
    blocks: float = LossConfig.blocks,
    total: float = LossConfig.total,
) -> map_losses.Losses:
    """Return the trainer's loss on the error `e = predicted - targets.densities`.

    Args:
        predicted: The network's density maps.
        targets: The ground truth.
        likelihood: The weight of the annotations' negative log likelihood under a Poisson process of rate `predicted`.
        squared: The weight of `sum(e^2)`.
        blocks: The weight of `sum_b |sum_b(e)|`, where `b` ranges over blocks of 32 x 32 pixels.
        total: The weight of `|sum(e)|`.

    Returns:
        The loss of each image.

    Example:
        >>> targets = make_loss_targets([[(3, 4), (20, 9)]], (16, 24), stride=8)
        >>> round(compute_density_loss(0 * targets.densities, targets, squared=0, blocks=0, total=1).item(), 3)
        2.0
    """
    weights = LossConfig(likelihood=likelihood, squared=squared, blocks=blocks, total=total)
    return map_losses.compute_density_loss(predicted, jnp.asarray(targets.densities), weights, targets.stride)

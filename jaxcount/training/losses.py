"""Loss functions. Density maps are in people per cell, and each loss has one value per image."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxcount.config.schema import CameraLayerConfig, LossConfig
from jaxcount.geometry import make_gaussian_matrix, round_up
from jaxcount.runtime.devices import get_float32_matmul_precision

_BLOCK_PIXELS = 32
_ANNOTATION_SIGMA_PIXELS = 5
_RATE_FLOOR = 1e-3
_DISTILLATION_RATE_FLOOR = 1e-4

type Maps = Float[Array, "images rows columns"]
type Losses = Float[Array, " images"]


def compute_density_loss(predicted: Maps, target: Maps, weights: LossConfig, stride: int) -> Losses:
    """Return `likelihood * poisson_loss + squared * sum(e^2) + blocks * sum_b |sum_b(e)| + total * |sum(e)|`.

    Here `e = predicted - target`, and `b` ranges over blocks of 32 x 32 pixels. The first two terms localise the
    heads, and the last two count them.

    Args:
        predicted: The network's density maps.
        target: The ground-truth density maps.
        weights: The terms' coefficients.
        stride: The side of a cell in pixels.

    Returns:
        The loss of each image.
    """
    likelihood_term = 0.0
    if weights.likelihood:
        likelihood_term = weights.likelihood * compute_poisson_loss(predicted, target, stride)
    return likelihood_term + _compute_error_loss(predicted - target, weights, stride)


def compute_poisson_loss(predicted: Maps, target: Maps, stride: int) -> Losses:
    """Return the negative log likelihood of the annotations under a Poisson process whose rate is `predicted`.

    The formula is `sum(|p| - t - t log(blur(|p|) / blur(t)))`, which is 0 at `p = t`. The Gaussian blur models the
    annotations' position error. No kernel shape is imposed, and the optimal map sums to the expected count.

    Args:
        predicted: The network's density maps, `p`.
        target: The ground-truth density maps, `t`.
        stride: The side of a cell in pixels.

    Returns:
        The loss of each image.
    """
    sigma = _ANNOTATION_SIGMA_PIXELS / stride
    kernel_sums = _blur_maps(jnp.ones_like(target[:1]), sigma)
    rate = _blur_maps(jnp.abs(predicted) / kernel_sums, sigma) + _RATE_FLOOR
    target_rate = _blur_maps(jnp.abs(target) / kernel_sums, sigma) + _RATE_FLOOR
    return (jnp.abs(predicted) - target - target * jnp.log(rate / target_rate)).sum(axis=(1, 2))


def compute_distillation_loss(predicted: Maps, teacher: Maps, weights: LossConfig, stride: int) -> Losses:
    """As `compute_density_loss`, with the KL divergence of Poisson rates, `p - t - t log(p / t)`, as the likelihood."""
    rate = jnp.abs(predicted) + _DISTILLATION_RATE_FLOOR
    teacher_rate = jnp.abs(teacher) + _DISTILLATION_RATE_FLOOR
    divergence = (rate - teacher_rate - teacher_rate * jnp.log(rate / teacher_rate)).sum(axis=(1, 2))
    return weights.likelihood * divergence + _compute_error_loss(predicted - teacher, weights, stride)


def compute_size_loss(log_sizes: Maps, target_log_sizes: Maps, density: Maps) -> Losses:
    """Return `sum(density * |log_sizes - target_log_sizes|)`: the error of the log head size, summed over heads."""
    return (density * jnp.abs(log_sizes - target_log_sizes)).sum(axis=(1, 2))


def compute_feature_loss(
    projected: Float[Array, "images rows columns channels"],
    teacher: Float[Array, "images rows columns channels"],
    valid_fractions: Maps,
) -> Losses:
    """Return the mean cosine distance between the student's `projected` features and the `teacher`'s."""
    distances = optax.losses.cosine_distance(projected.astype(jnp.float32), teacher.astype(jnp.float32), epsilon=1e-6)
    return (valid_fractions * distances).mean(axis=(1, 2))


def compute_multitask_penalty(
    low_rank: Float[Array, "cameras cells"], sparse: Float[Array, "cameras cells"], config: CameraLayerConfig
) -> Float[Array, ""]:
    """Return the solver's regulariser, `alpha ||L||_* + beta sum_i ||s_i||`.

    Args:
        low_rank: The camera layer's shared component, `L`.
        sparse: Its row-sparse component, with one row `s_i` per camera.
        config: Provides `alpha` and `beta`.

    Returns:
        A scalar.
    """
    nuclear_norm = jnp.linalg.svd(low_rank, compute_uv=False).sum()
    return config.alpha * nuclear_norm + config.beta * optax.safe_norm(sparse, 1e-6, axis=1).sum()


def _compute_error_loss(error: Maps, weights: LossConfig, stride: int) -> Losses:
    block_cells = max(1, _BLOCK_PIXELS // stride)
    padding = [(0, round_up(side, block_cells) - side) for side in error.shape[1:]]
    padded = jnp.pad(error, [(0, 0), *padding])
    block_row_count = padded.shape[1] // block_cells
    block_errors = padded.reshape(len(error), block_row_count, block_cells, -1, block_cells).sum(axis=(2, 4))
    return (
        weights.squared * jnp.square(error).sum(axis=(1, 2))
        + weights.blocks * jnp.abs(block_errors).sum(axis=(1, 2))
        + weights.total * jnp.abs(block_errors.sum(axis=(1, 2)))
    )


def _blur_maps(maps: Maps, sigma: float) -> Maps:
    vertical = make_gaussian_matrix(maps.shape[1], sigma)
    horizontal = make_gaussian_matrix(maps.shape[2], sigma)
    return jnp.einsum("ar,nrc,cb->nab", vertical, maps, horizontal, precision=get_float32_matmul_precision())

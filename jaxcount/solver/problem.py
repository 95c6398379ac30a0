"""The robust multi-task problem, laid out for batched products, with its objective and duality gap.

    F(L, S) = sum_i ||X_i (l_i + s_i) - y_i||^2 + alpha ||L||_* + beta sum_i ||s_i||

L and S are called blocks. A block that is known to be zero at the optimum is eliminated from the problem.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

type TaskWeights = Float[Array, "cameras features"]
# One array per group of cameras.
type FrameValues = list[Float[Array, "group frames"]]
# By name, `LOW_RANK` or `SPARSE`, without the eliminated blocks.
type Blocks = dict[str, TaskWeights]

LOW_RANK = "low_rank"
SPARSE = "sparse"


class Spectrum(NamedTuple):
    """The eigendecomposition of `X_i X_i^T` for each camera of a group."""

    eigenvalues: Float[Array, "group frames"]
    eigenvectors: Float[Array, "group frames frames"]


class SolverResult(NamedTuple):
    """A candidate solution, evaluated after `steps` iterations. `residuals` are `y_i - X_i (l_i + s_i)`."""

    blocks: Blocks
    residuals: FrameValues
    objective: Array
    gap: Array
    steps: Array


class Problem(NamedTuple):
    """Cameras with similar frame counts form a group, and are padded to one length with rows of zeros.

    Attributes:
        features: X, by group.
        counts: y, by group.
        spectra: By group.
        penalty_weights: alpha and beta by block name, without the eliminated blocks.
    """

    features: list[Float[Array, "group frames features"]]
    counts: FrameValues
    spectra: list[Spectrum]
    penalty_weights: dict[str, Array]

    @property
    def dtype(self) -> np.dtype:
        return self.features[0].dtype

    def make_zero_weights(self) -> TaskWeights:
        camera_count = sum(len(group) for group in self.features)
        return jnp.zeros((camera_count, self.features[0].shape[2]), self.dtype)

    def make_zero_blocks(self) -> Blocks:
        return dict.fromkeys(self.penalty_weights, self.make_zero_weights())

    def predict_counts(self, weights: TaskWeights) -> FrameValues:
        """Return `X_i w_i` for each camera."""
        return [jnp.matvec(x, w) for x, w in zip(self.features, self._split_by_group(weights), strict=True)]

    def compute_negative_gradient(self, residuals: FrameValues) -> TaskWeights:
        """Return `2 X_i^T r_i` for each camera: the negative gradient of the squared loss."""
        gradients = [(x * (2 * r)[..., None]).sum(axis=1) for x, r in zip(self.features, residuals, strict=True)]
        return jnp.concatenate(gradients)

    def compute_duality_gap(self, blocks: Blocks, steps: Array) -> SolverResult:
        """Evaluate a candidate against the lower bound that its scaled residuals give.

        With residuals r and `G = 2 X^T r`, the point `t r` is dual feasible if `|t| ||G||_2 <= alpha` and
        `|t| max_i ||g_i|| <= beta`. The bound is `D = 2 t r.y - t^2 r.r`, maximised over those t.

        Args:
            blocks: The candidate.
            steps: The number of iterations that produced it.

        Returns:
            The candidate with its residuals, its objective F and its relative gap `(F - D) / F`.
        """
        residuals = self._compute_precise_residuals(blocks)
        negative_gradient = self.compute_negative_gradient(residuals)
        flat_residuals = _flatten_to_float64(residuals)
        loss = flat_residuals @ flat_residuals
        correlation = flat_residuals @ _flatten_to_float64(self.counts)

        objective = loss
        infeasibility = 0.0
        for name, penalty_weight in self.penalty_weights.items():
            # Each penalty is the sum of these values, and its dual norm is their maximum.
            compute_magnitudes = _compute_singular_values if name == LOW_RANK else compute_row_norms
            objective += penalty_weight * compute_magnitudes(blocks[name].astype("float64")).sum()
            infeasibility = jnp.maximum(infeasibility, compute_magnitudes(negative_gradient).max() / penalty_weight)

        dual_scale = jnp.clip(safe_divide(correlation, loss), -1 / infeasibility, 1 / infeasibility)
        lower_bound = 2 * dual_scale * correlation - dual_scale**2 * loss
        return SolverResult(blocks, residuals, objective, safe_divide(objective - lower_bound, objective), steps)

    def _compute_precise_residuals(self, blocks: Blocks) -> FrameValues:
        """Accumulate in float64: a residual suffers cancellation, and the gap amplifies its error."""
        weights = sum_blocks({name: block.astype("float64") for name, block in blocks.items()})
        # The barrier stops XLA from keeping a float64 copy of all the features for the whole loop.
        features, weights = lax.optimization_barrier((self.features, weights))
        groups = zip(features, self.counts, self._split_by_group(weights), strict=True)
        return [(y - (x * w[:, None]).sum(axis=2)).astype(y.dtype) for x, y, w in groups]

    def _split_by_group(self, weights: TaskWeights) -> list[TaskWeights]:
        return jnp.split(weights, np.cumsum([len(group) for group in self.features])[:-1])


def sum_blocks(blocks: Blocks) -> TaskWeights:
    """Return `L + S`."""
    first_block, *other_blocks = blocks.values()
    return sum(other_blocks, first_block)


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, or 0 where `denominator` is 0."""
    is_zero = denominator == 0
    return jnp.where(is_zero, 0, numerator / jnp.where(is_zero, 1, denominator))


def compute_row_norms(matrix: TaskWeights) -> Float[Array, " cameras"]:
    return jnp.linalg.norm(matrix, axis=1)


def _compute_singular_values(matrix: TaskWeights) -> Float[Array, " rank"]:
    gram = matrix @ matrix.T if matrix.shape[0] <= matrix.shape[1] else matrix.T @ matrix
    return jnp.sqrt(jnp.maximum(jnp.linalg.eigvalsh(gram, symmetrize_input=False), 0))


def _flatten_to_float64(values: FrameValues) -> Float[Array, " frames"]:
    return jnp.concatenate([group.ravel() for group in values], dtype="float64")

"""The proximal operators of the two penalties."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxcount.solver.problem import LOW_RANK, TaskWeights, compute_row_norms, safe_divide


def apply_prox(block_name: str, matrix: TaskWeights, threshold: Array, use_svd: bool = False) -> TaskWeights:
    """Apply the proximal operator of the named block's penalty."""
    if block_name == LOW_RANK:
        return prox_nuclear_norm(matrix, threshold, use_svd)
    return prox_group_lasso(matrix, threshold)


def prox_group_lasso(matrix: TaskWeights, threshold: Array) -> TaskWeights:
    """Return `m_i max(1 - threshold / ||m_i||, 0)` for each row m_i of `matrix`."""
    norms = compute_row_norms(matrix)[:, None]
    return matrix * safe_divide(jnp.maximum(norms - threshold, 0), norms)


def prox_nuclear_norm(matrix: TaskWeights, threshold: Array, use_svd: bool = False) -> TaskWeights:
    """Soft-threshold the singular values.

    Args:
        matrix: `M = U diag(s) V^T`.
        threshold: Subtracted from each singular value.
        use_svd: Whether a float32 matrix is decomposed by SVD, as a float64 one always is. Otherwise U and s come from
            the float64 Gram matrix, which is several times faster but squares the condition number.

    Returns:
        `U diag(max(s - threshold, 0)) V^T`. V is never computed.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return prox_nuclear_norm(matrix.T, threshold, use_svd).T
    if use_svd or matrix.dtype == jnp.float64:
        left_vectors, singular_values, _ = jnp.linalg.svd(jnp.linalg.qr(matrix.T, mode="r").T)
    else:
        matrix64 = matrix.astype(jnp.float64)
        eigenvalues, left_vectors = jnp.linalg.eigh(matrix64 @ matrix64.T, symmetrize_input=False)
        singular_values = jnp.sqrt(jnp.maximum(eigenvalues, 0))
    removed_fractions = jnp.where(singular_values > threshold, safe_divide(threshold, singular_values), 1)
    removal_operator = (left_vectors * removed_fractions[None]) @ left_vectors.T
    # Subtracting the removed part has less rounding error than reconstructing the rest.
    shrunk = matrix - removal_operator.astype(matrix.dtype) @ matrix
    return jnp.where(singular_values.max() > threshold, shrunk, 0)

"""Builds a batched `Problem` on the host from per-camera arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcount.solver.problem import LOW_RANK, SPARSE, Problem, Spectrum

# A new group starts once its padding rows would exceed both this fraction of all rows and this number.
_MAX_PADDING_FRACTION = 0.15
_FREE_PADDING_ROWS = 64


def pack_problem(
    features: Sequence[np.ndarray], counts: Sequence[np.ndarray], alpha: float, beta: float, dtype: type
) -> tuple[Problem, np.ndarray]:
    """Compress, group and pad the cameras' arrays.

    Args:
        features: One (frames, d) array per camera.
        counts: One (frames,) array per camera.
        alpha: The weight of the nuclear norm.
        beta: The weight of the group lasso.
        dtype: `np.float32` or `np.float64`.

    Returns:
        The problem, as NumPy arrays, and for each of its cameras the index in `features`.
    """
    cameras = [_compress_rows(x, y) for x, y in zip(features, counts, strict=True)]
    row_counts = np.array([len(y) for _, y in cameras])
    groups = _group_by_row_count(row_counts)

    # NumPy arrays, which `jax.jit` transfers to the device.
    padded_features: list[Any] = []
    padded_counts: list[Any] = []
    for group in groups:
        shape = len(group), max(1, row_counts[group].max())
        group_features = np.zeros((*shape, features[0].shape[1]), dtype)
        group_counts = np.zeros(shape, dtype)
        for position, camera_index in enumerate(group):
            x, y = cameras[camera_index]
            group_features[position, : len(y)] = x
            group_counts[position, : len(y)] = y
        padded_features.append(group_features)
        padded_counts.append(group_counts)

    spectra = [_compute_spectrum(group_features) for group_features in padded_features]
    penalty_weights = _select_penalties(alpha, beta, _bound_gradient_norm(spectra, padded_counts))
    penalty_weights = {name: dtype(weight) for name, weight in penalty_weights.items()}
    return Problem(padded_features, padded_counts, spectra, penalty_weights), np.concatenate(groups)


def _compress_rows(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduce to at most d + 1 rows by QR. Rotating `[X y]` preserves the loss and the dual bound."""
    if len(y) <= x.shape[1] + 1:
        return x, y
    triangular = np.linalg.qr(np.column_stack([x, y]).astype(np.float64), mode="r")
    return triangular[:, :-1], triangular[:, -1]


def _group_by_row_count(row_counts: np.ndarray) -> list[list[int]]:
    """Return groups of camera indices, in descending order of row count."""
    max_padding = max(_FREE_PADDING_ROWS, _MAX_PADDING_FRACTION * row_counts.sum())
    order = np.argsort(-row_counts, kind="stable").tolist()
    groups = [order[:1]]
    padding = 0
    for camera_index in order[1:]:
        padding += row_counts[groups[-1][0]] - row_counts[camera_index]
        if padding > max_padding:
            groups.append([])
            padding = 0
        groups[-1].append(camera_index)
    return groups


def _compute_spectrum(features: np.ndarray) -> Spectrum:
    decomposition: Any = np.linalg.eigh((features @ features.mT).astype(np.float64))
    eigenvalues = decomposition.eigenvalues.clip(min=0)
    return Spectrum(eigenvalues.astype(features.dtype), decomposition.eigenvectors.astype(features.dtype))


def _bound_gradient_norm(spectra: Sequence[Spectrum], counts: Sequence[np.ndarray]) -> float:
    """Return `2 max_i ||X_i||_2 ||y||`. It bounds `||2 X^T r||_F` at the optimum, where `||r|| <= ||y||`."""
    max_eigenvalue = max(float(spectrum.eigenvalues.max()) for spectrum in spectra)
    squared_count_norm = sum(float(np.square(group, dtype=np.float64).sum()) for group in counts)
    return 2 * math.sqrt(max_eigenvalue * squared_count_norm)


def _select_penalties(alpha: float, beta: float, max_gradient_norm: float) -> dict[str, float]:
    """Omit each block that is zero at an optimum. This also removes infinite penalty weights."""
    penalty_weights = {}
    if alpha < max_gradient_norm:
        penalty_weights[LOW_RANK] = alpha
    # With beta >= alpha, S = 0 is optimal on any data, because ||S||_* <= sum_i ||s_i||.
    if beta < min(alpha, max_gradient_norm):
        penalty_weights[SPARSE] = beta
    return penalty_weights

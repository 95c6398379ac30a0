"""NumPy baselines for the solver, and an independent float64 check of any solution."""

from collections.abc import Sequence

import numpy as np

type Arrays = Sequence[np.ndarray]

# The settings of jaxcount's ADMM.
_RELAXATION = 1.8
_ITERATIONS_PER_CHECK = 12
_LAST_ADAPTIVE_STEP = 200
_TARGET_STEP_FACTOR = 0.6


def compute_certificate(
    features: Arrays, counts: Arrays, low_rank: np.ndarray, sparse: np.ndarray, alpha: float, beta: float
) -> tuple[float, float]:
    """Return the objective and the relative duality gap of a solution."""
    low_rank = low_rank.astype(np.float64)
    sparse = sparse.astype(np.float64)
    residuals = _compute_residuals(features, counts, low_rank + sparse)
    negative_gradient = _compute_negative_gradient(features, residuals)
    penalty = alpha * np.linalg.svdvals(low_rank).sum() + beta * np.linalg.norm(sparse, axis=1).sum()
    spectral_norm = np.linalg.svdvals(negative_gradient)[0]
    max_row_norm = np.linalg.norm(negative_gradient, axis=1).max()
    return _compute_objective_and_gap(counts, residuals, penalty, max(spectral_norm / alpha, max_row_norm / beta))


def solve_malsar(
    features: Arrays, counts: Arrays, alpha: float, beta: float, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run MALSAR's algorithm, float64 FISTA with backtracking, and return L and S."""
    features = [x.astype(np.float64) for x in features]
    blocks = previous_blocks = np.zeros((2, len(features), features[0].shape[1]))
    momentum = 1.0
    previous_momentum = 0.0
    curvature = 1.0
    for _ in range(step_count):
        extrapolated = blocks + (previous_momentum - 1) / momentum * (blocks - previous_blocks)
        residuals = _compute_residuals(features, counts, extrapolated.sum(axis=0))
        negative_gradient = _compute_negative_gradient(features, residuals)
        loss = _sum_squares(residuals)
        while True:
            low_rank, sparse = extrapolated + negative_gradient / curvature
            row_norms = np.linalg.norm(sparse, axis=1, keepdims=True)
            sparse *= np.maximum(row_norms - beta / curvature, 0) / np.maximum(row_norms, 1e-300)
            candidate = np.stack([_prox_nuclear_norm(low_rank, alpha / curvature), sparse])
            update = candidate - extrapolated
            upper_bound = (
                loss - np.vdot(negative_gradient, update.sum(axis=0)) + curvature / 2 * np.vdot(update, update)
            )
            if _sum_squares(_compute_residuals(features, counts, candidate.sum(axis=0))) <= upper_bound:
                break
            curvature *= 2
        previous_blocks = blocks
        blocks = candidate
        previous_momentum = momentum
        momentum = _advance_momentum(momentum)
    return blocks[0], blocks[1]


def solve_fista(features: Arrays, counts: Arrays, alpha: float, step_count: int) -> np.ndarray:
    """Run jaxcount's proximal method for beta >= alpha in float32, and return L."""
    step_size = 0.5 / max(float(np.linalg.eigvalsh(x @ x.T)[-1]) for x in features)
    low_rank = extrapolated = np.zeros((len(features), features[0].shape[1]), np.float32)
    momentum = 1.0
    for _ in range(step_count):
        residuals = _compute_residuals(features, counts, extrapolated)
        prox_input = extrapolated + step_size * _compute_negative_gradient(features, residuals)
        left_vectors, singular_values, _ = np.linalg.svd(np.linalg.qr(prox_input.T, mode="r").T)
        removed_fractions = np.minimum(step_size * alpha / singular_values, 1)
        next_low_rank = prox_input - (left_vectors * removed_fractions) @ left_vectors.T @ prox_input
        update = next_low_rank - low_rank
        should_restart = np.vdot(extrapolated - next_low_rank, update) > 0
        previous_momentum = 1.0 if should_restart else momentum
        momentum = _advance_momentum(previous_momentum)
        low_rank = next_low_rank
        extrapolated = low_rank + (previous_momentum - 1) / momentum * update
    return low_rank


def solve_admm(
    features: Arrays, counts: Arrays, alpha: float, tolerance: float = 9.9e-5, max_steps: int = 1000
) -> np.ndarray:
    """Run jaxcount's ADMM for beta >= alpha, with the same mix of float32 and float64, and return L."""
    spectra = [np.linalg.eigh(x @ x.T) for x in features]
    zeros = np.zeros((len(features), features[0].shape[1]), np.float32)
    low_rank = dual = negative_gradient = zeros
    checked_weights = checked_low_rank = checked_dual = zeros
    checked_residuals = list(counts)
    residuals = [np.zeros_like(y) for y in counts]
    step_size = 1.0
    for step in range(1, max_steps + 1):
        initial_weights = low_rank + step_size * (negative_gradient - dual)
        weight_changes = initial_weights - checked_weights
        gradient_change = np.empty_like(zeros)
        for index, (x, (eigenvalues, eigenvectors)) in enumerate(zip(features, spectra, strict=True)):
            right_hand_side = checked_residuals[index] - x @ weight_changes[index] - residuals[index]
            residual_change = eigenvectors @ (right_hand_side @ eigenvectors / (1 + 2 * step_size * eigenvalues))
            residuals[index] += residual_change
            gradient_change[index] = (2 * residual_change) @ x
        negative_gradient = negative_gradient + gradient_change
        prox_input = low_rank + step_size * (dual + _RELAXATION * (negative_gradient - dual))
        low_rank = _prox_nuclear_norm_by_gram(prox_input, step_size * alpha)
        dual = (prox_input - low_rank) / step_size
        if step % _ITERATIONS_PER_CHECK:
            continue

        checked_weights = initial_weights + step_size * gradient_change
        precise_residuals = _compute_residuals(features, counts, checked_weights.astype(np.float64))
        checked_residuals = [r.astype(np.float32) for r in precise_residuals]
        if _compute_gap_by_gram(features, counts, checked_weights, checked_residuals, alpha) <= tolerance:
            break
        if step <= _LAST_ADAPTIVE_STEP:
            change_ratio = np.linalg.norm(low_rank - checked_low_rank) / np.linalg.norm(dual - checked_dual)
            geometric_mean = np.sqrt(step_size * _TARGET_STEP_FACTOR * change_ratio)
            step_size = float(np.clip(geometric_mean, step_size / 10, 10 * step_size))
        checked_low_rank = low_rank
        checked_dual = dual
    return checked_weights


def _compute_residuals(features: Arrays, counts: Arrays, weights: np.ndarray) -> list[np.ndarray]:
    return [y - x @ w for x, y, w in zip(features, counts, weights, strict=True)]


def _compute_negative_gradient(features: Arrays, residuals: Arrays) -> np.ndarray:
    return np.array([(2 * r) @ x for x, r in zip(features, residuals, strict=True)])


def _sum_squares(arrays: Arrays) -> float:
    return sum(np.vdot(array, array) for array in arrays)


def _advance_momentum(momentum: float) -> float:
    return (1 + (1 + 4 * momentum**2) ** 0.5) / 2


def _compute_objective_and_gap(
    counts: Arrays, residuals: Arrays, penalty: float, infeasibility: float
) -> tuple[float, float]:
    loss = _sum_squares(residuals)
    correlation = sum(map(np.dot, residuals, counts))
    dual_scale = np.sign(correlation) * min(abs(correlation) / loss, 1 / infeasibility)
    lower_bound = dual_scale * (2 * correlation - dual_scale * loss)
    objective = loss + penalty
    return float(objective), float(1 - lower_bound / objective)


def _compute_gap_by_gram(
    features: Arrays, counts: Arrays, low_rank: np.ndarray, residuals: Arrays, alpha: float
) -> float:
    negative_gradient = _compute_negative_gradient(features, residuals)
    penalty = alpha * np.sqrt(np.maximum(np.linalg.eigvalsh(_compute_gram(low_rank)), 0)).sum()
    spectral_norm = np.sqrt(np.linalg.eigvalsh(negative_gradient @ negative_gradient.T)[-1])
    residuals = [r.astype(np.float64) for r in residuals]
    return _compute_objective_and_gap(counts, residuals, penalty, spectral_norm / alpha)[1]


def _prox_nuclear_norm(matrix: np.ndarray, threshold: float) -> np.ndarray:
    # LAPACK is faster on the tall form.
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix.T, full_matrices=False)
    return ((left_vectors * np.maximum(singular_values - threshold, 0)) @ right_vectors).T


def _prox_nuclear_norm_by_gram(matrix: np.ndarray, threshold: float) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_gram(matrix))
    removed_fractions = np.minimum(threshold / np.sqrt(np.maximum(eigenvalues, 1e-30)), 1)
    return matrix - ((eigenvectors * removed_fractions) @ eigenvectors.T).astype(np.float32) @ matrix


def _compute_gram(matrix: np.ndarray) -> np.ndarray:
    matrix64 = matrix.astype(np.float64)
    return matrix64 @ matrix64.T

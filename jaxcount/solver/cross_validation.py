"""Selection of alpha and beta by K-fold cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxcount.errors import InputError
from jaxcount.solver.solve import Solution, centre_arrays, solve_rmtl, validate_cameras

_DEFAULT_GRID_SIZE = 12
_NEVER_HELD_OUT = -1


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The result of `cross_validate_rmtl`.

    Attributes:
        alpha: The alpha of the pair with the lowest error. Ties go to the stronger penalties.
        beta: The beta of that pair.
        solution: The fit to all frames with `alpha` and `beta`.
        alphas: The values of alpha that were tried.
        betas: The values of beta that were tried.
        errors: The mean squared error on held-out frames, for each pair.
    """

    alpha: float
    beta: float
    solution: Solution
    alphas: Float[np.ndarray, " alphas"]
    betas: Float[np.ndarray, " betas"]
    errors: Float[np.ndarray, "alphas betas"]


def cross_validate_rmtl(
    features: Sequence[ArrayLike],
    counts: Sequence[ArrayLike],
    alphas: ArrayLike | None = None,
    betas: ArrayLike | None = None,
    folds: int = 5,
    *,
    fit_intercept: bool = False,
    **solver_options: Any,
) -> CrossValidation:
    """Select `solve_rmtl`'s penalty weights by K-fold cross-validation, with warm starts.

    Args:
        features: One (frames, d) array per camera, in time order.
        counts: One (frames,) array per camera.
        alphas: The values of alpha to try. The default halves 12 times from the alpha at which L becomes zero.
        betas: The values of beta to try, with the same default.
        folds: The number of folds. Each holds out a contiguous block of every camera's frames.
        fit_intercept: Also fit an unpenalised intercept for each camera.
        **solver_options: `method`, `tolerance` and `max_steps`.

    Returns:
        The best pair, its fit to all frames, and the error of every pair.

    Raises:
        InputError: An argument is invalid, or no camera has two frames.

    Example:
        >>> search = cross_validate_rmtl([[[1.0], [2.0]]], [[2.0, 4.0]], alphas=[0.1, 1], betas=[3])
        >>> search.alpha, search.errors.shape
        (0.1, (2, 1))
    """
    feature_arrays, count_arrays = validate_cameras(features, counts)
    fold_indices = _assign_folds([len(y) for y in count_arrays], folds)
    default_grid = _make_default_grid(feature_arrays, count_arrays, fit_intercept)
    alpha_grid = _validate_grid("alphas", default_grid if alphas is None else alphas)
    beta_grid = _validate_grid("betas", default_grid if betas is None else betas)
    # Index pairs, from the strongest penalties to the weakest.
    path = [(row, column) for row in np.argsort(-alpha_grid) for column in np.argsort(-beta_grid)]
    penalties = [(float(alpha_grid[row]), float(beta_grid[column])) for row, column in path]

    solve = partial(solve_rmtl, **solver_options)
    all_fold_indices = np.concatenate(fold_indices)
    squared_errors = np.zeros(len(path))
    for fold_index in np.unique(all_fold_indices[all_fold_indices != _NEVER_HELD_OUT]):
        held_out_masks = [indices == fold_index for indices in fold_indices]
        squared_errors += _score_fold(feature_arrays, count_arrays, held_out_masks, penalties, fit_intercept, solve)

    errors = np.empty((len(alpha_grid), len(beta_grid)))
    errors[*np.transpose(path)] = squared_errors / np.count_nonzero(all_fold_indices != _NEVER_HELD_OUT)
    alpha, beta = penalties[np.argmin(squared_errors)]
    solution = solve(feature_arrays, count_arrays, alpha, beta, fit_intercept=fit_intercept)
    return CrossValidation(alpha, beta, solution, alpha_grid, beta_grid, errors)


def _assign_folds(frame_counts: Sequence[int], fold_count: int) -> list[np.ndarray]:
    """Return each frame's fold, by camera."""
    if not isinstance(fold_count, int | np.integer) or fold_count < 2:
        raise InputError(f"folds must be an integer of at least 2, got {fold_count!r}")
    if max(frame_counts) < 2:
        raise InputError("cross-validation requires a camera with at least two frames")
    fold_count = min(fold_count, max(frame_counts))
    return [
        np.arange(frame_count) * fold_count // frame_count if frame_count > 1 else np.full(frame_count, _NEVER_HELD_OUT)
        for frame_count in frame_counts
    ]


def _make_default_grid(features: list[np.ndarray], counts: list[np.ndarray], fit_intercept: bool) -> np.ndarray:
    """L = 0 is optimal once alpha reaches the spectral norm of the gradient at zero, `2 X^T y`."""
    targets = centre_arrays(counts)[0] if fit_intercept else counts
    gradient = np.stack([2 * y.astype(np.float64) @ x for x, y in zip(features, targets, strict=True)])
    max_alpha = np.linalg.norm(gradient, 2) or 1.0
    return max_alpha * 0.5 ** np.arange(1, _DEFAULT_GRID_SIZE + 1)


def _validate_grid(name: str, values: ArrayLike) -> np.ndarray:
    grid = np.array(values, np.float64, ndmin=1)
    if grid.ndim != 1 or not grid.size or not (grid > 0).all():
        raise InputError(f"{name} must be a non-empty list of positive numbers, got {values!r}")
    return grid


def _score_fold(
    features: list[np.ndarray],
    counts: list[np.ndarray],
    held_out_masks: list[np.ndarray],
    penalties: list[tuple[float, float]],
    fit_intercept: bool,
    solve: Callable[..., Solution],
) -> list[float]:
    """Return the sum of squared errors on the held-out frames, for each (alpha, beta) in `penalties`."""
    training_features, test_features = _split_rows(features, held_out_masks, fit_intercept)
    training_counts, test_counts = _split_rows(counts, held_out_masks, fit_intercept)
    training_fraction = 1 - np.concatenate(held_out_masks).mean()
    # Every beta >= alpha gives the same problem.
    distinct_penalties = [(alpha, beta if beta < alpha else math.inf) for alpha, beta in penalties]

    squared_errors = {}
    solution = None
    low_rank_solution = None
    for alpha, beta in dict.fromkeys(distinct_penalties):
        warm_start = low_rank_solution if beta == math.inf else solution
        scaled_penalties = training_fraction * alpha, training_fraction * beta
        solution = solve(training_features, training_counts, *scaled_penalties, warm_start=warm_start)
        if beta == math.inf:
            low_rank_solution = solution
        residuals = np.concatenate(solution.predict(test_features)) - np.concatenate(test_counts)
        squared_errors[alpha, beta] = float(residuals @ residuals)
    return [squared_errors[pair] for pair in distinct_penalties]


def _split_rows(
    arrays: list[np.ndarray], held_out_masks: list[np.ndarray], centre: bool
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the training arrays and the held-out rows, both centred on the training mean if `centre` is set.

    The held-out rows of a training array are zeroed and not removed, so that all folds share one compiled solver.
    """
    training_arrays = []
    test_arrays = []
    for array, is_held_out in zip(arrays, held_out_masks, strict=True):
        shifted = array - array[~is_held_out].mean(axis=0) if centre and len(array) else array.copy()
        test_arrays.append(shifted[is_held_out])
        shifted[is_held_out] = 0
        training_arrays.append(shifted)
    return training_arrays, test_arrays

"""Robust multi-task regression, with a duality gap that certifies each solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxcount.errors import InputError, format_suggestion
from jaxcount.runtime import devices
from jaxcount.solver import admm, fista
from jaxcount.solver.packing import pack_problem
from jaxcount.solver.problem import LOW_RANK, SPARSE, Blocks, Problem, SolverResult

# Each module provides `init`, `step` and `ITERATIONS_PER_CHECK`.
_METHODS: dict[str, Any] = {"admm": admm, "proximal": fista}
# Below this many feature values, float64 takes negligible extra time.
_MAX_FLOAT64_SIZE = 1 << 20
# Keeps the gap within the tolerance when a caller recomputes it with other rounding.
_TOLERANCE_FACTOR = 0.99
_MAX_STEP_COUNT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve_rmtl`.

    Attributes:
        low_rank: L, with one row per camera.
        sparse: S, with one row per camera.
        objective: F(L, S).
        gap: The relative duality gap, an upper bound on `(objective - optimum) / objective`.
        converged: Whether `gap` is within the tolerance. If not, increase `max_steps`.
        steps: The number of iterations.
        intercepts: One per camera; zeros unless `fit_intercept` was set.
    """

    low_rank: Float[np.ndarray, "cameras features"]
    sparse: Float[np.ndarray, "cameras features"]
    objective: float
    gap: float
    converged: bool
    steps: int
    intercepts: Float[np.ndarray, " cameras"]

    @property
    def weights(self) -> Float[np.ndarray, "cameras features"]:
        """L + S."""
        return self.low_rank + self.sparse

    @property
    def outliers(self) -> list[int]:
        """The indices of the cameras with a non-zero row in S. There are none when beta >= alpha."""
        return np.flatnonzero(self.sparse.any(axis=1)).tolist()

    def predict(self, features: Sequence[ArrayLike]) -> list[Float[np.ndarray, " frames"]]:
        """Return `X_i (l_i + s_i) + intercept_i` for each camera.

        Args:
            features: One (frames, d) array per camera, in the order of fitting. An array may have no rows.

        Returns:
            One (frames,) array per camera.

        Example:
            >>> solution = solve_rmtl([[[1.0], [2.0]]], [[2.0, 4.0]], alpha=1, beta=3)
            >>> solution.predict([[[10.0]]])[0].round().tolist()
            [19.0]
        """
        weights = self.weights
        arrays = [np.asarray(x) for x in features]
        if len(arrays) != len(weights) or any(x.shape[1:] != weights.shape[1:] for x in arrays):
            raise InputError(
                f"features must be {len(weights)} arrays of shape (frames, {weights.shape[1]}), one per camera; "
                f"got {len(arrays)}, of shapes {list(dict.fromkeys(x.shape for x in arrays))[:3]}"
            )
        return [x @ w + intercept for x, w, intercept in zip(arrays, weights, self.intercepts, strict=True)]


def solve_rmtl(
    features: Sequence[ArrayLike],
    counts: Sequence[ArrayLike],
    alpha: float = 10,
    beta: float = 30,
    method: Literal["admm", "proximal"] | None = None,
    *,
    tolerance: float = 1e-4,
    max_steps: int = 20_000,
    fit_intercept: bool = False,
    warm_start: Solution | None = None,
) -> Solution:
    """Minimise `sum_i ||X_i (l_i + s_i) - y_i||^2 + alpha ||L||_* + beta sum_i ||s_i||` over L and S.

    Args:
        features: One (frames, d) array X_i per camera.
        counts: One (frames,) array y_i per camera.
        alpha: The weight of the nuclear norm. Infinity constrains L to zero.
        beta: The weight of the group lasso. Infinity constrains S to zero.
        method: "admm", which is faster and the default, or "proximal" for FISTA.
        tolerance: The relative duality gap at which to stop.
        max_steps: The maximum number of iterations.
        fit_intercept: Also fit an unpenalised intercept for each camera.
        warm_start: The solution of a similar problem, with as many cameras and features, to start from.

    Returns:
        The solution, whose `converged` tells whether `tolerance` was reached.

    Raises:
        InputError: An argument has the wrong shape, or a value is out of range.

    Example:
        >>> solution = solve_rmtl([[[1.0], [2.0]]], [[2.0, 4.0]], alpha=1, beta=3)
        >>> solution.converged, round(solution.weights.item(), 2)
        (True, 1.9)
    """
    method_name = method or "admm"
    _check_options(method_name, alpha, beta, tolerance, max_steps)
    feature_arrays, count_arrays = validate_cameras(features, counts)
    if fit_intercept:
        # The optimal intercept is `mean(y) - mean(X) w`, and substituting it centres the problem.
        feature_arrays, feature_means = centre_arrays(feature_arrays)
        count_arrays, count_means = centre_arrays(count_arrays)
    use_float64 = jax.default_backend() != "tpu" and sum(x.size for x in feature_arrays) < _MAX_FLOAT64_SIZE
    dtype = np.float64 if use_float64 else np.float32
    problem, camera_order = pack_problem(feature_arrays, count_arrays, alpha, beta, dtype)

    zeros = np.zeros((len(feature_arrays), feature_arrays[0].shape[1]), dtype)
    if warm_start and warm_start.low_rank.shape != zeros.shape:
        raise InputError(f"warm_start must have weights of shape {zeros.shape}, got {warm_start.low_rank.shape}")

    if problem.penalty_weights:
        initial_blocks = _make_initial_blocks(warm_start, problem, camera_order) if warm_start else None
        step_limit = np.int32(min(max_steps, _MAX_STEP_COUNT))
        with jax.enable_x64(True), jax.default_matmul_precision(devices.get_float32_matmul_precision()):
            result = jax.device_get(
                _minimize(problem, _TOLERANCE_FACTOR * tolerance, step_limit, initial_blocks, method_name)
            )
        blocks, _, objective, gap, steps = result
    else:
        blocks = {}
        objective = sum(np.square(y, dtype=np.float64).sum() for y in count_arrays)
        gap = steps = 0

    inverse_order = np.argsort(camera_order)
    low_rank = blocks.get(LOW_RANK, zeros)[inverse_order]
    sparse = blocks.get(SPARSE, zeros)[inverse_order]
    intercepts = count_means - np.vecdot(feature_means, low_rank + sparse) if fit_intercept else np.zeros(len(zeros))
    return Solution(
        low_rank=low_rank,
        sparse=sparse,
        objective=float(objective),
        gap=float(gap),
        converged=bool(gap <= tolerance),
        steps=int(steps),
        intercepts=intercepts,
    )


def centre_arrays(arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each array minus the mean of its rows, and those means. The mean of no rows is zero."""
    means = np.stack([array.sum(axis=0, dtype=np.float64) / max(1, len(array)) for array in arrays])
    return [array - mean for array, mean in zip(arrays, means, strict=True)], means


def _make_initial_blocks(warm_start: Solution, problem: Problem, camera_order: np.ndarray) -> dict[str, np.ndarray]:
    """If the problem has eliminated one block, the other starts from L + S."""
    if len(problem.penalty_weights) == 2:
        blocks = {LOW_RANK: warm_start.low_rank, SPARSE: warm_start.sparse}
    else:
        blocks = dict.fromkeys(problem.penalty_weights, warm_start.weights)
    return {name: block[camera_order].astype(problem.dtype) for name, block in blocks.items()}


@partial(jax.jit, static_argnames="method_name")
def _minimize(
    problem: Problem, tolerance: float, max_steps: Array, initial_blocks: Blocks | None, method_name: str
) -> SolverResult:
    """The outer loop: run a few iterations of the method, then check the duality gap."""
    method = _METHODS[method_name]

    def should_continue(carry: tuple[SolverResult, Any]) -> Array:
        last_check, _ = carry
        return (last_check.steps == 0) | ((last_check.gap > tolerance) & (last_check.steps < max_steps))

    def advance_to_next_check(carry: tuple[SolverResult, Any]) -> tuple[SolverResult, Any]:
        last_check, state = carry
        end_step = last_check.steps + jnp.minimum(method.ITERATIONS_PER_CHECK, max_steps - last_check.steps)
        state, candidate = method.step(problem, state, last_check, end_step)
        return problem.compute_duality_gap(candidate, end_step), state

    zero_steps = jnp.zeros((), "int32")
    if initial_blocks is None:
        infinity = jnp.array(jnp.inf, "float64")
        initial_result = SolverResult(problem.make_zero_blocks(), problem.counts, infinity, infinity, zero_steps)
        initial_state = method.init(problem)
    else:
        initial_result = problem.compute_duality_gap(initial_blocks, zero_steps)
        initial_state = method.init(problem, initial_result)
    result, _ = lax.while_loop(should_continue, advance_to_next_check, (initial_result, initial_state))
    return result


def _check_options(method: str, alpha: float, beta: float, tolerance: float, max_steps: int) -> None:
    if method not in _METHODS:
        raise InputError(f"unknown method {method!r}; {format_suggestion(method, _METHODS)}")
    # The comparisons are negated so that they reject NaN.
    if not (alpha > 0 and beta > 0):
        raise InputError(f"alpha and beta must be positive, got alpha={alpha} and beta={beta}")
    if not tolerance >= 0:
        raise InputError(f"tolerance must be at least 0, got {tolerance}")
    if not max_steps >= 1:
        raise InputError(f"max_steps must be at least 1, got {max_steps}")


def validate_cameras(
    features: Sequence[ArrayLike], counts: Sequence[ArrayLike]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the arguments as lists of arrays, or raise `InputError` for a wrong shape or a non-finite value."""
    feature_arrays = [np.asarray(x) for x in features]
    count_arrays = [np.asarray(y) for y in counts]
    if not feature_arrays or len(feature_arrays) != len(count_arrays):
        raise InputError(
            f"features and counts must have one array per camera, got {len(feature_arrays)} and {len(count_arrays)}"
        )
    for camera_index, (x, y) in enumerate(zip(feature_arrays, count_arrays, strict=True)):
        if x.ndim != 2 or y.shape != x.shape[:1] or x.shape[1:] != feature_arrays[0].shape[1:] or x.shape[1] == 0:
            raise InputError(
                f"camera {camera_index}: features must have shape (frames, d) and counts (frames,), "
                f"with the same d for all cameras; got {x.shape} and {y.shape}"
            )
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise InputError(f"camera {camera_index}: features and counts must be finite")
    return feature_arrays, count_arrays

"""Over-relaxed ADMM: an exact ridge regression per camera, then each block's proximal operator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxcount.solver.problem import (
    LOW_RANK,
    SPARSE,
    Blocks,
    FrameValues,
    Problem,
    SolverResult,
    Spectrum,
    TaskWeights,
    safe_divide,
    sum_blocks,
)
from jaxcount.solver.prox import apply_prox

ITERATIONS_PER_CHECK = 12

_RELAXATION = 1.8
# ADMM is guaranteed to converge once the step size is constant.
_LAST_ADAPTIVE_STEP = 200
# The best step size is about this factor times the ratio of the primal change to the dual change between checks.
_TARGET_STEP_FACTOR = 0.6
_MAX_STEP_SIZE_RATIO = 10


class AdmmState(NamedTuple):
    """`ridge_weights` is the last ridge solution W, `residuals` its r, and `negative_gradient` its `2 X^T r`."""

    blocks: Blocks
    duals: Blocks
    ridge_weights: TaskWeights
    residuals: FrameValues
    negative_gradient: TaskWeights


def init(problem: Problem, warm_start: SolverResult | None = None) -> tuple[AdmmState, Array]:
    """Return the initial state and step size: all zeros and 1, without `warm_start`."""
    if warm_start is not None:
        return _init_from_result(problem, warm_start)
    zero_blocks = problem.make_zero_blocks()
    zero_weights = problem.make_zero_weights()
    zero_residuals = jax.tree.map(jnp.zeros_like, problem.counts)
    state = AdmmState(zero_blocks, zero_blocks, zero_weights, zero_residuals, zero_weights)
    return state, jnp.ones((), problem.dtype)


def _init_from_result(problem: Problem, result: SolverResult) -> tuple[AdmmState, Array]:
    """At an optimum, each dual variable equals the negative gradient."""
    negative_gradient = problem.compute_negative_gradient(result.residuals)
    duals = dict.fromkeys(result.blocks, negative_gradient)
    weights = sum_blocks(result.blocks)
    target_step_size = _TARGET_STEP_FACTOR * safe_divide(jnp.linalg.norm(weights), jnp.linalg.norm(negative_gradient))
    step_size = jnp.where(target_step_size > 0, jnp.minimum(target_step_size, 1), 1)
    return AdmmState(result.blocks, duals, weights, result.residuals, negative_gradient), step_size


def step(
    problem: Problem, state_and_step_size: tuple[AdmmState, Array], last_check: SolverResult, end_step: Array
) -> tuple[tuple[AdmmState, Array], Blocks]:
    """Iterate from `last_check.steps` to `end_step`, and return the new state and its candidate solution."""
    previous_state, step_size = state_and_step_size

    def run_iteration(_: Array, state: AdmmState) -> AdmmState:
        return _run_iteration(problem, state, step_size, last_check)

    state = lax.fori_loop(last_check.steps, end_step, run_iteration, previous_state)
    adapted_step_size = _adapt_step_size(step_size, previous_state, state)
    next_step_size = jnp.where(end_step <= _LAST_ADAPTIVE_STEP, adapted_step_size, step_size)
    return (state, next_step_size), _select_candidate(state)


def _run_iteration(problem: Problem, state: AdmmState, step_size: Array, last_check: SolverResult) -> AdmmState:
    # The ridge regression is solved as a correction to the previous one, from the last check's precise residuals.
    # Solved from scratch in float32, its rounding error alone would keep the gap above 1e-4.
    initial_weights = sum_blocks(
        {
            name: block + step_size * (state.negative_gradient - state.duals[name])
            for name, block in state.blocks.items()
        }
    )
    prediction_changes = problem.predict_counts(initial_weights - sum_blocks(last_check.blocks))
    total_step_size = step_size * len(state.blocks)
    groups = zip(problem.spectra, last_check.residuals, prediction_changes, state.residuals, strict=True)
    residual_changes = [
        _solve_ridge_system(spectrum, total_step_size, checked_residuals - prediction_change - residuals)
        for spectrum, checked_residuals, prediction_change, residuals in groups
    ]
    gradient_change = problem.compute_negative_gradient(residual_changes)
    negative_gradient = state.negative_gradient + gradient_change

    blocks = {}
    duals = {}
    for name, penalty_weight in problem.penalty_weights.items():
        dual = state.duals[name]
        prox_input = state.blocks[name] + step_size * (dual + _RELAXATION * (negative_gradient - dual))
        blocks[name] = apply_prox(name, prox_input, step_size * penalty_weight)
        duals[name] = (prox_input - blocks[name]) / step_size

    ridge_weights = initial_weights + total_step_size * gradient_change
    residuals = jax.tree.map(jnp.add, state.residuals, residual_changes)
    return AdmmState(blocks, duals, ridge_weights, residuals, negative_gradient)


def _solve_ridge_system(spectrum: Spectrum, step_size: Array, right_hand_side: Array) -> Array:
    """Solve `(I + 2 step_size X_i X_i^T) z = right_hand_side` for each camera of a group."""
    coefficients = jnp.einsum("cnm,cn->cm", spectrum.eigenvectors, right_hand_side)
    return jnp.einsum("cnm,cm->cn", spectrum.eigenvectors, coefficients / (1 + 2 * step_size * spectrum.eigenvalues))


def _adapt_step_size(step_size: Array, previous_state: AdmmState, state: AdmmState) -> Array:
    """Move to the geometric mean of `step_size` and the target that balances the primal and dual changes."""
    # Each block's change counts. On identical cameras L + S converges early, while weight still moves from S to L.
    primal_change = _compute_distance(state.blocks, previous_state.blocks)
    dual_change = _compute_distance(state.duals, previous_state.duals)
    # A step size that is far too large shrinks every block to zero. The target is then 0, which reduces it.
    target_step_size = _TARGET_STEP_FACTOR * safe_divide(primal_change, dual_change)
    geometric_mean = jnp.sqrt(step_size * target_step_size)
    return jnp.clip(geometric_mean, step_size / _MAX_STEP_SIZE_RATIO, step_size * _MAX_STEP_SIZE_RATIO)


def _compute_distance(first: Blocks, second: Blocks) -> Array:
    return jnp.sqrt(sum(jnp.square(first[name] - second[name]).sum() for name in first))


def _select_candidate(state: AdmmState) -> Blocks:
    """In float32, prefer the ridge solution. Its gap closes in half the steps, but L is only nearly low-rank."""
    if state.ridge_weights.dtype != jnp.float32:
        return state.blocks
    if LOW_RANK in state.blocks:
        return state.blocks | {LOW_RANK: state.ridge_weights - state.blocks.get(SPARSE, 0)}
    is_nonzero_row = state.blocks[SPARSE].any(axis=1, keepdims=True)
    return {SPARSE: jnp.where(is_nonzero_row, state.ridge_weights, 0)}

"""The published method: accelerated proximal gradient (FISTA), with gradient-based adaptive restarts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxcount.solver.problem import Blocks, Problem, SolverResult, safe_divide, sum_blocks
from jaxcount.solver.prox import apply_prox

ITERATIONS_PER_CHECK = 20


class FistaState(NamedTuple):
    blocks: Blocks
    extrapolated: Blocks
    momentum: Array
    step_size: Array


def init(problem: Problem, warm_start: SolverResult | None = None) -> FistaState:
    """Start from `warm_start` or zero, with the reciprocal of the gradient's Lipschitz constant as the step size."""
    max_eigenvalue = jnp.stack([spectrum.eigenvalues.max() for spectrum in problem.spectra]).max()
    lipschitz_constant = 2 * len(problem.penalty_weights) * max_eigenvalue
    one = jnp.ones((), problem.dtype)
    blocks = problem.make_zero_blocks() if warm_start is None else warm_start.blocks
    return FistaState(blocks, blocks, momentum=one, step_size=safe_divide(one, lipschitz_constant))


def step(problem: Problem, state: FistaState, last_check: SolverResult, end_step: Array) -> tuple[FistaState, Blocks]:
    """Iterate from `last_check.steps` to `end_step`, and return the new state and its candidate solution."""
    state = lax.fori_loop(last_check.steps, end_step, lambda _, current: _run_iteration(problem, current), state)
    return state, state.blocks


def _run_iteration(problem: Problem, state: FistaState) -> FistaState:
    predicted_counts = problem.predict_counts(sum_blocks(state.extrapolated))
    residuals = jax.tree.map(jnp.subtract, problem.counts, predicted_counts)
    descent = state.step_size * problem.compute_negative_gradient(residuals)
    blocks = {
        name: apply_prox(name, state.extrapolated[name] + descent, state.step_size * penalty_weight, use_svd=True)
        for name, penalty_weight in problem.penalty_weights.items()
    }
    updates = jax.tree.map(jnp.subtract, blocks, state.blocks)

    # Restart when the update has a component along the generalised gradient.
    should_restart = sum(jnp.vdot(state.extrapolated[name] - blocks[name], updates[name]) for name in blocks) > 0
    previous_momentum = jnp.where(should_restart, 1, state.momentum)
    momentum = (1 + jnp.sqrt(1 + 4 * previous_momentum**2)) / 2
    extrapolation_factor = (previous_momentum - 1) / momentum
    extrapolated = {name: blocks[name] + extrapolation_factor * updates[name] for name in blocks}
    return FistaState(blocks, extrapolated, momentum, state.step_size)

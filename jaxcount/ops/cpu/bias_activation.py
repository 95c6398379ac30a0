"""Bias, shortcut and ReLU, in the form that XLA fuses into a CPU convolution."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxcount.ops.array_types import Features
from jaxcount.ops.cpu.convolution import contract_pixels

# The output, and the shortcut.
type _Residuals = tuple[Features, Features | None]


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def apply_bias_activation(x: Features, bias: Array, shortcut: Features | None, relu: bool) -> Features:
    """Implement `Backend.apply_bias_activation`."""
    output = x.astype(jnp.float32) + bias[None, None, None]
    if shortcut is not None:
        output += shortcut.astype(jnp.float32)
    if relu:
        output = jnp.maximum(output, 0)
    return output.astype(x.dtype)


def _bias_activation_fwd(
    x: Features, bias: Array, shortcut: Features | None, relu: bool
) -> tuple[Features, _Residuals]:
    output = apply_bias_activation(x, bias, shortcut, relu)
    return output, (output, shortcut)


def _bias_activation_bwd(
    relu: bool, residuals: _Residuals, cotangent: Features
) -> tuple[Features, Array, Features | None]:
    output, shortcut = residuals
    if relu:
        # The barrier stops XLA from recomputing the mask in each consumer.
        cotangent = lax.optimization_barrier(jnp.where(output > 0, cotangent, 0))
    bias_gradient = _sum_over_pixels(cotangent)
    shortcut_gradient = None if shortcut is None else cotangent.astype(shortcut.dtype)
    return cotangent, bias_gradient, shortcut_gradient


apply_bias_activation.defvjp(_bias_activation_fwd, _bias_activation_bwd)


def _sum_over_pixels(x: Features) -> Array:
    if x.dtype == jnp.bfloat16:
        # A matrix product avoids the float32 copy of `x` that a sum would make.
        return contract_pixels(jnp.ones((*x.shape[:3], 2), x.dtype), x)[0]
    return x.sum(axis=(0, 1, 2), dtype=jnp.float32)

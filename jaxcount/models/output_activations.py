"""The activations that `network.output` selects for the density channel."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

# A count sums thousands of background cells, so an untrained softplus starts near zero, with a steep slope.
_SOFTPLUS_GAIN = 4
_SOFTPLUS_OFFSET = -6


def apply_output_activation(x: Array, name: str, training: bool) -> Array:
    """Apply an output activation.

    Args:
        x: The last layer's output.
        name: "abs", "linear", "relu" or "softplus", which is `softplus(4 * x - 6)`.
        training: Whether "relu" uses a surrogate gradient that prevents dead outputs. That rule depends on the sign
            of the cotangent, so it has no forward-mode equivalent. The value is the same.

    Returns:
        An array of the shape of `x`.
    """
    activations = {
        "abs": jnp.abs,
        "linear": jnp.positive,
        "relu": _apply_training_relu if training else _apply_relu,
        "softplus": _apply_softplus,
    }
    return activations[name](x)


def _apply_softplus(x: Array) -> Array:
    return jax.nn.softplus(_SOFTPLUS_GAIN * x + _SOFTPLUS_OFFSET)


def _apply_relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


_apply_training_relu = jax.custom_vjp(_apply_relu)


def _training_relu_fwd(x: Array) -> tuple[Array, Array]:
    return _apply_relu(x), x


def _training_relu_bwd(x: Array, cotangent: Array) -> tuple[Array]:
    # Where `x <= 0`, a negative cotangent still propagates, so gradient descent can increase `x`.
    gradient_mask = (x > 0) | (cotangent < 0)
    return (jnp.where(gradient_mask, cotangent, 0),)


_apply_training_relu.defvjp(_training_relu_fwd, _training_relu_bwd)

"""Casting convolution kernels to 16-bit dtypes."""

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxcount.ops.array_types import Kernel

_SPATIAL_AXES = (0, 1)


def cast_kernel(kernel: Kernel, dtype: DTypeLike) -> Kernel:
    """Cast `kernel` to `dtype`, preserving the sum of each filter's taps.

    Feature maps are mostly smooth, so round-to-nearest would bias a whole density map. The total rounding error,
    `sum(kernel - round(kernel))`, is added to the tap of smallest magnitude, which has the finest resolution.

    Args:
        kernel: A float32 kernel.
        dtype: The floating-point dtype of the convolution.

    Returns:
        The kernel in `dtype`.
    """
    if jnp.dtype(dtype) == jnp.float32:
        return kernel
    float_format = jnp.finfo(dtype)
    rounded = lax.reduce_precision(kernel, float_format.nexp, float_format.nmant)
    is_smallest = jnp.abs(kernel) == jnp.abs(kernel).min(_SPATIAL_AXES, keepdims=True)
    rounding_error = (kernel - rounded).sum(_SPATIAL_AXES, keepdims=True)
    correction = rounding_error / is_smallest.sum(_SPATIAL_AXES, keepdims=True)
    return (rounded + is_smallest * correction).astype(dtype)

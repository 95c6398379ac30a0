"""The reference `Backend`, in plain `lax`.

It has no custom VJP and no optimisation barrier, so every JAX transformation applies to it on every device.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxcount.ops.array_types import CONVOLUTION_LAYOUT, Epilogue, Features, Kernel, return_output
from jaxcount.ops.rounding import cast_kernel
from jaxcount.runtime.devices import get_float32_matmul_precision


def transform_kernel(kernel: Kernel, dtype: str, stride: int) -> Kernel:
    """Implement `Backend.transform_kernel`: the kernel is only cast."""
    return cast_kernel(kernel, dtype)


def convolve(
    x: Features,
    kernel: Kernel,
    stride: int = 1,
    dilation: int = 1,
    epilogue: Epilogue = return_output,
    shortcut: Features | None = None,
) -> Features:
    """Implement `Backend.convolve`."""
    padding = dilation * (kernel.shape[0] // 2)
    output = lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=CONVOLUTION_LAYOUT,
        precision=get_float32_matmul_precision() if x.dtype == jnp.float32 else None,
    )
    return epilogue(output, shortcut)


def apply_bias_activation(x: Features, bias: Array, shortcut: Features | None, relu: bool) -> Features:
    """Implement `Backend.apply_bias_activation`."""
    output = x.astype(jnp.float32) + bias[None, None, None]
    if shortcut is not None:
        output += shortcut.astype(jnp.float32)
    if relu:
        output = jax.nn.relu(output)
    return output.astype(x.dtype)


def apply_max_pool(x: Features, size: int) -> Features:
    """Implement `Backend.apply_max_pool`."""
    padding = size - 2
    return lax.reduce_window(
        x,
        -jnp.inf,
        lax.max,
        window_dimensions=(1, size, size, 1),
        window_strides=(1, 2, 2, 1),
        padding=[(0, 0), (padding, padding), (padding, padding), (0, 0)],
    )

"""`ComputeConfig`: the dtype and the algorithm that a network runs with, selected once for the device."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import flax.linen as nn
import jax
from jaxtyping import Array

from jaxcount.config.schema import Precision
from jaxcount.errors import InputError, format_suggestion
from jaxcount.ops import reference
from jaxcount.ops.array_types import Epilogue, Features, Kernel
from jaxcount.ops.cpu import backend as cpu_backend
from jaxcount.runtime.devices import get_float32_matmul_precision

# A pytree of arrays, which only the backend that made it can read.
type TransformedKernel = Any


class Backend(Protocol):
    """The operations of a convolutional network. The modules `reference` and `cpu.backend` implement them."""

    def transform_kernel(self, kernel: Kernel, dtype: str, stride: int) -> TransformedKernel:
        """Precompute the part of `convolve` that depends only on `kernel`, for inputs of `dtype`."""

    def convolve(
        self,
        x: Features,
        kernel: Kernel | TransformedKernel,
        stride: int = ...,
        dilation: int = ...,
        epilogue: Epilogue = ...,
        shortcut: Features | None = ...,
    ) -> Features:
        """Return `epilogue(conv(x, kernel), shortcut)` in `x.dtype`, with `dilation * (size // 2)` zero padding."""

    def apply_bias_activation(self, x: Features, bias: Array, shortcut: Features | None, relu: bool) -> Features:
        """Return `x + bias + shortcut`, with an optional ReLU, computed in float32 and cast to `x.dtype`."""

    def apply_max_pool(self, x: Features, size: int) -> Features:
        """Max-pool `x`, whose sides are even, with stride 2. `size` is 2, or 3 with padding 1 if `x >= 0`."""


@dataclass(frozen=True)
class ComputeConfig:
    """How a network is computed. The default is plain float32, which supports every JAX transformation.

    Attributes:
        dtype: The dtype of activations and matrix products. Parameters and outputs are always float32.
        algorithm: "reference" is plain `lax`. "cpu" uses Winograd convolutions and custom gradients, so it has no
            forward-mode derivative. "cudnn" is "reference" with cuDNN's fused attention.
    """

    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    algorithm: Literal["reference", "cpu", "cudnn"] = "reference"

    @property
    def backend(self) -> Backend:
        """The implementation of `algorithm`."""
        return cpu_backend if self.algorithm == "cpu" else reference

    def get_compiler_options(self, training: bool = False) -> dict[str, bool | int | str]:
        """Return the `compiler_options` of `jax.jit` for a forward pass or, with `training`, for a training step."""
        return cpu_backend.get_compiler_options(self.dtype, training) if self.algorithm == "cpu" else {}

    def apply_attention(self, query: Array, key: Array, value: Array, key_mask: Array | None) -> Array:
        """Return `softmax(query @ key.T / sqrt(depth)) @ value`, for arrays of shape (batch, tokens, heads, depth)."""
        if self.algorithm == "cudnn" and key_mask is None:
            return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
        return nn.dot_product_attention(query, key, value, mask=key_mask, precision=get_float32_matmul_precision())


def select_compute_config(precision: Precision | ComputeConfig, training: bool = False) -> ComputeConfig:
    """Resolve a `precision` setting for JAX's default backend.

    Args:
        precision: "float32" is the reference implementation, and "auto" is the device's default. "auto" never
            selects bfloat16 for inference, where it can change a count by several tenths. A `ComputeConfig` is
            returned unchanged.
        training: Whether the network will be trained.

    Returns:
        The dtype and the algorithm.

    Raises:
        InputError: If `precision` is unknown.
    """
    if isinstance(precision, ComputeConfig):
        return precision
    if precision not in get_args(Precision):
        raise InputError(f"unknown precision {precision!r}; {format_suggestion(precision, get_args(Precision))}")
    if precision == "float32":
        return ComputeConfig()
    platform = jax.default_backend()
    if platform == "cpu":
        return ComputeConfig("float32" if precision == "auto" else "bfloat16", "cpu")
    if precision == "bfloat16" or training:
        return ComputeConfig("bfloat16", "cudnn" if platform == "gpu" else "reference")
    return ComputeConfig("float16" if platform == "gpu" else "float32")

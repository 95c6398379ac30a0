"""The CPU `Backend`, which selects a convolution's implementation from its shape and dtype."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxcount.ops.array_types import Epilogue, Features, Kernel, return_output
from jaxcount.ops.cpu import convolution, winograd
from jaxcount.ops.cpu.bias_activation import apply_bias_activation
from jaxcount.ops.cpu.pooling import apply_max_pool
from jaxcount.ops.rounding import cast_kernel

__all__ = ["apply_bias_activation", "apply_max_pool", "convolve", "get_compiler_options", "transform_kernel"]


class WinogradKernel(NamedTuple):
    """A kernel transformed for F(4x4, 3x3)."""

    coefficients: winograd.Coefficients


class RowWinogradKernel(NamedTuple):
    """A kernel transformed for Winograd's algorithm along the vertical axis only."""

    row_kernels: list[Kernel]


def transform_kernel(kernel: Kernel, dtype: str, stride: int) -> Kernel | WinogradKernel | RowWinogradKernel:
    """Implement `Backend.transform_kernel`."""
    if _should_use_winograd(kernel, dtype, stride):
        return WinogradKernel(winograd.transform_kernel(kernel))
    tile_size = convolution.select_row_tile_size(kernel.shape, dtype, stride)
    if tile_size is None:
        return cast_kernel(kernel, dtype)
    row_kernels = convolution.transform_kernel_rows(kernel, tile_size)
    return RowWinogradKernel([cast_kernel(row_kernel, dtype) for row_kernel in row_kernels])


def convolve(
    x: Features,
    kernel: Kernel | WinogradKernel | RowWinogradKernel,
    stride: int = 1,
    dilation: int = 1,
    epilogue: Epilogue = return_output,
    shortcut: Features | None = None,
) -> Features:
    """Implement `Backend.convolve`. Only an untransformed `kernel` is differentiable."""
    if isinstance(kernel, WinogradKernel):
        return winograd.convolve_transformed(x, kernel.coefficients, dilation, epilogue, shortcut)
    if isinstance(kernel, RowWinogradKernel):
        output = convolution.convolve_by_rows(x, kernel.row_kernels, dilation)
    elif _should_use_winograd(kernel, x.dtype, stride):
        output = winograd.convolve(x, kernel, dilation)
    else:
        output = convolution.convolve(x, kernel, stride, dilation)
    return epilogue(output, shortcut)


def get_compiler_options(dtype: str, training: bool) -> dict[str, bool | int | str]:
    """Return the XLA options that these kernels are tuned for."""
    if dtype == "bfloat16":
        # Without oneDNN, XLA upcasts bfloat16 convolutions to float32.
        return {"xla_cpu_experimental_onednn_custom_call": True, "xla_cpu_enable_fast_min_max": True}
    if training:
        return {}
    # Less scratch memory gives fewer cache misses. A CPU without 512-bit vectors uses its widest ones.
    return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}


def _should_use_winograd(kernel: Kernel, dtype: DTypeLike, stride: int) -> bool:
    return jnp.dtype(dtype) == jnp.float32 and winograd.is_applicable(kernel.shape, stride)

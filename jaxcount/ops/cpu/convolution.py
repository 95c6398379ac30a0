"""Direct and row-wise Winograd convolutions, with gradients written as forward convolutions and matrix products.

XLA runs those two operations at full speed on a CPU, but not its own convolution gradients.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxcount.geometry import ceil_div
from jaxcount.ops.array_types import CONVOLUTION_LAYOUT, Features, Kernel
from jaxcount.ops.cpu.toom_cook import combine_linearly, compute_transforms

_MAX_COLOUR_CHANNELS = 3
# The number of adjacent pixels of a bfloat16 image that are folded into the channel axis.
_FOLD_FACTOR = 4
# XLA's float32 convolution is up to three times slower unless its output channels are a multiple of this.
_VECTOR_LANES = 16


def select_row_tile_size(kernel_shape: tuple[int, ...], dtype: DTypeLike, stride: int) -> int | None:
    """Return the output rows per tile for `convolve_by_rows`, or None if a direct convolution is faster."""
    height, width, *channel_counts = kernel_shape
    if stride > 1 or height != width:
        return None
    if jnp.dtype(dtype) == jnp.bfloat16:
        # Larger tiles have too much rounding error.
        return 2 if height == 3 and min(channel_counts) >= 128 else None
    return 4 if height in (3, 5, 7) and height * min(channel_counts) >= 56 else None


def transform_kernel_rows(kernel: Kernel, tile_size: int) -> list[Kernel]:
    """Apply Winograd's kernel transform along the vertical axis, giving `tile_size + height - 1` one-row kernels."""
    height = len(kernel)
    return combine_linearly(compute_transforms(tile_size, height).kernel, jnp.split(kernel, height))


def convolve(x: Features, kernel: Kernel, stride: int, dilation: int) -> Features:
    """Convolve in `x.dtype`, with `dilation * (size // 2)` zero padding.

    Args:
        x: The float32 or bfloat16 input.
        kernel: A square kernel of odd size.
        stride: The spacing of the outputs.
        dilation: The spacing of the kernel's taps. It must be 1 if `stride` is not.

    Returns:
        The output, which is differentiable in reverse mode.
    """
    is_bfloat16_image = x.dtype == jnp.bfloat16 and x.shape[3] <= _MAX_COLOUR_CHANNELS
    if is_bfloat16_image and stride == 1 and dilation == 1 and x.shape[2] % _FOLD_FACTOR == 0:
        return _convolve_folded(x, kernel)
    return _convolve(x, kernel, stride, dilation)


@partial(jax.jit, static_argnums=2)
def convolve_by_rows(x: Features, row_kernels: list[Kernel], dilation: int) -> Features:
    """Convolve by Winograd's algorithm vertically, and directly horizontally.

    Args:
        x: The input.
        row_kernels: The result of `transform_kernel_rows`.
        dilation: The spacing of the kernel's taps.

    Returns:
        The output, with the spatial size of `x`.
    """
    image_count, rows, columns, _ = x.shape
    _, kernel_size, _, output_channels = row_kernels[0].shape
    tile_size = len(row_kernels) - kernel_size + 1
    input_rows = _transform_input_rows(x, tile_size, kernel_size, dilation)
    products = [
        _convolve_direct(input_row, row_kernel, 1, dilation)
        for input_row, row_kernel in zip(input_rows, row_kernels, strict=True)
    ]
    output_transform = compute_transforms(tile_size, kernel_size).output
    output = 0
    for product, coefficients in zip(lax.optimization_barrier(products), output_transform.T, strict=True):
        product = product.reshape(image_count, -1, 1, dilation, columns, product.shape[3])[..., :output_channels]
        output += product.astype(jnp.float32) * coefficients.astype(np.float32).reshape(1, 1, tile_size, 1, 1, 1)
    return jnp.asarray(output, x.dtype).reshape(image_count, -1, columns, output_channels)[:, :rows]


def contract_pixels(left: Features, right: Features) -> Float[Array, "left_channels right_channels"]:
    """Return `einsum("nhwa,nhwb->ab", left, right)` in float32."""
    return (left.reshape(-1, left.shape[3]).T @ right.reshape(-1, right.shape[3])).astype(jnp.float32)


def _convolve_folded(x: Features, kernel: Kernel) -> Features:
    """Fold adjacent pixels into the channel axis, as three channels cannot fill a vector. The reshapes copy nothing."""
    kernel_size, _, input_channels, output_channels = kernel.shape
    folded_width = 2 * ceil_div(kernel_size // 2, _FOLD_FACTOR) + 1
    padding = _FOLD_FACTOR * (folded_width // 2) - kernel_size // 2
    shifted_kernels = [
        jnp.pad(kernel, [(0, 0), (padding + shift, padding + _FOLD_FACTOR - 1 - shift), (0, 0), (0, 0)])
        for shift in range(_FOLD_FACTOR)
    ]
    folded_channels = _FOLD_FACTOR * input_channels
    folded_kernel = jnp.concatenate(shifted_kernels, axis=3).reshape(kernel_size, folded_width, folded_channels, -1)
    folded_input = x.reshape(*x.shape[:2], -1, folded_channels)
    return _convolve(folded_input, folded_kernel, 1, 1).reshape(*x.shape[:3], output_channels)


def _convolve_direct(
    x: Features, kernel: Kernel, stride: int, dilation: int, padding: Sequence[tuple[int, int]] | None = None
) -> Features:
    """Run XLA's convolution. A float32 output's channels are padded to a multiple of `_VECTOR_LANES`."""
    is_float32 = x.dtype == jnp.float32
    extra_channels = -kernel.shape[3] % _VECTOR_LANES
    if is_float32 and extra_channels:
        kernel = lax.optimization_barrier(jnp.pad(kernel, [(0, 0), (0, 0), (0, 0), (0, extra_channels)]))
    if padding is None:
        padding = [(dilation * (length // 2), dilation * (length // 2)) for length in kernel.shape[:2]]
    strides = (stride, stride)
    channel_count = x.shape[3]
    if is_float32 and channel_count <= _MAX_COLOUR_CHANNELS and stride > 1 and dilation == 1:
        # Merging the column and channel axes lengthens the innermost loop. The reshapes copy nothing.
        x = x.reshape(*x.shape[:2], -1, 1)
        kernel = kernel.reshape(len(kernel), -1, 1, kernel.shape[3])
        strides = (stride, channel_count * stride)
        left, right = padding[1]
        padding = [padding[0], (channel_count * left, channel_count * right)]
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        strides,
        padding,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=CONVOLUTION_LAYOUT,
    )


def _extract_tile_rows(x: Features, tile_size: int, halo: int, dilation: int) -> list[Features]:
    """Return one float32 array per row of a tile, including `halo` rows above and below it."""
    image_count, rows, *row_shape = x.shape
    tile_count = ceil_div(rows, tile_size * dilation)
    padded_tile_count = tile_count + ceil_div(2 * halo, tile_size)
    bottom_padding = (padded_tile_count * tile_size - halo) * dilation - rows
    x = lax.optimization_barrier(jnp.pad(x, [(0, 0), (halo * dilation, bottom_padding), (0, 0), (0, 0)]))
    x = x.reshape(image_count, -1, tile_size, dilation, *row_shape).astype(jnp.float32)
    tile_rows = []
    for index in range(tile_size + 2 * halo):
        first_tile, row = divmod(index, tile_size)
        tile_rows.append(x[:, first_tile : first_tile + tile_count, row].reshape(image_count, -1, *row_shape))
    return tile_rows


def _transform_input_rows(x: Features, tile_size: int, kernel_size: int, dilation: int) -> list[Features]:
    tile_rows = _extract_tile_rows(x, tile_size, kernel_size // 2, dilation)
    transformed_rows = combine_linearly(compute_transforms(tile_size, kernel_size).input, tile_rows)
    return [row.astype(x.dtype) for row in transformed_rows]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Features, kernel: Kernel, stride: int, dilation: int) -> Features:
    tile_size = select_row_tile_size(kernel.shape, x.dtype, stride)
    if tile_size is None:
        return _convolve_direct(x, kernel, stride, dilation)[..., : kernel.shape[3]]
    return convolve_by_rows(x, transform_kernel_rows(kernel, tile_size), dilation)


def _convolve_fwd(x: Features, kernel: Kernel, stride: int, dilation: int) -> tuple[Features, tuple[Features, Kernel]]:
    return _convolve(x, kernel, stride, dilation), (x, kernel)


def _convolve_bwd(
    stride: int, dilation: int, residuals: tuple[Features, Kernel], cotangent: Features
) -> tuple[Features, Kernel]:
    x, kernel = residuals
    tile_size = select_row_tile_size(kernel.shape, x.dtype, stride)
    if tile_size is None:
        kernel_gradient = _compute_kernel_gradient(x, cotangent, kernel.shape[:2], stride, dilation)
    else:
        kernel_gradient = _compute_kernel_gradient_by_rows(x, cotangent, tile_size, len(kernel), dilation)
    flipped_kernel = lax.optimization_barrier(kernel[::-1, ::-1].mT)
    if stride == 1:
        input_gradient = _convolve(cotangent, flipped_kernel, 1, dilation)
    else:
        input_gradient = _convolve_transposed(cotangent, flipped_kernel, stride)[:, : x.shape[1], : x.shape[2]]
    return input_gradient, kernel_gradient


_convolve.defvjp(_convolve_fwd, _convolve_bwd)


def _convolve_transposed(cotangent: Features, flipped_kernel: Kernel, stride: int) -> Features:
    """Compute a strided convolution's input gradient by polyphase decomposition: one convolution per phase."""
    image_count, rows, columns, _ = cotangent.shape
    radius = len(flipped_kernel) // 2
    channel_count = flipped_kernel.shape[3]
    phases = range(stride)
    first_taps = [(radius - phase) % stride for phase in phases]
    paddings = [((radius - phase) // stride, (radius + phase) // stride) for phase in phases]

    def convolve_phase(phase_y: int, phase_x: int) -> Features:
        taps = flipped_kernel[first_taps[phase_y] :: stride, first_taps[phase_x] :: stride]
        if not taps.size:
            return jnp.zeros((image_count, rows, columns, channel_count), cotangent.dtype)
        return _convolve_direct(cotangent, taps, 1, 1, [paddings[phase_y], paddings[phase_x]])[..., :channel_count]

    phase_rows = [
        jnp.concatenate([convolve_phase(phase_y, phase_x) for phase_x in phases], axis=3) for phase_y in phases
    ]
    return jnp.stack(phase_rows, axis=2).reshape(image_count, stride * rows, stride * columns, channel_count)


def _compute_kernel_gradient_by_rows(
    x: Features, cotangent: Features, tile_size: int, kernel_size: int, dilation: int
) -> Kernel:
    transforms = compute_transforms(tile_size, kernel_size)
    cotangent_rows = combine_linearly(transforms.output.T, _extract_tile_rows(cotangent, tile_size, 0, dilation))
    input_rows = _transform_input_rows(x, tile_size, kernel_size, dilation)
    row_gradients = [
        _compute_kernel_gradient(input_row, cotangent_row.astype(x.dtype), (1, kernel_size), 1, dilation)
        for input_row, cotangent_row in zip(input_rows, cotangent_rows, strict=True)
    ]
    return jnp.concatenate(combine_linearly(transforms.kernel.T, row_gradients))


def _compute_kernel_gradient(
    x: Features, cotangent: Features, kernel_size: tuple[int, ...], stride: int, dilation: int
) -> Kernel:
    """Compute the gradient as one matrix product, unfolding the kernel's columns in the smaller operand."""
    height, width = kernel_size
    input_channels = x.shape[3]
    output_channels = cotangent.shape[3]
    unfolded = _unfold_axis(x, height, 1, stride, dilation)
    if stride > 1 or width * input_channels <= output_channels:
        product = contract_pixels(_unfold_axis(unfolded, width, 2, stride, dilation), cotangent)
        return product.reshape(width, height, input_channels, output_channels).swapaxes(0, 1)
    product = contract_pixels(unfolded, _unfold_axis(cotangent, width, 2, 1, dilation))
    return product.reshape(height, input_channels, width, output_channels).swapaxes(1, 2)[:, ::-1]


def _unfold_axis(x: Features, tap_count: int, axis: int, stride: int, dilation: int) -> Features:
    """Apply im2col along one axis: the input of each tap is concatenated along the channel axis."""
    length = x.shape[axis]
    radius = dilation * (tap_count // 2)
    padding = [(0, 0)] * 4
    padding[axis] = (radius, radius)
    x = lax.optimization_barrier(jnp.pad(x, padding))
    starts = range(0, tap_count * dilation, dilation)
    return jnp.concatenate([lax.slice_in_dim(x, start, start + length, stride, axis) for start in starts], axis=3)

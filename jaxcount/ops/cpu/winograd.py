"""3x3 convolutions by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications (Lavin and Gray, 2016).

A 6x6 window `d` gives the 4x4 tile `A [(G k G^T) * (B d B^T)] A^T`. Summed over channels, that is 36 matrix products.
"""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxcount.geometry import ceil_div, compute_grid_size
from jaxcount.ops.array_types import Epilogue, Features, Kernel, return_output
from jaxcount.ops.cpu.toom_cook import combine_linearly, compute_transforms

type Coefficients = Float[Array, "36 input_channels output_channels"]
type Tiles = Float[Array, "36 tiles channels"]

_TILE_SIZE = 4
# With fewer channels, the transforms' memory traffic costs as much as the multiplications that they save.
_MIN_CHANNELS = 64
# A strip has one tile for this many pairs of input and output channels.
_CHANNEL_PAIRS_PER_TILE = 512

_TRANSFORMS = compute_transforms(_TILE_SIZE, 3)
_KERNEL_TRANSFORM = np.kron(_TRANSFORMS.kernel, _TRANSFORMS.kernel).astype(np.float32)


def is_applicable(kernel_shape: tuple[int, ...], stride: int) -> bool:
    """Return whether this algorithm supports a convolution, and is the fastest for it."""
    return kernel_shape[:2] == (3, 3) and stride == 1 and min(kernel_shape[2:]) >= _MIN_CHANNELS


def transform_kernel(kernel: Kernel) -> Coefficients:
    """Return `G k G^T` for each 3x3 filter `k` of `kernel`."""
    return (_KERNEL_TRANSFORM @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def convolve_transformed(
    x: Features,
    coefficients: Coefficients,
    dilation: int,
    epilogue: Epilogue = return_output,
    shortcut: Features | None = None,
) -> Features:
    """Convolve in horizontal strips, so that the tiles and the epilogue stay in the CPU's cache.

    Args:
        x: The float32 input.
        coefficients: The result of `transform_kernel`.
        dilation: The spacing of the kernel's taps.
        epilogue: Applied to each strip.
        shortcut: The second argument of `epilogue`. Its buffer is reused for the output.

    Returns:
        `epilogue(conv(x, kernel), shortcut)`, with the spatial size of `x`.
    """
    image_count, rows, columns, _ = x.shape
    strip_height = _select_strip_height(x.shape, coefficients, dilation)

    def convolve_strip(padded_strip: Features, strip_shortcut: Features | None) -> Features:
        products = _transform_tiles(padded_strip, 1, dilation) @ coefficients
        output_shape = (image_count, min(strip_height, rows), columns)
        return epilogue(_assemble_output(products, output_shape, dilation), strip_shortcut)

    def write_strip(index: Array, output: Features) -> Features:
        # The last strip is shifted up to fit, so it can overlap rows whose shortcut is already overwritten.
        start = jnp.minimum(index * strip_height, rows - strip_height)
        previous = lax.dynamic_slice_in_dim(output, start, strip_height, 1, allow_negative_indices=False)
        padded_strip = _extract_padded_strip(x, start, strip_height, dilation)
        strip = convolve_strip(padded_strip, None if shortcut is None else previous)
        if rows % strip_height and shortcut is not None:
            is_written = start + jnp.arange(strip_height) < index * strip_height
            strip = jnp.where(is_written.reshape(1, -1, 1, 1), previous, strip)
        return lax.dynamic_update_slice_in_dim(output, strip, start, 1, allow_negative_indices=False)

    if strip_height >= rows:
        return convolve_strip(_pad_to_tiles(x, 1, dilation), shortcut)
    output = jnp.empty((image_count, rows, columns, coefficients.shape[2]), x.dtype) if shortcut is None else shortcut
    return lax.fori_loop(0, ceil_div(rows, strip_height), write_strip, output)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Features, kernel: Kernel, dilation: int) -> Features:
    """Convolve float32 `x` with a 3x3 `kernel`. Both gradients use Winograd's algorithm too."""
    return convolve_transformed(x, transform_kernel(kernel), dilation)


def _convolve_fwd(x: Features, kernel: Kernel, dilation: int) -> tuple[Features, tuple[Features, Kernel]]:
    # The tiles are recomputed in the backward pass, as they take 2.25 times the memory of `x`.
    return convolve(x, kernel, dilation), (x, kernel)


def _convolve_bwd(dilation: int, residuals: tuple[Features, Kernel], cotangent: Features) -> tuple[Features, Kernel]:
    x, kernel = residuals
    input_tiles = _transform_tiles(_pad_to_tiles(x, 1, dilation), 1, dilation).mT
    cotangent_tiles = _transform_tiles(_pad_to_tiles(cotangent, 0, dilation), 0, dilation)
    products = input_tiles @ cotangent_tiles
    kernel_gradient = (_KERNEL_TRANSFORM.T @ products.reshape(len(products), -1)).reshape(kernel.shape)
    input_gradient = convolve(cotangent, kernel[::-1, ::-1].mT, dilation)
    return input_gradient, kernel_gradient


convolve.defvjp(_convolve_fwd, _convolve_bwd)


def _select_strip_height(input_shape: tuple[int, ...], coefficients: Coefficients, dilation: int) -> int:
    """Each strip reads the whole kernel, so a larger kernel gets taller strips."""
    image_count, rows, columns, _ = input_shape
    tile_rows, tile_columns = compute_grid_size((rows, columns), _TILE_SIZE * dilation)
    tile_count = image_count * tile_rows * tile_columns * dilation**2
    channel_pair_count = coefficients.shape[1] * coefficients.shape[2]
    strip_count = min(tile_count * _CHANNEL_PAIRS_PER_TILE // channel_pair_count, tile_rows)
    # The cores share a strip, and each has its own cache.
    strip_count //= max((os.cpu_count() or 1) // 2, 1)
    return _TILE_SIZE * dilation * ceil_div(tile_rows, max(strip_count, 1))


def _get_tile_padding(length: int, halo: int, dilation: int) -> tuple[int, int]:
    """Return the padding that gives an axis a whole number of tiles, and `halo` taps on each side."""
    return halo * dilation, halo * dilation + -length % (_TILE_SIZE * dilation)


def _pad_to_tiles(x: Features, halo: int, dilation: int) -> Features:
    spatial_padding = [_get_tile_padding(length, halo, dilation) for length in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *spatial_padding, (0, 0)])


def _extract_padded_strip(x: Features, start: Array, height: int, dilation: int) -> Features:
    """Return `height` rows of `x` with their halo, without padding all of `x`."""
    row_indices = start + jnp.arange(-dilation, height + dilation)
    is_valid = ((row_indices >= 0) & (row_indices < x.shape[1])).reshape(1, -1, 1, 1)
    strip = jnp.where(is_valid, x.take(row_indices, 1, mode="clip"), 0)
    return jnp.pad(strip, [(0, 0), (0, 0), _get_tile_padding(x.shape[2], 1, dilation), (0, 0)])


@partial(jax.jit, static_argnums=(1, 2))
def _transform_tiles(x: Features, halo: int, dilation: int) -> Tiles:
    """Return `B d B^T` for an input's overlapping windows (`halo` 1), or `A^T d A` for a cotangent's tiles (0)."""
    matrix = _TRANSFORMS.input if halo else _TRANSFORMS.output.T
    image_count, rows, columns, channel_count = x.shape
    tile_rows = (rows // dilation - 2 * halo) // _TILE_SIZE
    tile_columns = (columns // dilation - 2 * halo) // _TILE_SIZE
    # A dilated convolution is an undilated one on each phase. The phases are inner axes, so no transpose is needed.
    x = x.reshape(image_count, -1, dilation, tile_columns * _TILE_SIZE + 2 * halo, dilation * channel_count)
    for input_axis, tile_count, output_axis in ((1, tile_rows, 0), (4, tile_columns, 1)):
        span = _TILE_SIZE * (tile_count - 1) + 1
        taps = [lax.slice_in_dim(x, start, start + span, _TILE_SIZE, input_axis) for start in range(matrix.shape[1])]
        # The barrier stops XLA from recomputing this pass inside the next one.
        x = lax.optimization_barrier(jnp.stack(combine_linearly(matrix, taps), output_axis))
    return x.reshape(len(matrix) ** 2, -1, channel_count)


@partial(jax.jit, static_argnums=(1, 2))
def _assemble_output(products: Tiles, output_shape: tuple[int, int, int], dilation: int) -> Features:
    """Apply the output transform to each tile, and crop the result to `output_shape`: (images, rows, columns)."""
    image_count, rows, columns = output_shape
    tile_extent = _TILE_SIZE * dilation
    tile_rows, tile_columns = compute_grid_size((rows, columns), tile_extent)
    output = products.reshape(_TILE_SIZE + 2, _TILE_SIZE + 2, image_count, tile_rows, dilation, tile_columns, -1)
    output = lax.optimization_barrier(jnp.stack(combine_linearly(_TRANSFORMS.output, jnp.unstack(output)), 3))
    output = jnp.stack(combine_linearly(_TRANSFORMS.output, jnp.unstack(output)), 5)
    return output.reshape(image_count, tile_rows * tile_extent, tile_columns * tile_extent, -1)[:, :rows, :columns]

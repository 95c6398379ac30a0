"""Max pooling with stride 2, whose gradient is a single pass over the data."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxcount.ops.array_types import Features


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def apply_max_pool(x: Features, size: int) -> Features:
    """Implement `Backend.apply_max_pool`."""
    if size == 2:
        return reduce(jnp.maximum, _extract_taps(x, size))
    # Pooling one axis at a time avoids a padded copy of `x`.
    for axis in (1, 2):
        centres = np.arange(0, x.shape[axis], 2)
        taps = [x.take(np.maximum(centres + offset, 0), axis, mode="clip") for offset in (-1, 0, 1)]
        x = lax.optimization_barrier(reduce(jnp.maximum, taps))
    return x


def _extract_taps(x: Features, size: int) -> list[Features]:
    """Return one array per position in the window, in row-major order."""
    image_count, height, width, channel_count = x.shape
    rows = height // 2
    columns = width // 2
    halo = size - 2
    if halo:
        x = lax.optimization_barrier(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    x = x.reshape(image_count, rows + halo, 2, columns + halo, 2, channel_count)
    return [
        x[:, tap_y // 2 : tap_y // 2 + rows, tap_y % 2, tap_x // 2 : tap_x // 2 + columns, tap_x % 2]
        for tap_y in range(size)
        for tap_x in range(size)
    ]


def _max_pool_fwd(x: Features, size: int) -> tuple[Features, Array]:
    taps = _extract_taps(x, size)
    output = reduce(jnp.maximum, taps)
    # The first maximum takes the gradient, as in PyTorch.
    argmax_indices = jnp.full(output.shape, len(taps) - 1, jnp.int8)
    for index in reversed(range(len(taps) - 1)):
        argmax_indices = jnp.where(taps[index] == output, index, argmax_indices)
    return output, argmax_indices


def _max_pool_bwd(size: int, argmax_indices: Array, cotangent: Features) -> tuple[Features]:
    image_count, rows, columns, channel_count = cotangent.shape
    halo = size - 2
    padding = [(0, 0), (0, halo), (0, halo), (0, 0)]
    padded = jnp.pad(argmax_indices, padding), jnp.pad(cotangent, padding)
    argmax_indices, cotangent = lax.optimization_barrier(padded)
    # Each input pixel's position in the window of its own 2x2 block.
    block_shape = (1, 1, 2, 1, 2, 1)
    position_y = lax.broadcasted_iota(jnp.int8, block_shape, 2) + halo
    position_x = lax.broadcasted_iota(jnp.int8, block_shape, 4) + halo
    contributions = []
    # If windows overlap, a pixel can also lie in the next window along each axis.
    for offset_y in range(1 + halo):
        for offset_x in range(1 + halo):
            windows = np.s_[:, offset_y : offset_y + rows, None, offset_x : offset_x + columns, None]
            tap_y = position_y - 2 * offset_y
            tap_x = position_x - 2 * offset_x
            tap_index = jnp.where((tap_y < 0) | (tap_x < 0), -1, tap_y * size + tap_x)
            contributions.append(jnp.where(argmax_indices[windows] == tap_index, cotangent[windows], 0))
    return (reduce(jnp.add, contributions).reshape(image_count, 2 * rows, 2 * columns, channel_count),)


apply_max_pool.defvjp(_max_pool_fwd, _max_pool_bwd)

"""The matrices of Winograd's F(m, r), which computes m outputs of an r-tap filter with m + r - 1 multiplications."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from jax import lax
from jaxtyping import Array

# Ordered so that each prefix has a small rounding error.
_INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5, -2, 0.5, 0.75, -4 / 3)


class Transforms(NamedTuple):
    """The correlation of data `d` with a filter `k` is `output @ ((kernel @ k) * (input @ d))`."""

    output: np.ndarray
    kernel: np.ndarray
    input: np.ndarray


@cache
def compute_transforms(tile_size: int, kernel_size: int) -> Transforms:
    """Derive the transforms of F(`tile_size`, `kernel_size`) by Toom-Cook interpolation.

    Args:
        tile_size: The number of outputs per tile.
        kernel_size: The number of filter taps.

    Returns:
        The three matrices. Each row of the input transform is scaled to a maximum magnitude of 1.
    """
    product_count = tile_size + kernel_size - 1
    finite_points = _INTERPOLATION_POINTS[: product_count - 1]

    def make_evaluation_matrix(term_count: int) -> np.ndarray:
        """Map a polynomial's coefficients to its values at the points and at infinity."""
        return np.vstack([np.vander(finite_points, term_count, increasing=True), np.eye(term_count)[-1]])

    input_transform = np.linalg.inv(make_evaluation_matrix(product_count)).T
    row_scale = np.abs(input_transform).max(axis=1, keepdims=True)
    return Transforms(
        output=make_evaluation_matrix(tile_size).T,
        kernel=make_evaluation_matrix(kernel_size) * row_scale,
        input=(input_transform / row_scale).round(12),
    )


def combine_linearly(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Array]:
    """Compute `matrix @ arrays`, skipping the multiplications by 0 and 1.

    Args:
        matrix: Constant coefficients, with one column per array.
        arrays: Float32 arrays of one shape.

    Returns:
        `sum(matrix[i, j] * arrays[j] for j)` for each row i.
    """
    combinations = []
    for row in matrix:
        terms = [
            array if coefficient == 1 else lax.mul(array, np.float32(coefficient))
            for coefficient, array in zip(row, arrays, strict=True)
            if coefficient
        ]
        combinations.append(reduce(lax.add, terms))
    return combinations

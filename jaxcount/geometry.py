"""Sizes, points, masks and resampling. A `Size` is (height, width), and a point is (x, y)."""

from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int8

type Size = tuple[int, int]
type Points = Float[np.ndarray, "heads 2"]
# Rows of (x, y), or of (x, y, head size) with NaN for an unknown size.
type Annotations = Float[np.ndarray, "heads columns"]

# Covers the padding that encoders add, such as 1080 rows to 1088.
_ASPECT_RATIO_TOLERANCE = 0.01
# The head's centre in a standing person's box, as fractions of the box's width and height.
_HEAD_POSITION_XY = (0.5, 0.08)
_MIN_GAUSSIAN_WEIGHT = 1e-6


def ceil_div(numerator: int, denominator: int) -> int:
    """Return `ceil(numerator / denominator)` in integer arithmetic."""
    return -(-numerator // denominator)


def round_up(length: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `length`."""
    return ceil_div(length, multiple) * multiple


def swap_axes(size: Size) -> tuple[int, int]:
    """Convert (height, width) to (width, height), the order of points and of Pillow, or the reverse."""
    return size[1], size[0]


def compute_grid_size(size: Size, stride: int) -> Size:
    """Return the rows and columns of `stride`-pixel cells that cover `size`. The last of each may be partial."""
    height, width = size
    return ceil_div(height, stride), ceil_div(width, stride)


def scale_size(size: Size, factor: float) -> Size:
    """Return `size` multiplied by `factor`, rounded to at least one pixel."""
    height, width = size
    return max(1, round(factor * height)), max(1, round(factor * width))


def format_size(size: Size) -> str:
    """Return `size` as "width x height"."""
    return f"{size[1]} x {size[0]}"


def has_same_aspect_ratio(first: Size, second: Size) -> bool:
    """Return whether the aspect ratios of two sizes differ by less than 1%."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < _ASPECT_RATIO_TOLERANCE


def clamp_points(points: Points, size: Size) -> Points:
    """Move each point that is outside an image of `size` to the nearest pixel."""
    height, width = size
    return np.minimum(np.maximum(points, 0), (width - 1, height - 1))


def rescale_points(points: Points, size: Size, new_size: Size) -> Points:
    """Map points to a resized image, as `(point + 0.5) * new_size / size - 0.5`.

    Args:
        points: Pixel coordinates in the original image.
        size: Size of the original image.
        new_size: Size of the resized image.

    Returns:
        Pixel coordinates, clamped to the resized image.
    """
    if size != new_size:
        scale_xy = np.divide(swap_axes(new_size), swap_axes(size))
        points = (points + 0.5) * scale_xy - 0.5
    return clamp_points(points, new_size)


def estimate_head_points(boxes: Float[np.ndarray, "people 4"]) -> Points:
    """Return the head position in each standing person's box, given as left, top, width and height."""
    return boxes[:, :2] + boxes[:, 2:] * _HEAD_POSITION_XY


def append_head_sizes(points: Points, box_sides: Float[np.ndarray, "heads 2"]) -> Annotations:
    """Append each head's size: the geometric mean of its box's width and height, or NaN if the box has no area."""
    areas = np.abs(box_sides.prod(axis=1))
    is_valid = (areas > 0) & np.isfinite(areas)
    return np.column_stack([points, np.sqrt(np.where(is_valid, areas, np.nan))])


def get_head_sizes(annotations: Annotations) -> Float[np.ndarray, " heads"]:
    """Return each head's size, or NaN where it is unknown."""
    return annotations[:, 2] if annotations.shape[1] > 2 else np.full(len(annotations), np.nan)


def get_pixel_values(image: np.ndarray, points: Points) -> np.ndarray:
    """Return the value of `image` at each point, after clamping it to the image."""
    x, y = clamp_points(points, image.shape[:2]).astype(int).T
    return image[y, x]


def rasterize_polygon(vertices: Points, size: Size) -> Bool[np.ndarray, "height width"]:
    """Rasterise a polygon with the even-odd and top-left rules, so adjacent polygons partition their pixels.

    Args:
        vertices: Continuous coordinates, in which the centre of pixel (x, y) is (x + 0.5, y + 0.5).
        size: Size of the mask.

    Returns:
        A mask that is true where the pixel's centre is inside the polygon.
    """
    return (compute_winding_numbers(vertices, size) & 1).view(bool)


def compute_winding_numbers(vertices: Points, size: Size) -> Int8[np.ndarray, "height width"]:
    """Count the signed turns of a polygon around each pixel's centre, modulo 256.

    Args:
        vertices: Continuous coordinates, as for `rasterize_polygon`.
        size: Size of the result.

    Returns:
        0 outside the polygon. Inside a polygon whose edges do not cross, either 1 everywhere or -1 everywhere.
    """
    height, width = size
    crossings = np.zeros((height, width + 1), np.int8)
    for edge in zip(vertices.tolist(), np.roll(vertices, 1, axis=0).tolist(), strict=True):
        (top_x, top_y), (bottom_x, bottom_y) = sorted(edge, key=lambda vertex: vertex[1])
        start_row, stop_row = np.clip(np.ceil([top_y - 0.5, bottom_y - 0.5]), 0, height).astype(int)
        if start_row == stop_row:
            continue
        rows = np.arange(start_row, stop_row)
        crossing_x = top_x + (rows + 0.5 - top_y) * (bottom_x - top_x) / (bottom_y - top_y)
        columns = np.clip(np.ceil(crossing_x - 0.5), 0, width).astype(int)
        start_vertex, end_vertex = edge
        crossings[rows, columns] += 1 if start_vertex[1] < end_vertex[1] else -1
    return crossings.cumsum(axis=1, dtype=np.int8)[:, :-1]


def compute_summed_area_table(values: np.ndarray) -> np.ndarray:
    """Compute `table[y, x] = values[:y, :x].sum()`.

    Args:
        values: A (rows, columns) array.

    Returns:
        A (rows + 1, columns + 1) array: int32 for a mask, and otherwise of the dtype of `values`.
    """
    table = np.pad(values, (1, 0))
    if table.dtype == bool:
        table = table.astype(np.int32)
    table.cumsum(axis=0, out=table)
    table.cumsum(axis=1, out=table)
    return table


def compute_box_sums(
    table: np.ndarray, top: np.ndarray, left: np.ndarray, bottom: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Compute `values[top:bottom, left:right].sum()` for many boxes, in constant time per box.

    Args:
        table: The summed-area table of `values`.
        top: Each box's first row.
        left: Each box's first column.
        bottom: One past each box's last row.
        right: One past each box's last column.

    Returns:
        The sums, in the broadcast shape of the four index arrays.
    """
    return table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]


class IntegralMask:
    """A mask stored as a summed-area table, so that it can be pooled onto any grid in constant time per cell."""

    def __init__(self, mask: Bool[np.ndarray, "height width"]) -> None:
        self._size = mask.shape
        self._table = compute_summed_area_table(mask.astype(bool, copy=False))

    def compute_cell_fractions(self, size: Size, stride: int) -> Float[np.ndarray, "rows columns"]:
        """Compute the fraction of each cell's pixels that is inside the mask.

        Args:
            size: The size to which the masked image is scaled.
            stride: Side of a cell, in pixels of the scaled image.

        Returns:
            Fractions from 0 to 1, of shape `compute_grid_size(size, stride)`.
        """
        top, bottom = _compute_cell_bounds(self._size[0], size[0], stride)
        left, right = _compute_cell_bounds(self._size[1], size[1], stride)
        # On a grid, differencing whole rows first is twice as fast as `compute_box_sums`.
        row_bands = self._table[bottom] - self._table[top]
        pixel_counts = row_bands[:, right] - row_bands[:, left]
        return (pixel_counts / np.outer(bottom - top, right - left)).astype(np.float32)


def _compute_cell_bounds(length: int, scaled_length: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's start and stop along one axis of the unscaled image. A cell spans at least one pixel."""
    edges = np.append(np.arange(0, scaled_length, stride), scaled_length) * length // scaled_length
    starts = edges[:-1]
    return starts, np.maximum(edges[1:], starts + 1)


@lru_cache(64)
def make_gaussian_matrix(length: int, sigma: float) -> Float[np.ndarray, "length length"]:
    """Return `G[i, j] = exp(-(i - j)**2 / (2 * sigma**2))`, which blurs one axis of `length` cells."""
    offsets = np.subtract.outer(np.arange(length), np.arange(length))
    weights = np.exp(-0.5 * np.square(offsets / sigma))
    # Subnormal numbers are slow to multiply.
    return np.where(weights > _MIN_GAUSSIAN_WEIGHT, weights, 0).astype(np.float32)


def apply_gaussian_blur(
    maps: Float[np.ndarray, "... rows columns"], sigma: float
) -> Float[np.ndarray, "... rows columns"]:
    """Convolve the last two axes with an unnormalised Gaussian, whose peak is 1 and whose `sigma` is in cells."""
    return make_gaussian_matrix(maps.shape[-2], sigma) @ maps @ make_gaussian_matrix(maps.shape[-1], sigma)


@lru_cache(64)
def make_resampling_matrix(old_length: int, new_length: int) -> Float[np.ndarray, "new_length old_length"]:
    """Return `R[i, j]`, the fraction of old cell `j` that overlaps new cell `i`. Each column sums to 1."""
    edges = np.linspace(0, old_length, new_length + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(old_length), 0, 1), axis=0).astype(np.float32)


def resample_density(
    density: Float[np.ndarray, "... rows columns"], grid: Size
) -> Float[np.ndarray, "... new_rows new_columns"]:
    """Resample density maps by area, as `R_rows @ density @ R_columns.T`.

    Args:
        density: Density maps in the last two axes.
        grid: The new rows and columns, finer or coarser.

    Returns:
        Density maps on `grid`, with the same sums.
    """
    row_matrix = make_resampling_matrix(density.shape[-2], grid[0])
    column_matrix = make_resampling_matrix(density.shape[-1], grid[1])
    return row_matrix @ density @ column_matrix.T


def resample_weights(
    weights: Float[np.ndarray, "... rows columns"], grid: Size
) -> Float[np.ndarray, "... new_rows new_columns"]:
    """Apply the adjoint of `resample_density`, as `R_rows.T @ weights @ R_columns`.

    Args:
        weights: Per-cell weights in the last two axes.
        grid: The rows and columns of the density map to be weighted.

    Returns:
        Weights on `grid`, such that `(result * density).sum()` equals
        `(weights * resample_density(density, weights.shape)).sum()`.
    """
    row_matrix = make_resampling_matrix(grid[0], weights.shape[-2])
    column_matrix = make_resampling_matrix(grid[1], weights.shape[-1])
    return row_matrix.T @ weights @ column_matrix


def crop_or_pad(image: np.ndarray, size: Size) -> np.ndarray:
    """Return `image` at `size`, cropped or zero-padded at the bottom and the right."""
    if image.shape[:2] == size:
        return image
    cropped = image[: size[0], : size[1]]
    padded = np.zeros((*size, *image.shape[2:]), image.dtype)
    padded[: cropped.shape[0], : cropped.shape[1]] = cropped
    return padded

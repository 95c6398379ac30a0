"""Ground-truth density maps, which sum to the number of heads."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxcount import geometry, limits
from jaxcount.config.schema import KernelConfig
from jaxcount.data.cameras import validate_points
from jaxcount.data.images import check_image_size
from jaxcount.errors import InputError, format_suggestion
from jaxcount.geometry import Points, Size

_NEIGHBOUR_COUNT = 3
_NEIGHBOUR_DISTANCE_FRACTION = 0.3
_MIN_SIGMA = 0.5
_MAX_SIGMA = 64.0
_RADIUS_IN_SIGMAS = 3
_CELLS_PER_CHUNK = 1 << 18
# Keeps a head whose part of the ROI vanished when the mask was scaled down.
_MIN_ROI_FRACTION = 1e-12


def density_map(
    points: ArrayLike,
    shape: Size,
    stride: int = 1,
    *,
    kernel: Literal["fixed", "adaptive", "perspective"] = "fixed",
    sigma: float = KernelConfig.sigma,
    perspective: np.ndarray | None = None,
    roi: np.ndarray | None = None,
) -> Float[np.ndarray, "rows columns"]:
    """Build a density map from point annotations.

    Each head is a Gaussian, integrated over the cells within three standard deviations, truncated to the image and
    to `roi`, and normalised to sum to 1.

    Args:
        points: Rows of (x, y) in pixels. A point outside the image is moved to the nearest pixel.
        shape: The image's (height, width).
        stride: Side of a cell, in pixels.
        kernel: Chooses the standard deviation: `sigma` for "fixed", 0.3 times the mean distance to the three
            nearest heads for "adaptive", and in proportion to `perspective` for "perspective".
        sigma: Standard deviation of the fixed kernel, and of a single head's adaptive kernel, in pixels.
        perspective: Pixels per metre at each pixel, of shape `shape`.
        roi: A mask of shape `shape`. Heads outside it are excluded.

    Returns:
        A float32 array of shape `ceil(shape / stride)` that sums to the number of heads inside `roi`.

    Raises:
        InputError: An argument has an invalid shape or value.

    Example:
        >>> density = density_map([(0, 0), (76, 100)], (101, 77), stride=8)
        >>> density.shape, round(float(density.sum()), 4)
        ((13, 10), 2.0)
    """
    heads = validate_points(points, "points")
    if len(shape) != 2 or min(shape) < 1 or stride < 1 or not sigma > 0:
        raise InputError(f"shape (height, width), stride and sigma must be positive; got {shape}, {stride}, {sigma}")
    limits.check_head_count(len(heads), "points")
    check_image_size(shape, "shape")
    for name, array in (("roi", roi), ("perspective", perspective)):
        if array is not None and array.shape != tuple(shape):
            raise InputError(f"{name} has shape {array.shape}, but the image has shape {shape}")
    heads = geometry.clamp_points(heads, shape)
    roi_fractions = None
    if roi is not None:
        roi = roi > 0
        heads = heads[geometry.get_pixel_values(roi, heads)]
        roi_fractions = geometry.IntegralMask(roi).compute_cell_fractions(shape, stride)
    sigmas = compute_head_sigmas(heads, KernelConfig(kernel, sigma), perspective)
    grid = geometry.compute_grid_size(shape, stride)
    return splat_gaussians((heads + 0.5) / stride, sigmas / stride, grid, roi_fractions)


def compute_neighbour_sigmas(heads: Points, default_sigma: float) -> Float[np.ndarray, " heads"]:
    """Compute MCNN's geometry-adaptive widths: `0.3 * mean(distances to the 3 nearest heads)`.

    Args:
        heads: One frame's points.
        default_sigma: The result for a head that has no neighbour.

    Returns:
        Each head's standard deviation in pixels, clipped to the range 0.5 to 64.
    """
    from scipy.spatial import KDTree

    if len(heads) < 2:
        return np.full(len(heads), default_sigma)
    # The nearest point to each head is itself.
    distances, _ = KDTree(heads).query(heads, min(_NEIGHBOUR_COUNT + 1, len(heads)))
    return np.clip(_NEIGHBOUR_DISTANCE_FRACTION * distances[:, 1:].mean(axis=1), _MIN_SIGMA, _MAX_SIGMA)


def compute_head_sigmas(
    heads: Points, kernel: KernelConfig, perspective: np.ndarray | None
) -> Float[np.ndarray, "heads 2"]:
    """Compute the width of each head's Gaussian.

    Args:
        heads: One frame's points.
        kernel: The kind of kernel and its parameters.
        perspective: The frame's perspective map. Only the perspective kernel requires it.

    Returns:
        Standard deviations along x and y, in pixels.
    """
    match kernel.kind:
        case "fixed":
            return np.full((len(heads), 2), kernel.sigma)
        case "adaptive":
            return np.repeat(compute_neighbour_sigmas(heads, kernel.sigma)[:, None], 2, axis=1)
        case "perspective":
            if perspective is None:
                raise InputError("the perspective kernel needs a perspective map")
            return _compute_perspective_sigmas(heads, kernel, perspective)
    suggestion = format_suggestion(kernel.kind, ("fixed", "adaptive", "perspective"))
    raise InputError(f"unknown kernel {kernel.kind!r}; {suggestion}")


def _compute_perspective_sigmas(
    heads: Points, kernel: KernelConfig, perspective: np.ndarray
) -> Float[np.ndarray, "heads 2"]:
    """Return `sigma_x = c1 * M` and `sigma_y = (1 + c2 * dM/dy) * sigma_x`, where M is the perspective map."""
    above = geometry.clamp_points(np.add(heads, (0, -1)), perspective.shape).astype(int)
    below = geometry.clamp_points(np.add(heads, (0, 1)), perspective.shape).astype(int)
    difference = geometry.get_pixel_values(perspective, below) - geometry.get_pixel_values(perspective, above)
    gradient = difference / np.maximum(below[:, 1] - above[:, 1], 1)
    sigma_x = kernel.c1 * geometry.get_pixel_values(perspective, heads)
    sigma_y = (1 + gradient * kernel.c2) * sigma_x
    return np.clip(np.column_stack([sigma_x, sigma_y]), _MIN_SIGMA, _MAX_SIGMA)


def compute_kernel_radii(sigmas: Float[np.ndarray, "heads 2"]) -> Int[np.ndarray, " heads"]:
    """Return the radius of each head's window, `ceil(3 * max(sigma_x, sigma_y))`, in the unit of `sigmas`."""
    return np.ceil(_RADIUS_IN_SIGMAS * sigmas.max(axis=1)).astype(int)


def splat_gaussians(
    centres: Points, sigmas: Float[np.ndarray, "heads 2"], grid: Size, roi_fractions: np.ndarray | None = None
) -> Float[np.ndarray, "rows columns"]:
    """Render one density map of unit Gaussians. See `splat_gaussian_batch` for the arguments."""
    map_indices = np.zeros(len(centres), int)
    batch_fractions = None if roi_fractions is None else [roi_fractions]
    return splat_gaussian_batch(centres, sigmas, map_indices, [grid], batch_fractions)[0]


def splat_gaussian_batch(
    centres: Points,
    sigmas: Float[np.ndarray, "heads 2"],
    map_indices: Int[np.ndarray, " heads"],
    grids: Sequence[Size],
    roi_fractions: Sequence[np.ndarray] | None = None,
    masses: Float[np.ndarray, " heads"] | None = None,
) -> list[Float[np.ndarray, "rows columns"]]:
    """Render several density maps in one pass. Each Gaussian writes only to its own window.

    A head adds `mass * w / w.sum()`, where `w[y, x]` is its Gaussian's integral over the cell times the cell's
    fraction inside the ROI.

    Args:
        centres: Each head's (x, y), in cells.
        sigmas: Each head's standard deviations along x and y, in cells.
        map_indices: For each head, the index of its map in `grids`.
        grids: Each map's rows and columns.
        roi_fractions: For each map, the fraction of each cell that is inside the ROI.
        masses: The sum of each head's Gaussian. The default is 1.

    Returns:
        One float32 density map per grid.
    """
    heights, widths = np.transpose(grids)
    offsets = np.append(0, np.cumsum(heights * widths))
    flat_density = np.zeros(offsets[-1], np.float32)
    flat_fractions = None if roi_fractions is None else np.concatenate([cells.ravel() for cells in roi_fractions])
    radii = compute_kernel_radii(sigmas)
    for radius in np.unique(radii):
        head_indices = np.flatnonzero(radii == radius)
        # Sorting by row keeps the accumulated cells in the CPU cache.
        head_indices = head_indices[np.argsort(centres[head_indices, 1])]
        cell_count = len(head_indices) * (2 * radius + 1) ** 2
        chunk_count = min(len(head_indices), 1 + cell_count // _CELLS_PER_CHUNK)
        for chunk in np.array_split(head_indices, chunk_count):
            chunk_maps = map_indices[chunk, None]
            columns, x_weights = _integrate_gaussians(centres[chunk, 0], sigmas[chunk, 0], radius, widths[chunk_maps])
            rows, y_weights = _integrate_gaussians(centres[chunk, 1], sigmas[chunk, 1], radius, heights[chunk_maps])
            row_offsets = offsets[chunk_maps] + rows * widths[chunk_maps]
            cell_indices = row_offsets[:, :, None] + columns[:, None, :]
            weights = y_weights[:, :, None] * x_weights[:, None, :]
            if flat_fractions is not None:
                weights *= np.maximum(flat_fractions[cell_indices], _MIN_ROI_FRACTION)
                weights /= weights.sum(axis=(1, 2), keepdims=True)
            if masses is not None:
                weights *= masses[chunk, None, None]
            np.add.at(flat_density, cell_indices.ravel(), weights.ravel())
    return [flat_density[offsets[index] : offsets[index + 1]].reshape(grid) for index, grid in enumerate(grids)]


def _integrate_gaussians(
    centres: np.ndarray, sigmas: np.ndarray, radius: int, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, along one axis, each head's window of cell indices and the fraction of its Gaussian in each cell."""
    from scipy.special import ndtr

    window_length = min(2 * radius + 1, lengths.max())
    starts = np.maximum(np.minimum(centres.astype(int)[:, None] - radius, lengths - window_length), 0)
    edges = np.minimum(starts + np.arange(window_length + 1), lengths)
    integrals = np.diff(ndtr((edges - centres[:, None]) / sigmas[:, None]), axis=1)
    fractions = integrals / integrals.sum(axis=1, keepdims=True)
    return np.minimum(edges[:, :-1], lengths - 1), fractions.astype(np.float32)

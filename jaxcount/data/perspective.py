"""Perspective maps, in pixels per metre: loaded, fitted to annotated heights, or fitted to the spacing of heads."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from jaxcount import geometry
from jaxcount.data.csv_tables import CsvTable, read_table
from jaxcount.data.density import compute_neighbour_sigmas
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.geometry import Points, Size

PERSON_HEIGHT_METRES = 1.75
_MIN_PIXELS_PER_METRE = 1
# The Theil-Sen estimator is quadratic in the number of samples.
_MAX_REGRESSION_SAMPLES = 1000


def load_perspective_map(path: Path, size: Size) -> np.ndarray:
    """Load a .npy perspective map, and scale it to frames of `size`."""
    with wrap_read_errors(path, "a NumPy array"):
        # Memory mapping rejects a header that exceeds the file's length before any allocation.
        return validate_perspective_map(np.load(path, mmap_mode="r"), size, path)


def validate_perspective_map(perspective: np.ndarray, size: Size, source: Path) -> np.ndarray:
    """Check a perspective map's shape and values, and scale it to the frames.

    Args:
        perspective: Pixels per metre at each pixel, at the map's own resolution.
        size: The size of the camera's frames.
        source: The file that errors name.

    Returns:
        A float32 map of shape `size`, in the frames' pixels per metre, with a minimum of 1.
    """
    if perspective.dtype.kind not in "uif":
        raise InputError(f"{source}: a perspective map must contain integers or floats; got dtype {perspective.dtype}")
    if perspective.ndim != 2 or not perspective.size or not geometry.has_same_aspect_ratio(perspective.shape, size):
        raise InputError(
            f"{source}: has shape {perspective.shape}, but the frames are {size[0]} high and {size[1]} wide"
        )
    if not np.isfinite(perspective).all() or perspective.max() <= 0:
        raise InputError(f"{source}: a perspective map must contain finite, positive pixels per metre")
    image = Image.fromarray(perspective.astype(np.float32))
    resized = np.asarray(image.resize(geometry.swap_axes(size), Image.Resampling.BILINEAR))
    return np.maximum(resized * (size[0] / perspective.shape[0]), _MIN_PIXELS_PER_METRE)


def read_heights(path: Path) -> CsvTable:
    """Read heights.csv. The table's numeric columns are `head_y`, `foot_y` and the optional `x`."""
    table = read_table(path, (), ("head_y", "foot_y"), ("x",))
    head_y, foot_y, _ = table.numbers.T
    # The negation also rejects empty cells, which are NaN.
    table.reject_rows(~(foot_y > head_y), "give head_y, and a foot_y below it")
    return table


def fit_perspective_to_heights(path: Path, size: Size) -> np.ndarray:
    """Fit `M(y) = slope * y + intercept` by least squares to `(foot_y - head_y) / 1.75` at each `head_y`.

    Args:
        path: A heights.csv with at least two people at different rows.
        size: The size of the camera's frames.

    Returns:
        A read-only perspective map of shape `size`.
    """
    head_y, foot_y, _ = read_heights(path).numbers.T
    if len(set(head_y)) < 2:
        raise InputError(f"{path}: give the heights of at least two people, one near and one far")
    slope, intercept = np.polyfit(head_y, (foot_y - head_y) / PERSON_HEIGHT_METRES, 1)
    return _make_linear_map(slope, intercept, size)


def fit_perspective_to_neighbours(frame_points: Iterable[Points], size: Size, c1: float, sigma: float) -> np.ndarray:
    """Fit `M(y) = slope * y + intercept` with Theil-Sen, so that `c1 * M` follows the adaptive kernel's width.

    Args:
        frame_points: The heads of each frame.
        size: The size of the camera's frames.
        c1: The perspective kernel's standard deviation, in metres.
        sigma: The standard deviation in pixels if there are too few heads to fit a line.

    Returns:
        A read-only perspective map of shape `size`.
    """
    from scipy.stats import theilslopes

    samples = [np.empty((0, 2))]
    for heads in frame_points:
        if len(heads) > 1:
            samples.append(np.column_stack([heads[:, 1], compute_neighbour_sigmas(heads, sigma)]))
    head_y, sigmas = np.concatenate(samples).T
    if len(np.unique(head_y)) < 2:
        return _make_linear_map(0, sigma / c1, size)
    ranks = np.linspace(0, len(head_y) - 1, min(len(head_y), _MAX_REGRESSION_SAMPLES)).astype(int)
    indices = np.argsort(head_y)[ranks]
    line = theilslopes(sigmas[indices] / c1, head_y[indices])
    return _make_linear_map(line.slope, line.intercept, size)


def _make_linear_map(slope: float, intercept: float, size: Size) -> np.ndarray:
    row_values = np.maximum(intercept + slope * np.arange(size[0]), _MIN_PIXELS_PER_METRE).astype(np.float32)
    return np.broadcast_to(row_values[:, None], size)

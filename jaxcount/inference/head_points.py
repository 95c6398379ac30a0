"""Converts a density map's peaks to head points in the input's pixels."""

import numpy as np
from jaxtyping import Float

from jaxcount import geometry
from jaxcount.geometry import Points, Size
from jaxcount.inference.peak_detection import detect_peaks

# For a model that predicts no head sizes: the bounds on a head's size, in pixels at the working resolution.
_NOMINAL_SIZE_RANGE = (4.0, 16.0)


def locate_heads(
    density: Float[np.ndarray, "rows columns"],
    head_sizes: Float[np.ndarray, "rows columns"] | None,
    stride: int,
    working_size: Size,
    input_size: Size,
    roi: np.ndarray | None,
) -> Float[np.ndarray, "heads 3"]:
    """Locate the heads in a density map.

    Args:
        density: People per cell.
        head_sizes: The head size at each cell, in pixels at `working_size`. With None, a head's size is the distance to
            its nearest neighbour, clipped to the range 4 to 16 of those pixels.
        stride: A cell's side, in pixels at `working_size`.
        working_size: The (height, width) at which the network ran.
        input_size: The (height, width) of the input.
        roi: A mask over the whole input, at any resolution. Heads outside it are excluded.

    Returns:
        Rows of (x, y, head size) in pixels at `input_size`, in descending order of mass.
    """
    positions = detect_peaks(density, stride).positions
    working_points = positions * stride - 0.5
    if head_sizes is None:
        sizes = _estimate_nominal_sizes(working_points)
    else:
        sizes = geometry.get_pixel_values(head_sizes, positions)
    points = geometry.rescale_points(working_points, working_size, input_size)
    heads = np.column_stack([points, sizes * max(input_size) / max(working_size)])
    if roi is None:
        return heads
    return heads[geometry.get_pixel_values(roi, geometry.rescale_points(points, input_size, roi.shape))]


def _estimate_nominal_sizes(points: Points) -> Float[np.ndarray, " heads"]:
    from scipy.spatial import KDTree

    # The nearest point to each head is itself. A missing neighbour's distance is infinite.
    distances, _ = KDTree(points).query(points, 2)
    return np.clip(distances[:, 1], *_NOMINAL_SIZE_RANGE)

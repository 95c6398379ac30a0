"""Head positions from a density map, by watershed segmentation. The time is O(n log n) in cells and heads."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcount import limits

# The next three were selected by F1 on validation cameras. Sigma is in pixels at the working resolution.
_SMOOTHING_SIGMA = 6.4
_MIN_BASIN_MASS = 0.45
# A basin has a further head if the fractional part of its mass is over this.
_ROUNDING_THRESHOLD = 0.65
# Cells under this fraction of their basin's maximum are background, and do not affect a position.
_MIN_PEAK_FRACTION = 0.02
# The increments of the R2 low-discrepancy sequence, which spreads several heads over one cell.
_R2_INCREMENTS = (0.7548776662, 0.5698402910)


class Peaks(NamedTuple):
    """Detected heads, in descending order of mass.

    Attributes:
        positions: Each head's (x, y), in cells. The centre of the first cell is (0.5, 0.5).
        masses: The density that is attributed to each head. It is near 1 for a confident detection.
    """

    positions: Float[np.ndarray, "heads 2"]
    masses: Float[np.ndarray, " heads"]


class _Samples(NamedTuple):
    """Weighted positions, each of which belongs to one group. Every group has a sample."""

    positions: Float[np.ndarray, "samples 2"]
    weights: Float[np.ndarray, " samples"]
    groups: Int[np.ndarray, " samples"]


def detect_peaks(density: Float[np.ndarray, "rows columns"], stride: int) -> Peaks:
    """Locate the heads in a density map.

    Each cell belongs to the basin of the local maximum that it reaches by steepest ascent on the smoothed map. A basin
    of mass `m >= 0.45` has `max(1, floor(m + 0.35))` heads. It is bisected along its principal axis until each part has
    one head, which is at the part's centroid.

    Args:
        density: People per cell. A sum over `limits.MAX_HEADS_PER_FRAME` is scaled down to that limit.
        stride: A cell's side, in pixels.

    Returns:
        The heads.
    """
    density = np.nan_to_num(density.astype(np.float64), posinf=0, neginf=0)
    density /= max(1, np.abs(density).sum() / limits.MAX_HEADS_PER_FRAME)
    basins = _label_basins(density, _SMOOTHING_SIGMA / stride)
    basin_masses = np.bincount(basins, density.ravel())
    occupied_basins = np.flatnonzero(basin_masses >= _MIN_BASIN_MASS)
    if not len(occupied_basins):
        return Peaks(np.zeros((0, 2)), np.zeros(0))
    masses = basin_masses[occupied_basins]
    head_counts = np.maximum(np.floor(masses + 1 - _ROUNDING_THRESHOLD), 1).astype(int)
    head_masses = np.repeat(masses / head_counts, head_counts)

    samples = _sample_basins(density, basins, occupied_basins)
    while head_counts.max() > 1:
        samples, head_counts = _bisect_groups(samples, head_counts)
    order = np.argsort(-head_masses, kind="stable")
    return Peaks(_compute_centroids(samples)[order], head_masses[order])


def _label_basins(density: np.ndarray, sigma: float) -> Int[np.ndarray, " cells"]:
    """Return, for each cell, the flat index of the local maximum that it ascends to."""
    from scipy import ndimage

    smoothed = ndimage.gaussian_filter(density, sigma, mode="constant")
    # Ranks are distinct, so a plateau is one basin.
    cells_by_rank = np.argsort(smoothed, axis=None, kind="stable")
    ranks = np.empty_like(cells_by_rank)
    ranks[cells_by_rank] = np.arange(density.size)
    parents = cells_by_rank[ndimage.maximum_filter(ranks.reshape(density.shape), 3).ravel()]
    # Pointer jumping halves every path in each iteration.
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


def _sample_basins(density: np.ndarray, basins: np.ndarray, occupied_basins: np.ndarray) -> _Samples:
    """Return `ceil(mass)` samples for each foreground cell of `occupied_basins`, with one group per basin."""
    cell_masses = density.ravel()
    basin_maxima = np.zeros(density.size)
    np.maximum.at(basin_maxima, basins, cell_masses)
    is_foreground = np.isin(basins, occupied_basins) & (cell_masses > _MIN_PEAK_FRACTION * basin_maxima[basins])
    sample_counts = np.ceil(cell_masses * is_foreground).astype(int)
    cells = np.repeat(np.arange(density.size), sample_counts)
    indices_in_cell = np.arange(len(cells)) - np.searchsorted(cells, cells)
    offsets = (0.5 + np.outer(indices_in_cell, _R2_INCREMENTS)) % 1
    rows, columns = np.unravel_index(cells, density.shape)
    positions = np.column_stack([columns, rows]) + offsets
    weights = cell_masses[cells] / sample_counts[cells]
    return _Samples(positions, weights, np.searchsorted(occupied_basins, basins[cells]))


def _bisect_groups(samples: _Samples, head_counts: np.ndarray) -> tuple[_Samples, np.ndarray]:
    """Split each group of several heads in two, with equal weight per head. Return the new samples and head counts."""
    order = np.lexsort((_project_on_principal_axes(samples), samples.groups))
    positions, weights, groups = (values[order] for values in samples)
    group_weights = np.bincount(groups, weights)
    first_head_counts = head_counts // 2
    cut_weights = group_weights.cumsum() - group_weights * (1 - first_head_counts / head_counts)
    # The sample at the cut is shared by both halves.
    first_weights = np.clip(cut_weights[groups] - (weights.cumsum() - weights), 0, weights)
    first_weights *= first_head_counts[groups] > 0

    half_head_counts = np.column_stack([first_head_counts, head_counts - first_head_counts]).ravel()
    half_indices = np.cumsum(half_head_counts > 0) - 1
    half_weights = np.concatenate([first_weights, weights - first_weights])
    half_groups = half_indices[np.concatenate([2 * groups, 2 * groups + 1])]
    has_weight = half_weights > 0
    halves = _Samples(np.tile(positions, (2, 1))[has_weight], half_weights[has_weight], half_groups[has_weight])
    return halves, half_head_counts[half_head_counts > 0]


def _project_on_principal_axes(samples: _Samples) -> Float[np.ndarray, " samples"]:
    """Return each sample's coordinate along the direction in which its group has the largest variance."""
    x, y = (samples.positions - _compute_centroids(samples)[samples.groups]).T
    covariances = np.bincount(samples.groups, samples.weights * x * y)
    variance_differences = np.bincount(samples.groups, samples.weights * (x**2 - y**2))
    angles = np.arctan2(2 * covariances, variance_differences)[samples.groups] / 2
    return x * np.cos(angles) + y * np.sin(angles)


def _compute_centroids(samples: _Samples) -> Float[np.ndarray, "groups 2"]:
    moments = [np.bincount(samples.groups, samples.weights * coordinates) for coordinates in samples.positions.T]
    return np.column_stack(moments) / np.bincount(samples.groups, samples.weights)[:, None]

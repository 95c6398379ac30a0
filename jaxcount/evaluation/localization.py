"""Localisation metrics: GAME, and the precision, recall and F1 of head points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcount.geometry import Points, Size, rescale_points
from jaxcount.inference.estimate import Estimate
from jaxcount.metrics import Scores

DEFAULT_MATCH_DISTANCE = 16.0
GAME_LEVELS = (1, 2, 3)
GAME_METRICS = tuple(f"game{level}" for level in GAME_LEVELS)
DETECTION_METRICS = ("precision", "recall", "f1")

_REGIONS_PER_SIDE = 2 ** max(GAME_LEVELS)

# The last axis has the fields of `FrameStatistics`.
type DrawStatistics = Float[np.ndarray, "draws frames fields"]


class FrameStatistics(NamedTuple):
    """One frame's terms of the localisation metrics."""

    match_count: int
    predicted_point_count: int
    true_point_count: int
    game1: float
    game2: float
    game3: float


def compute_frame_statistics(
    estimate: Estimate, true_points: Points, frame_size: Size, match_distance: float
) -> FrameStatistics:
    """Compare an estimate with its frame's point annotations.

    Args:
        estimate: The frame's estimate.
        true_points: The annotated heads inside the ROI, in pixels at `frame_size`.
        frame_size: The frame's (height, width).
        match_distance: The maximum distance between matched points, in pixels at `frame_size`.

    Returns:
        The frame's terms of each metric.
    """
    predicted_points = rescale_points(estimate.points[:, :2], estimate.input_size or frame_size, frame_size)
    match_count = count_matches(predicted_points, true_points, match_distance)
    game_errors = compute_game_errors(estimate, true_points, frame_size)
    return FrameStatistics(match_count, len(predicted_points), len(true_points), *game_errors)


def count_matches(predicted_points: Points, true_points: Points, match_distance: float) -> int:
    """Return the size of a maximum one-to-one matching between points that are at most `match_distance` apart.

    The graph of such pairs is sparse, so the memory is linear in the number of points.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    if not len(predicted_points) or not len(true_points):
        return 0
    pairs = KDTree(predicted_points).sparse_distance_matrix(KDTree(true_points), match_distance, output_type="ndarray")
    shape = len(predicted_points), len(true_points)
    graph = csr_array((np.ones(len(pairs), bool), (pairs["i"], pairs["j"])), shape)
    return int((maximum_bipartite_matching(graph) >= 0).sum())


def compute_game_errors(estimate: Estimate, true_points: Points, frame_size: Size) -> list[float]:
    """Compute one frame's grid average mean absolute error (GAME).

    `GAME(L) = sum(|predicted count - true count|)` over a grid of `2**L` by `2**L` equal regions. A density cell is
    divided among the regions by area.

    Args:
        estimate: The frame's estimate.
        true_points: The annotated heads, in pixels at `frame_size`.
        frame_size: The frame's (height, width).

    Returns:
        The error at each of `GAME_LEVELS`.
    """
    row_overlaps, column_overlaps = (_compute_region_overlaps(side, estimate.stride) for side in estimate.size)
    predicted_counts = row_overlaps @ estimate.density @ column_overlaps.T
    x, y = (true_points + 0.5).T
    bounds = [(0, side) for side in frame_size]
    true_counts, _, _ = np.histogram2d(y, x, _REGIONS_PER_SIDE, bounds)
    differences = predicted_counts - true_counts
    errors = []
    for level in GAME_LEVELS:
        side = 2**level
        block_side = _REGIONS_PER_SIDE // side
        region_differences = differences.reshape(side, block_side, side, block_side).sum(axis=(1, 3))
        errors.append(float(np.abs(region_differences).sum()))
    return errors


def compute_localization_scores(statistics: DrawStatistics) -> Scores:
    """Compute each metric per draw, and average it over the draws.

    GAME is the mean over the frames. With totals over the frames, precision is `matches / predicted`, recall is
    `matches / true`, and F1 is `2 * matches / (predicted + true)`.

    Args:
        statistics: The `FrameStatistics` of each draw and frame. A frame that has no point annotations is NaN.

    Returns:
        The values of `GAME_METRICS` and `DETECTION_METRICS`, with None for a ratio whose denominator is 0. It is empty
        if no frame has point annotations.
    """
    statistics = statistics[:, ~np.isnan(statistics).any(axis=(0, 2))]
    frame_count = statistics.shape[1]
    if not frame_count:
        return {}
    match_counts, predicted_counts, true_counts, *game_sums = statistics.sum(axis=1, dtype=np.float64).T
    scores: Scores = {
        metric: float(sums.mean() / frame_count) for metric, sums in zip(GAME_METRICS, game_sums, strict=True)
    }
    scores["precision"] = _average_ratios(match_counts, predicted_counts)
    scores["recall"] = _average_ratios(match_counts, true_counts)
    scores["f1"] = _average_ratios(2 * match_counts, predicted_counts + true_counts)
    return scores


def _average_ratios(numerators: np.ndarray, denominators: np.ndarray) -> float | None:
    is_defined = denominators > 0
    return float((numerators[is_defined] / denominators[is_defined]).mean()) if is_defined.any() else None


def _compute_region_overlaps(length: int, stride: int) -> Float[np.ndarray, "regions cells"]:
    """Return the fraction of each cell that lies in each region, along an axis of `length` pixels."""
    cell_starts = np.arange(0, length, stride)
    cell_lengths = np.minimum(stride, length - cell_starts)
    region_edges = np.linspace(0, length, _REGIONS_PER_SIDE + 1)[:, None]
    return np.diff(np.clip((region_edges - cell_starts) / cell_lengths, 0, 1), axis=0)

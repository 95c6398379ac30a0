"""Counting errors: MAE, RMSE and MDE."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

# By metric name. MDE is None if every true count is 0.
type Scores = dict[str, float | None]

METRICS = ("mae", "rmse", "mde")


def compute_mae(predicted_counts: ArrayLike, true_counts: ArrayLike) -> float:
    """Return the mean absolute error, `mean(|predicted_counts - true_counts|)`. The arguments are broadcast."""
    return float(_compute_absolute_errors(predicted_counts, true_counts).mean())


def compute_scores(predicted_counts: np.ndarray, true_counts: np.ndarray) -> Scores:
    """Compute each metric per draw, and average it over the draws.

    With `e = |predicted - true|`, MAE is `mean(e)`, RMSE is `sqrt(mean(e^2))`, and the mean deviation error, MDE, is
    `mean(e / true)` over the frames with `true > 0`.

    Args:
        predicted_counts: Shape (draws, frames), or (frames,) for one draw.
        true_counts: Shape (frames,).

    Returns:
        The values of "mae", "rmse" and "mde".
    """
    errors = np.atleast_2d(_compute_absolute_errors(predicted_counts, true_counts))
    is_occupied = true_counts > 0
    relative_errors = errors[:, is_occupied] / true_counts[is_occupied]
    return {
        "mae": compute_mae(predicted_counts, true_counts),
        "rmse": float(np.sqrt(np.square(errors).mean(axis=1)).mean()),
        "mde": float(relative_errors.mean()) if is_occupied.any() else None,
    }


def average_scores(camera_scores: Sequence[Scores]) -> Scores:
    """Return the mean of each metric that some camera has, over the cameras for which it is defined."""
    mean_scores: Scores = {}
    for metric in dict.fromkeys(metric for scores in camera_scores for metric in scores):
        values = [value for scores in camera_scores if (value := scores.get(metric)) is not None]
        mean_scores[metric] = float(np.mean(values)) if values else None
    return mean_scores


def _compute_absolute_errors(predicted_counts: ArrayLike, true_counts: ArrayLike) -> np.ndarray:
    return np.abs(np.asarray(predicted_counts, np.float64) - np.asarray(true_counts))

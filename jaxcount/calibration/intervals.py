"""Estimates the width of a camera's prediction intervals."""

import numpy as np

from jaxcount.calibration.samples import CalibrationSample, Counts, find_outlier_frames

# The probability that a prediction interval contains the true count.
COVERAGE = 0.9

# A camera's own errors are pooled with this many frames of this variance per person.
_PRIOR_FRAME_COUNT = 2
_PRIOR_VARIANCE_PER_PERSON = 0.4


def estimate_interval_scale(sample: CalibrationSample, held_out_counts: Counts) -> float:
    """Estimate `k` in the prediction interval `count ± k sqrt(count + 1)`.

    Args:
        sample: The camera's labelled frames, of which the n that are not outliers are used.
        held_out_counts: Each frame's count c from a fit that excluded it.

    Returns:
        `t sqrt((sum((c - true)^2 / (c + 1)) + 0.8) / (n + 2))`, where t is the two-sided `COVERAGE` quantile of
        Student's distribution with n + 2 degrees of freedom.
    """
    # Imported here because SciPy is slow to import, and an evaluation with 0 shots does not need it.
    from scipy.special import stdtrit

    normalized_squared_errors = np.square(held_out_counts - sample.true_counts) / (held_out_counts + 1)
    inlier_errors = normalized_squared_errors[~find_outlier_frames(sample)]
    degrees_of_freedom = len(inlier_errors) + _PRIOR_FRAME_COUNT
    variance = (inlier_errors.sum() + _PRIOR_FRAME_COUNT * _PRIOR_VARIANCE_PER_PERSON) / degrees_of_freedom
    return float(stdtrit(degrees_of_freedom, (1 + COVERAGE) / 2) * np.sqrt(variance))

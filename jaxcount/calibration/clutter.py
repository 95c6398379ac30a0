"""The default method. On a new camera, most of a network's error is false positives on background clutter.

It fits a weight per component, then a weight per cell, then shrinks the global scale. docs/calibration.md has the
formulas.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxcount.calibration.samples import CalibrationFit, CalibrationSample, broadcast_to_components
from jaxcount.config.schema import CalibrationConfig
from jaxcount.geometry import apply_gaussian_blur, resample_density
from jaxcount.inference.correction import COMPONENTS, CorrectionWeights
from jaxcount.solver.solve import solve_rmtl

# A camera is an outlier if its sparse part changes a weight by more than this. Noise alone gives many a small one.
OUTLIER_WEIGHT_CHANGE = 0.15

# With point annotations, each block of this grid is a row of the regression. Otherwise each frame is.
_BLOCK_GRID = (24, 30)
# A row's variance is `_ROW_VARIANCE_PER_PERSON * (count + _ROW_PSEUDOCOUNT)`.
_ROW_VARIANCE_PER_PERSON = 0.5
_ROW_PSEUDOCOUNT = 0.3
# Prior standard deviations of each component's own offset from a weight of 1, and of the offset that all share.
_COMPONENT_PRIOR_STD = 0.6
_SHARED_PRIOR_STD = 0.3
_ALPHA = 1.0
_BETA = 0.8
_MAX_COMPONENT_WEIGHT = 4

_SPATIAL_SIGMA_CELLS = 3
_SPATIAL_PSEUDOCOUNT = 3

# The frames' error variance is pooled with this many frames of this variance per person.
_PRIOR_FRAME_COUNT = 2
_PRIOR_VARIANCE_PER_PERSON = 0.3
# Inflates the variance of the mean error, because the errors of frames that are close in time are correlated.
_VARIANCE_INFLATION = 2

# Maps the regression's coefficients, which have a unit prior variance, to the components' offsets.
_MIXING_MATRIX = np.vstack(
    [_COMPONENT_PRIOR_STD * np.eye(len(COMPONENTS)), np.full(len(COMPONENTS), _SHARED_PRIOR_STD)]
)


def fit_clutter(samples: Sequence[CalibrationSample], _: CalibrationConfig) -> CalibrationFit:
    """Fit all cameras' component weights jointly, then each camera's spatial weights and global scale."""
    regressions = [_build_regression(sample) for sample in samples]
    features = [camera_features for camera_features, _ in regressions]
    targets = [camera_targets for _, camera_targets in regressions]
    solution = solve_rmtl(features, targets, _ALPHA, _BETA)
    weights = [
        _compute_weights(sample, coefficients) for sample, coefficients in zip(samples, solution.weights, strict=True)
    ]
    sparse_changes = np.abs(solution.sparse @ _MIXING_MATRIX).max(axis=1)
    outliers = np.flatnonzero(sparse_changes > OUTLIER_WEIGHT_CHANGE).tolist()
    return CalibrationFit(weights, solution.weights @ _MIXING_MATRIX, outliers)


def fit_single_camera(sample: CalibrationSample) -> CorrectionWeights:
    """Approximate `fit_clutter` for one camera by least squares, which needs no compilation."""
    features, targets = _build_regression(sample)
    return _compute_weights(sample, np.linalg.lstsq(features, targets)[0])


def _build_regression(sample: CalibrationSample) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and targets of a weighted regression of the raw error, with ridge rows appended."""
    if sample.true_density_maps is None:
        grid = (1, 1)
        true_counts = sample.true_counts
    else:
        resolution = sample.relative_resolution
        grid = math.ceil(_BLOCK_GRID[0] * resolution), math.ceil(_BLOCK_GRID[1] * resolution)
        true_counts = resample_density(sample.true_density_maps, grid).ravel()
    component_counts = np.moveaxis(resample_density(sample.components, grid), 1, -1).reshape(-1, len(COMPONENTS))
    raw_counts = component_counts.sum(axis=1)
    inverse_std = (_ROW_VARIANCE_PER_PERSON * (np.abs(raw_counts) + _ROW_PSEUDOCOUNT)) ** -0.5
    features = component_counts @ _MIXING_MATRIX.T * inverse_std[:, None]
    targets = (true_counts - raw_counts) * inverse_std
    coefficient_count = len(_MIXING_MATRIX)
    return np.vstack([features, np.eye(coefficient_count)]), np.pad(targets, (0, coefficient_count))


def _compute_weights(sample: CalibrationSample, coefficients: np.ndarray) -> CorrectionWeights:
    component_weights = np.clip(1 + coefficients @ _MIXING_MATRIX, 0, _MAX_COMPONENT_WEIGHT)
    return _shrink_global_scale(sample, _fit_spatial_weights(sample, component_weights))


def _fit_spatial_weights(sample: CalibrationSample, component_weights: np.ndarray) -> CorrectionWeights:
    """Multiply `component_weights` by the local ratio of annotated to predicted density, if points are annotated."""
    if sample.true_density_maps is None:
        return broadcast_to_components(component_weights[:, None, None])
    predicted_density = np.tensordot(component_weights, sample.components.sum(axis=0), axes=1)
    local_predicted_count = _compute_local_count(predicted_density)
    local_true_count = _compute_local_count(sample.true_density_maps.sum(axis=0))
    return (component_weights[:, None, None] * local_true_count / local_predicted_count).astype(np.float32)


def _compute_local_count(density_map: np.ndarray) -> np.ndarray:
    return apply_gaussian_blur(np.maximum(density_map, 0), _SPATIAL_SIGMA_CELLS) + _SPATIAL_PSEUDOCOUNT


def _shrink_global_scale(sample: CalibrationSample, weights: CorrectionWeights) -> CorrectionWeights:
    """Scale `weights` back toward the uncalibrated total, unless the frames show a significant bias."""
    raw_counts = sample.raw_counts
    raw_total = raw_counts.sum()
    weighted_total = np.maximum(np.tensordot(sample.components, weights, axes=3), 0).sum()
    if min(raw_total, weighted_total) <= 0:
        return weights

    is_included = (sample.true_counts != 0) | (raw_counts != 0)
    errors = (sample.true_counts - raw_counts)[is_included]
    frame_count = len(errors)
    # The bias may be an offset or a factor, so the noise is the smaller of the two residual variances.
    errors_after_gain = errors - raw_counts[is_included] * errors.sum() / raw_total
    sum_of_squares = frame_count * min(errors.var(), errors_after_gain.var())
    prior_sum_of_squares = _PRIOR_FRAME_COUNT * _PRIOR_VARIANCE_PER_PERSON * (raw_total / frame_count + 1)
    pooled_variance = (sum_of_squares + prior_sum_of_squares) / (frame_count - 1 + _PRIOR_FRAME_COUNT)
    variance_of_mean = _VARIANCE_INFLATION * pooled_variance / frame_count
    shrinkage = variance_of_mean / (variance_of_mean + errors.mean() ** 2)
    return weights * np.float32((raw_total / weighted_total) ** shrinkage)

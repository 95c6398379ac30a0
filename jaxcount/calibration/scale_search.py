"""The optional search over input scales, which `calibration.zooms` enables."""

from collections.abc import Sequence

import numpy as np

from jaxcount.calibration.clutter import fit_single_camera
from jaxcount.calibration.methods import DEFAULT_METHOD
from jaxcount.calibration.samples import CalibrationSample, find_outlier_frames
from jaxcount.config.schema import Scale
from jaxcount.data.cameras import Camera
from jaxcount.geometry import apply_gaussian_blur
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.inference.correction import apply_correction
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.metrics import compute_mae

# The search scores candidates with this method, so no other method uses it.
SEARCH_METHOD = DEFAULT_METHOD

# With fewer labelled people, the scale that detects the fewest would win.
_MIN_TOTAL_COUNT = 20
# Totals are weak evidence, so they need this many frames, and must show an error below this fraction of the default's.
_MIN_FRAME_COUNT = 3
_MAX_ERROR_RATIO = 0.75
_FOLD_COUNT = 5
_ANNOTATION_ERROR_CELLS = 0.8
_MIN_POISSON_RATE = 1e-3


def build_candidate_contexts(
    predictor: DensityPredictor, camera: Camera, scale: Scale, multipliers: Sequence[float]
) -> list[CameraContext]:
    """Build the contexts to search.

    Args:
        predictor: The model.
        camera: A set of unrelated photos has no single best scale, so only a fixed camera is searched.
        scale: The camera's default input scale.
        multipliers: The other scales, as multiples of the default.

    Returns:
        The default context, then one for each distinct multiplier other than 1.
    """
    contexts = [build_camera_context(predictor, camera, scale)]
    if camera.fixed:
        default_scale = contexts[0].input_scale or 1
        for multiplier in dict.fromkeys(multipliers):
            if multiplier != 1:
                contexts.append(build_camera_context(predictor, camera, multiplier * default_scale))
    return contexts


def select_candidate(samples: Sequence[CalibrationSample]) -> int:
    """Select the scale that best explains the labels.

    Args:
        samples: The same frames at each scale, with the default first.

    Returns:
        An index into `samples`, which is 0 unless another scale is better.
    """
    if len(samples) == 1:
        return 0
    is_inlier = ~find_outlier_frames(samples[0])
    candidates = [sample.select_frames(is_inlier) for sample in samples]
    default = candidates[0]
    if default.true_counts.sum() < _MIN_TOTAL_COUNT:
        return 0
    if default.true_density_maps is not None:
        return int(np.argmin([_compute_poisson_nll(sample, default.true_density_maps) for sample in candidates]))
    if len(default.true_counts) < _MIN_FRAME_COUNT:
        return 0
    errors = [_compute_cross_validation_error(sample) for sample in candidates]
    errors[0] *= _MAX_ERROR_RATIO
    return int(np.argmin(errors))


def _compute_poisson_nll(sample: CalibrationSample, true_density_maps: np.ndarray) -> float:
    """Return the annotations' negative log likelihood, with the calibrated density maps as the Poisson rate."""
    density_maps = np.maximum(apply_correction(sample.density_maps, fit_single_camera(sample), sample.background), 0)
    sigma = _ANNOTATION_ERROR_CELLS / sample.relative_resolution
    rate = apply_gaussian_blur(density_maps, sigma) / (2 * np.pi * sigma**2)
    return float((density_maps - true_density_maps * np.log(rate + _MIN_POISSON_RATE)).sum())


def _compute_cross_validation_error(sample: CalibrationSample) -> float:
    folds = np.arange(len(sample.true_counts)) % _FOLD_COUNT
    held_out_counts = np.zeros(len(folds))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        weights = fit_single_camera(sample.select_frames(~is_held_out))
        held_out_counts[is_held_out] = sample.select_frames(is_held_out).predict_counts(weights)
    return compute_mae(held_out_counts, sample.true_counts)

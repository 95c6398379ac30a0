"""The calibration methods, which map each camera's labelled frames to weights on its density maps."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxcount.calibration.clutter import OUTLIER_WEIGHT_CHANGE, fit_clutter
from jaxcount.calibration.samples import CalibrationFit, CalibrationSample, broadcast_to_components
from jaxcount.config.schema import CalibrationConfig
from jaxcount.errors import InputError, format_suggestion
from jaxcount.geometry import resample_density, resample_weights
from jaxcount.inference.correction import CALIBRATION_GRID
from jaxcount.solver.solve import solve_rmtl

type CalibrationMethod = Callable[[Sequence[CalibrationSample], CalibrationConfig], CalibrationFit]

DEFAULT_METHOD = "clutter"

_GAIN_PSEUDOCOUNT = 20
_RESIDUAL_GRID = (3, 3)
_RESIDUAL_ALPHA = 0.1
_RESIDUAL_BETA = 0.07
_RESIDUAL_PSEUDOCOUNT = 10
_RESIDUAL_FACTOR_RANGE = (0.5, 2.0)


def fit_gain(samples: Sequence[CalibrationSample], _: CalibrationConfig) -> CalibrationFit:
    """Fit one factor per camera: `(sum(true counts) + 20) / (sum(raw counts) + 20)`."""
    gains = np.array([_compute_gain(sample) for sample in samples], np.float32)
    return CalibrationFit([broadcast_to_components(gain) for gain in gains.tolist()], np.log(gains)[:, None])


def fit_residual(samples: Sequence[CalibrationSample], _: CalibrationConfig) -> CalibrationFit:
    """Fit `gain * clip(1 + l + s, 0.5, 2)` on a 3 x 3 grid, to each frame's error divided by its count plus 10."""
    gains = [_compute_gain(sample) for sample in samples]
    features = []
    targets = []
    for sample, gain in zip(samples, gains, strict=True):
        block_counts = gain * _flatten_maps(resample_density(sample.density_maps, _RESIDUAL_GRID))
        scaled_counts = block_counts.sum(axis=1)
        normalizer = np.abs(scaled_counts) + _RESIDUAL_PSEUDOCOUNT
        features.append(block_counts / normalizer[:, None])
        targets.append((sample.true_counts - scaled_counts) / normalizer)
    solution = solve_rmtl(features, targets, _RESIDUAL_ALPHA, _RESIDUAL_BETA)

    block_weights = np.array(gains)[:, None] * np.clip(1 + solution.weights, *_RESIDUAL_FACTOR_RANGE)
    weights = [
        broadcast_to_components(resample_weights(camera_weights.reshape(_RESIDUAL_GRID), CALIBRATION_GRID))
        for camera_weights in block_weights
    ]
    outliers = np.flatnonzero(np.abs(solution.sparse).max(axis=1) > OUTLIER_WEIGHT_CHANGE).tolist()
    return CalibrationFit(weights, np.log(block_weights), outliers)


def fit_published(samples: Sequence[CalibrationSample], config: CalibrationConfig) -> CalibrationFit:
    """Fit `l + s` for every cell to the true counts, with the penalties and the solver that `config` names."""
    features = [_flatten_maps(sample.density_maps) for sample in samples]
    counts = [sample.true_counts for sample in samples]
    solution = solve_rmtl(features, counts, config.alpha, config.beta, config.solver, max_steps=config.steps)
    weights = [broadcast_to_components(grid) for grid in solution.weights.reshape(-1, *CALIBRATION_GRID)]
    return CalibrationFit(weights, solution.weights, solution.outliers)


CALIBRATION_METHODS: dict[str, CalibrationMethod] = {
    DEFAULT_METHOD: fit_clutter,
    "residual": fit_residual,
    "gain": fit_gain,
    "published": fit_published,
}


def check_method(name: str, choices: Sequence[str] = tuple(CALIBRATION_METHODS)) -> None:
    """Raise `InputError` if `name` is not in `choices`."""
    if name not in choices:
        raise InputError(f"unknown method {name!r}; {format_suggestion(name, choices)}")


def _compute_gain(sample: CalibrationSample) -> float:
    raw_total = max(sample.raw_counts.sum(), 0)
    return float((sample.true_counts.sum() + _GAIN_PSEUDOCOUNT) / (raw_total + _GAIN_PSEUDOCOUNT))


def _flatten_maps(density_maps: np.ndarray) -> np.ndarray:
    return density_maps.reshape(len(density_maps), -1)

"""A calibration's correction: per-cell weights on four components that sum to the density map."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxcount.geometry import apply_gaussian_blur, resample_density, resample_weights

# Density maps of every size are resampled to this grid, which is WorldExpo'10's at stride 8.
CALIBRATION_GRID = (72, 90)
COMPONENTS = ("low-density static", "low-density transient", "high-density static", "high-density transient")

# A neighbourhood with this count is split equally between the low-density and the high-density components.
_MIDPOINT_COUNT = 0.3

type Background = Float[np.ndarray, "72 90"]
type CorrectionWeights = Float[np.ndarray, "4 72 90"]


@dataclass(frozen=True, eq=False)
class Correction:
    """The result of calibrating one camera.

    Attributes:
        weights: The weight of each component in each cell.
        background: The neighbourhood count that the network predicts in most of the camera's frames.
        interval_scale: The half-width of the prediction interval, divided by `sqrt(count + 1)`.
    """

    weights: CorrectionWeights
    background: Background
    interval_scale: float


def apply_correction(
    density_maps: Float[np.ndarray, "frames rows columns"], weights: CorrectionWeights, background: Background
) -> Float[np.ndarray, "frames rows columns"]:
    """Return `density_maps * sum_k(fraction_k * weights_k)`, where k ranges over `COMPONENTS`.

    Args:
        density_maps: Uncalibrated density maps, on any grid.
        weights: The weight of each component in each cell of `CALIBRATION_GRID`.
        background: See `Correction`.

    Returns:
        The calibrated density maps, on the grid of `density_maps`.
    """
    fractions = compute_component_fractions(resample_density(density_maps, CALIBRATION_GRID), background)
    cell_weights = (fractions * weights).sum(axis=1)
    return density_maps * resample_weights(cell_weights, density_maps.shape[1:])


def compute_component_fractions(
    density_maps: Float[np.ndarray, "frames 72 90"], background: Background
) -> Float[np.ndarray, "frames 4 72 90"]:
    """Split each cell among `COMPONENTS`. False positives, such as chairs, are static and mostly of low density.

    With `n` the Gaussian-weighted count around a cell, the high-density fraction is `n**2 / (n**2 + 0.3**2)`, and the
    static fraction is `min(background / n, 1)`. A component's fraction is a product of these or their complements.

    Args:
        density_maps: Uncalibrated density maps on `CALIBRATION_GRID`.
        background: See `Correction`.

    Returns:
        Fractions that sum to 1 along axis 1.
    """
    local_counts = np.maximum(apply_gaussian_blur(density_maps, 1), 1e-6)
    high_density = local_counts**2 / (local_counts**2 + _MIDPOINT_COUNT**2)
    low_density = 1 - high_density
    static = np.minimum(background / local_counts, 1)
    transient = 1 - static
    fractions = [low_density * static, low_density * transient, high_density * static, high_density * transient]
    return np.stack(fractions, axis=1)

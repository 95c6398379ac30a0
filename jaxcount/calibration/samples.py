"""The input and the output of a calibration method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxcount.geometry import apply_gaussian_blur
from jaxcount.inference.correction import (
    CALIBRATION_GRID,
    COMPONENTS,
    Background,
    CorrectionWeights,
    apply_correction,
    compute_component_fractions,
)

_BACKGROUND_QUANTILE = 0.25
# A frame is an outlier if its ratio of true to predicted count differs from the median ratio by more than this factor.
_OUTLIER_FACTOR = 3
# Added to both counts of that ratio, to stabilise it for small crowds.
_OUTLIER_PSEUDOCOUNT = 5

type GridMaps = Float[np.ndarray, "frames 72 90"]
type Counts = Float[np.ndarray, " frames"]
type FrameMask = Bool[np.ndarray, " frames"]


@dataclass(frozen=True, eq=False)
class CalibrationSample:
    """One camera's labelled frames, on the calibration grid.

    Attributes:
        density_maps: The network's predictions.
        true_counts: The labels' totals.
        background: The camera's static density; see `estimate_background`.
        true_density_maps: The point annotations as density maps, or None if only totals are labelled.
        relative_resolution: Below 1 if the frames are so small that the grid is finer than the network's localisation.
    """

    density_maps: GridMaps
    true_counts: Counts
    background: Background
    true_density_maps: GridMaps | None = None
    relative_resolution: float = 1

    @classmethod
    def from_maps(cls, density_maps: GridMaps, true_counts: Counts) -> Self:
        """Build a sample whose background is estimated from `density_maps`."""
        return cls(density_maps, true_counts, estimate_background(density_maps))

    @property
    def raw_counts(self) -> Counts:
        """The uncalibrated counts."""
        return self.density_maps.sum(axis=(1, 2))

    @cached_property
    def components(self) -> Float[np.ndarray, "frames 4 72 90"]:
        """The density maps, split into the `COMPONENTS` that sum to them."""
        return self.density_maps[:, None] * compute_component_fractions(self.density_maps, self.background)

    def select_frames(self, indices: Sequence[int] | np.ndarray) -> Self:
        """Return a sample of the frames at `indices`, which may be a boolean mask."""
        return replace(
            self,
            density_maps=self.density_maps[indices],
            true_counts=self.true_counts[indices],
            true_density_maps=None if self.true_density_maps is None else self.true_density_maps[indices],
        )

    def zero_frames(self, is_excluded: FrameMask) -> Self:
        """Exclude frames from a fit by zeroing them. The shapes are unchanged, so the solver is not recompiled."""
        map_mask = ~is_excluded[:, None, None]
        return replace(
            self,
            density_maps=self.density_maps * map_mask,
            true_counts=self.true_counts * ~is_excluded,
            true_density_maps=None if self.true_density_maps is None else self.true_density_maps * map_mask,
        )

    def predict_counts(self, weights: CorrectionWeights) -> Counts:
        """Return the frames' calibrated counts under `weights`."""
        return compute_calibrated_counts(self.density_maps, weights, self.background)


class CalibrationFit(NamedTuple):
    """A method's result, with one entry per sample.

    Attributes:
        weights: Each camera's correction weights.
        signatures: The vectors whose cosine is the similarity between two cameras.
        outliers: The indices of the cameras that needed a sparse part.
    """

    weights: Sequence[CorrectionWeights]
    signatures: Float[np.ndarray, "cameras features"]
    outliers: Sequence[int] = ()

    def compute_similarity(self) -> Float[np.ndarray, "cameras cameras"]:
        """Return the cosine between each pair of signatures."""
        norms = np.linalg.norm(self.signatures, axis=1, keepdims=True)
        directions = self.signatures / np.maximum(norms, 1e-12)
        cosines = np.clip(directions @ directions.T, -1, 1)
        np.fill_diagonal(cosines, 1)
        return cosines


def compute_calibrated_counts(density_maps: GridMaps, weights: CorrectionWeights, background: Background) -> Counts:
    """Return `max(sum(corrected map), 0)` for each frame, with the correction function that counting applies."""
    return np.maximum(apply_correction(density_maps, weights, background).sum(axis=(1, 2)), 0)


def broadcast_to_components(weights: np.ndarray | float) -> CorrectionWeights:
    """Broadcast a scalar, a grid or a (4, 1, 1) array to the shape of correction weights."""
    return np.broadcast_to(np.asarray(weights, np.float32), (len(COMPONENTS), *CALIBRATION_GRID))


def estimate_background(density_maps: GridMaps) -> Background:
    """Return each cell's lower quartile over the blurred `density_maps`: the static density. It needs no labels."""
    local_density = np.maximum(apply_gaussian_blur(density_maps, 1), 0)
    return np.quantile(local_density, _BACKGROUND_QUANTILE, axis=0).astype(np.float32)


def find_outlier_frames(sample: CalibrationSample) -> FrameMask:
    """Find the frames whose label is probably a typing error.

    Args:
        sample: One camera's labelled frames.

    Returns:
        True where `(true + 5) / (raw + 5)` differs from its median by more than a factor of 3; never True everywhere.
    """
    raw_counts = np.maximum(sample.raw_counts, 0)
    log_ratios = np.log((sample.true_counts + _OUTLIER_PSEUDOCOUNT) / (raw_counts + _OUTLIER_PSEUDOCOUNT))
    # With an even number of frames, a ratio of 1 breaks the tie between the middle two.
    median_log_ratio = np.median(log_ratios if len(log_ratios) % 2 else [*log_ratios, 0.0])
    is_outlier = np.abs(log_ratios - median_log_ratio) > np.log(_OUTLIER_FACTOR)
    return is_outlier & ~is_outlier.all()

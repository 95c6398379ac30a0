"""Flags for the conditions that make a count unreliable. docs/accuracy.md has the errors behind the thresholds."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from jaxcount.data.scene_matching import EdgeDescriptor, compute_edge_descriptor, is_same_scene
from jaxcount.inference.scale_selection import HeadStatistics

SCENE_MISMATCH = "scene_mismatch"

# In grey levels.
MIN_CONTRAST = 6
_MIN_HIGHLIGHT_LEVEL = 60
# The limit on the noise's standard deviation, as a fraction of the contrast, at two highlight levels. It is higher in
# bright images, where fine texture is a likelier cause than the sensor.
_NOISE_HIGHLIGHT_LEVELS = (100, 200)
_MAX_RELATIVE_NOISE = (0.028, 0.045)
# The median head size, in pixels.
_MIN_HEAD_SIZE = 7
_MIN_HEAD_COUNT = 1

# Extreme values are excluded, as a camera overlays its clock on a black frame too.
_LEVEL_QUANTILES = (0.03, 0.97)
_NOISE_QUANTILE = 0.25
_BLOCK_SIZE = 16
_MAX_BLOCKS_PER_SIDE = 16


class ImageStatistics(NamedTuple):
    """In grey levels: the mean, the 97th percentile, its distance from the 3rd, and the noise's standard deviation."""

    mean_level: float
    highlight_level: float
    contrast: float
    noise: float


def find_image_flags(statistics: ImageStatistics) -> list[str]:
    """Return which of "blank", "too_dark" and "too_noisy" apply to an image with `statistics`."""
    max_relative_noise = np.interp(statistics.highlight_level, _NOISE_HIGHLIGHT_LEVELS, _MAX_RELATIVE_NOISE)
    conditions = {
        "blank": statistics.contrast < MIN_CONTRAST,
        "too_dark": statistics.highlight_level < _MIN_HIGHLIGHT_LEVEL,
        "too_noisy": statistics.noise > max_relative_noise * max(statistics.contrast, MIN_CONTRAST),
    }
    return [flag for flag, applies in conditions.items() if applies]


def find_head_flags(heads: HeadStatistics, scale: float) -> list[str]:
    """Return ["heads_too_small"] if the median head is too small, in the input or after resizing by `scale`."""
    is_too_small = heads.count >= _MIN_HEAD_COUNT and heads.median_size / max(scale, 1) < _MIN_HEAD_SIZE
    return ["heads_too_small"] if is_too_small else []


def find_scene_flags(
    scene: EdgeDescriptor, pixels: UInt8[np.ndarray, "height width 3"], density: np.ndarray
) -> list[str]:
    """Return ["scene_mismatch"] if `pixels` does not show `scene`. The people in `density` are not compared."""
    return [] if is_same_scene(scene, compute_edge_descriptor(pixels), density) else [SCENE_MISMATCH]


def compute_image_statistics(
    pixels: UInt8[np.ndarray, "height width 3"], roi_fractions: Float[np.ndarray, "rows columns"] | None = None
) -> ImageStatistics:
    """Estimate the statistics from a grid of blocks, so that the cost does not depend on the image's size.

    Grey levels are averaged over 4 x 4 pixels, so noise adds little contrast. The noise is estimated from each block's
    mean absolute diagonal Haar coefficient, and the lower quartile of the blocks excludes edges and texture.

    Args:
        pixels: An RGB image.
        roi_fractions: If given, only blocks whose centres lie in cells with a fraction over 0.5 are used.

    Returns:
        The statistics, in grey levels.
    """
    blocks = _sample_grey_blocks(pixels, roi_fractions)
    side = _BLOCK_SIZE // 4
    levels = np.einsum("nyaxb->nyx", blocks.reshape(-1, side, 4, side, 4)) / 16
    shadow_level, highlight_level = np.quantile(levels, _LEVEL_QUANTILES).tolist()
    row_differences = blocks[:, ::2] - blocks[:, 1::2]
    coefficients = (row_differences[:, :, ::2] - row_differences[:, :, 1::2]) / 2
    mean_deviation = np.quantile(np.abs(coefficients).mean(axis=(1, 2)), _NOISE_QUANTILE)
    noise = float(mean_deviation) * math.sqrt(math.pi / 2)
    return ImageStatistics(float(levels.mean()), highlight_level, highlight_level - shadow_level, noise)


def _sample_grey_blocks(pixels: np.ndarray, roi_fractions: np.ndarray | None) -> Float[np.ndarray, "blocks side side"]:
    """Return evenly spaced blocks whose centres are inside the ROI, or every block if there are none."""
    missing_sides = np.maximum(_BLOCK_SIZE - np.array(pixels.shape[:2]), 0)
    if missing_sides.any():
        pixels = np.pad(pixels, [(0, missing_sides[0]), (0, missing_sides[1]), (0, 0)], mode="reflect")
    height, width = pixels.shape[:2]
    tops, lefts = np.meshgrid(_get_block_starts(height), _get_block_starts(width), indexing="ij")
    if roi_fractions is not None:
        rows = (tops + _BLOCK_SIZE // 2) * roi_fractions.shape[0] // height
        columns = (lefts + _BLOCK_SIZE // 2) * roi_fractions.shape[1] // width
        is_inside = roi_fractions[rows, columns] > 0.5
        if is_inside.any():
            tops = tops[is_inside]
            lefts = lefts[is_inside]
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (_BLOCK_SIZE, _BLOCK_SIZE, 3))
    blocks = windows[tops.ravel(), lefts.ravel(), 0]
    return (blocks[..., 0].astype(np.float32) + blocks[..., 1] + blocks[..., 2]) / 3


def _get_block_starts(length: int) -> np.ndarray:
    return np.linspace(0, length - _BLOCK_SIZE, min(length // _BLOCK_SIZE, _MAX_BLOCKS_PER_SIDE)).astype(int)

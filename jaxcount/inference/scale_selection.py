"""Selection of the working resolution from predicted head sizes.

Candidate resolutions are numbered by level: at level k the longer side has `640 * 2**(k / 2)` pixels. They do not
depend on the input's resolution, so enlarged copies of an image are counted at the same one. The level nearest to the
input's own size is that size itself, which saves resampling.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcount.geometry import Size

type Outputs = Float[np.ndarray, "*images rows columns 2"]

_BASE_SIDE = 640
_MIN_LEVEL = -5
# An input of up to this level is tried first at its own size, and a larger one at level 0.
_MAX_INITIAL_LEVEL = 1
# In pixels at the working resolution: bounds on the head size at `_SMALL_QUANTILE`, and on the median.
_MIN_SMALL_HEAD_SIZE = 8.0
_MIN_MEDIAN_HEAD_SIZE = 11.0
_MAX_MEDIAN_HEAD_SIZE = 64.0
_SMALL_QUANTILE = 0.25
# With fewer heads than this in an image, the predicted sizes are those of the background.
_MIN_HEAD_COUNT = 0.3
# A crowd is still detected this many levels below the resolution that it needs.
_DETECTION_LEVELS = 3
_MIN_DISTANT_HEAD_COUNT = 5
# A camera's scale is provisional until its frames have shown this many heads.
_FINAL_HEAD_COUNT = 10


class HeadStatistics(NamedTuple):
    """Predicted heads per image, and two quantiles of their sizes, in pixels at the working resolution."""

    count: float
    small_size: float
    median_size: float


class ScaleSelection(NamedTuple):
    """A scale factor, and the head statistics at that factor."""

    scale: float
    heads: HeadStatistics

    @property
    def has_heads(self) -> bool:
        """Whether the images showed any head to select the scale from."""
        return self.heads.count >= _MIN_HEAD_COUNT

    @property
    def is_final(self) -> bool:
        """Whether the images showed enough heads to fix a camera's scale."""
        return self.heads.count >= _FINAL_HEAD_COUNT


def compute_head_statistics(outputs: Outputs) -> HeadStatistics:
    """Summarise the network's outputs. Each cell's size is weighted by its density."""
    density = np.maximum(outputs[..., 0], 0) + 1e-12
    if not np.isfinite(outputs).all():
        return HeadStatistics(0, math.nan, math.nan)
    log_sizes = np.quantile(outputs[..., 1], (_SMALL_QUANTILE, 0.5), weights=density, method="inverted_cdf")
    small_size, median_size = np.exp(log_sizes).tolist()
    return HeadStatistics(float(density.sum(axis=(-2, -1)).mean()), small_size, median_size)


def get_initial_scale(size: Size) -> float:
    """Return the scale factor that `select_scale` tries first."""
    return _get_level_scale(size, _get_initial_level(size))


def select_scale(size: Size, predict: Callable[[float], Outputs]) -> ScaleSelection:
    """Move from the initial level until the small heads are resolved and the rest are not too large.

    Predicted sizes are biased toward the middle of the training range, so each move is followed by a new prediction.
    An input is never upsampled, which lowered the accuracy on validation images.

    Args:
        size: The input's (height, width).
        predict: Runs the network on the input at a scale factor. It is called at most once per factor.

    Returns:
        The selected factor, which is one that `predict` was called with.
    """
    native_level = _get_native_level(size)

    @cache
    def measure_heads(level: int) -> HeadStatistics:
        return compute_head_statistics(predict(_get_level_scale(size, level)))

    level = _get_initial_level(size)
    if measure_heads(level).count < _MIN_HEAD_COUNT:
        level = _find_heads(level, native_level, measure_heads)
    direction = _compute_level_change(measure_heads(level))
    change = direction
    # The search is monotonic, so it terminates.
    while change * direction > 0:
        min_level = min(level, _MIN_LEVEL)
        next_level = min(max(level + change, min_level), native_level)
        if next_level == level:
            break
        level = next_level
        change = _compute_level_change(measure_heads(level))
    return ScaleSelection(_get_level_scale(size, level), measure_heads(level))


def _get_native_level(size: Size) -> int:
    return round(2 * math.log2(max(size) / _BASE_SIDE))


def _get_initial_level(size: Size) -> int:
    native_level = _get_native_level(size)
    return native_level if native_level <= _MAX_INITIAL_LEVEL else 0


def _get_level_scale(size: Size, level: int) -> float:
    if level == _get_native_level(size):
        return 1.0
    return _BASE_SIDE * 2 ** (level / 2) / max(size)


def _compute_level_change(heads: HeadStatistics) -> int:
    """Return the number of levels to move up, or down if it is negative. Two levels double a head's size."""
    if heads.count < _MIN_HEAD_COUNT:
        return 0
    deficit = 2 * math.log2(max(_MIN_SMALL_HEAD_SIZE / heads.small_size, _MIN_MEDIAN_HEAD_SIZE / heads.median_size))
    if deficit > 0:
        return min(math.ceil(deficit), 2)
    excess = 2 * math.log2(heads.median_size / _MAX_MEDIAN_HEAD_SIZE)
    return -min(max(math.ceil(excess), 0), math.floor(-deficit))


def _find_heads(level: int, native_level: int, measure_heads: Callable[[int], HeadStatistics]) -> int:
    """Return a level that shows a crowd too distant to be detected at `level`; else `level`."""
    for candidate in reversed(range(native_level - _DETECTION_LEVELS, level + 1, -2)):
        if measure_heads(candidate).count >= _MIN_DISTANT_HEAD_COUNT:
            return candidate
    return level

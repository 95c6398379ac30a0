"""Conversion of pixel arrays to 8 bits, with the range inferred from the dtype and the values."""

import numpy as np

# The sample sizes that are commonly stored in 16 bits.
_BIT_DEPTHS = (8, 10, 12, 14, 16)
# Resampling, sharpening and added noise take floats outside their range by up to this fraction of it.
_MAX_OVERSHOOT = 0.25
# Floats that are nearly all below 1, or all below this, are not plausible as an image from 0 to 255.
_MIN_PLAUSIBLE_PEAK = 16
_MIN_FRACTION_ABOVE_ONE = 0.01


def infer_bit_depth(peak: int) -> int:
    """Return the smallest of 8, 10, 12, 14 and 16 bits that can represent `peak`."""
    return next(bit_depth for bit_depth in _BIT_DEPTHS if peak < 1 << bit_depth)


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale pixel values to the range 0 to 255.

    Args:
        pixels: uint16 of 8 to 16 significant bits, other integers from 0 to 255, or floats from 0 to 1 or to 255.

    Returns:
        A uint8 array of the same shape.

    Raises:
        ValueError: The values fit none of these ranges. The message gives their range.
    """
    if pixels.dtype == np.uint8:
        return pixels
    minimum = pixels.min().item()
    maximum = pixels.max().item()
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return (pixels >> (infer_bit_depth(maximum) - 8)).astype(np.uint8)
    full_scale = _infer_full_scale(pixels, minimum, maximum)
    if full_scale is None:
        raise ValueError(
            f"its {pixels.dtype} values range from {minimum:g} to {maximum:g}; "
            "scale them to uint8 from 0 to 255, or to floats from 0 to 1"
        )
    return np.rint(pixels * (255 / full_scale)).clip(0, 255).astype(np.uint8)


def _infer_full_scale(pixels: np.ndarray, minimum: float, maximum: float) -> int | None:
    """Return the value that denotes white, 1 or 255, or None if neither is plausible."""
    is_float = pixels.dtype.kind == "f"
    if is_float and minimum >= -_MAX_OVERSHOOT and maximum <= 1 + _MAX_OVERSHOOT:
        return 1
    if not is_float or np.array_equal(pixels, np.rint(pixels)):
        return 255 if minimum >= 0 and maximum <= 255 else None
    is_in_range = minimum >= -255 * _MAX_OVERSHOOT and maximum <= 255 * (1 + _MAX_OVERSHOOT)
    is_plausible = maximum >= _MIN_PLAUSIBLE_PEAK and (pixels > 1).mean() >= _MIN_FRACTION_ABOVE_ONE
    return 255 if is_in_range and is_plausible else None

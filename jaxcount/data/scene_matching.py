"""Tests whether two images show the same camera view, regardless of lighting and of the crowd."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from jaxcount.data.images import ImageInput, load_image
from jaxcount.geometry import apply_gaussian_blur, resample_density

type EdgeDescriptor = Float[np.ndarray, "2 144 192"]

_DESCRIPTOR_SIZE = (144, 192)
# Gradients well below 4 grey levels per pixel are noise, and get little weight.
_SQUARED_GRADIENT_FLOOR = 16
_LOCAL_MEAN_SIGMA = 8
# In descriptor pixels: 2% of the width.
_MAX_SHIFT = 4
# On real cameras, a view correlates with itself by at least 0.11 between day and night, and with others by 0.1 at most.
_MIN_CORRELATION = 0.09
_MIN_FRACTION_OF_PEAK = 0.9
# Similar rooms can correlate weakly too, but with a broad peak. On 14 real cameras, the peak-to-sidelobe ratio of a
# weak match was at least 3.4 for the same view, and at most 3.15 for another.
_MAX_WEAK_CORRELATION = 0.15
_MIN_PEAK_TO_SIDELOBE_RATIO = 3.3
_MAIN_LOBE_RADIUS = 8

_HEAD_MASK_SIGMA = 6
_MIN_OCCLUDED_DENSITY = 0.4
# In descriptor pixels. A body occludes the scene below its head.
_BODY_OFFSETS = (0, 10, 20)
_MIN_VISIBLE_FRACTION = 0.15


def compute_edge_descriptor(image: ImageInput) -> EdgeDescriptor:
    """Compute an image's edge orientations as doubled angles, which do not depend on the sign of the contrast.

    With the grey-level gradient `(gx, gy)`, the descriptor is `(gx^2 - gy^2, 2 gx gy) / (gx^2 + gy^2 + 16)`, minus its
    local mean.

    Args:
        image: An image of any size.

    Returns:
        The two components, on a 144 x 192 grid.
    """
    grey_image = load_image(image).convert("L")
    height, width = _DESCRIPTOR_SIZE
    # A box filter enlarges by repeating pixels, which would give all small images the edges of one grid.
    is_downsampled = grey_image.height >= height and grey_image.width >= width
    resampling = Image.Resampling.BOX if is_downsampled else Image.Resampling.BICUBIC
    levels = np.asarray(grey_image.resize((width, height), resampling), np.float32)
    gradient_y, gradient_x = np.gradient(levels)
    doubled_angles = np.array([gradient_x**2 - gradient_y**2, 2 * gradient_x * gradient_y])
    edges = doubled_angles / (gradient_x**2 + gradient_y**2 + _SQUARED_GRADIENT_FLOOR)
    kernel_coverage = apply_gaussian_blur(np.ones_like(levels), _LOCAL_MEAN_SIGMA)
    return edges - apply_gaussian_blur(edges, _LOCAL_MEAN_SIGMA) / kernel_coverage


def compute_scene_descriptor(descriptors: Iterable[EdgeDescriptor]) -> EdgeDescriptor:
    """Return the median of the edge descriptors of one camera's frames, which keeps the static edges."""
    return np.median(list(descriptors), axis=0)


def is_same_scene(
    first: EdgeDescriptor,
    second: EdgeDescriptor,
    density_map: np.ndarray | None = None,
    min_correlation: float = _MIN_CORRELATION,
) -> bool:
    """Test whether the cross-correlation of two descriptors is high, and peaks within 2% of the width of zero shift.

    A weak peak must also be sharp.

    Args:
        first: An edge descriptor or a scene descriptor.
        second: Another one.
        density_map: The people in either image. The area that they occlude is excluded.
        min_correlation: The lowest normalised cross-correlation that is a match.

    Returns:
        Whether the views match. Also true if people occlude too much of the scene to tell.
    """
    # Faster than NumPy's FFT, but too slow to import for commands that compare no views.
    from scipy import fft

    if density_map is not None:
        visible_mask = _compute_visible_mask(density_map)
        if visible_mask.mean() < _MIN_VISIBLE_FRACTION:
            return True
        first = first * visible_mask
        second = second * visible_mask
    correlation = fft.irfft2((fft.rfft2(first) * fft.rfft2(second).conj()).sum(axis=0))
    window_size = 2 * _MAX_SHIFT + 1
    central_peak = np.roll(correlation, _MAX_SHIFT, axis=(0, 1))[:window_size, :window_size].max()
    norm_product = np.linalg.norm(first) * np.linalg.norm(second)
    if central_peak < max(min_correlation * norm_product, _MIN_FRACTION_OF_PEAK * correlation.max(), 1e-6):
        return False
    if central_peak >= _MAX_WEAK_CORRELATION * norm_product:
        return True
    sidelobes = np.roll(correlation, _MAIN_LOBE_RADIUS, axis=(0, 1))
    main_lobe_size = 2 * _MAIN_LOBE_RADIUS + 1
    sidelobes[:main_lobe_size, :main_lobe_size] = -np.inf
    return bool(central_peak >= _MIN_PEAK_TO_SIDELOBE_RATIO * sidelobes.max())


def _compute_visible_mask(density_map: np.ndarray) -> Bool[np.ndarray, "144 192"]:
    blurred_density = apply_gaussian_blur(resample_density(density_map, _DESCRIPTOR_SIZE), _HEAD_MASK_SIGMA)
    head_mask = blurred_density > _MIN_OCCLUDED_DENSITY
    height = _DESCRIPTOR_SIZE[0]
    body_masks = [np.pad(head_mask, ((offset, 0), (0, 0)))[:height] for offset in _BODY_OFFSETS]
    return ~np.any(body_masks, axis=0)

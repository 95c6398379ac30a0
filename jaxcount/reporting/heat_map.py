"""The mean density map of a period, drawn over one of its frames."""

from typing import NamedTuple

import numpy as np

from jaxcount.data.images import ImageInput, encode_jpeg, get_oriented_size, load_image, resize_image
from jaxcount.geometry import has_same_aspect_ratio, resample_density, scale_size
from jaxcount.inference.anonymization import blur_heads
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.overlay import COLOUR_STOPS, render_heatmap

_MAX_SIDE = 1280
_JPEG_QUALITY = 82
_PEAK_QUANTILE = 0.998
# The colour scale's maximum is at least this many people per pixel, so an empty scene's noise is not amplified.
_MIN_PEAK_DENSITY = 0.0001


class HeatMap(NamedTuple):
    """A JPEG image, the number of frames in its mean, and its colour scale from low to high."""

    jpeg: bytes
    frame_count: int
    colours: list[str]


class HeatMapBuilder:
    """Sums density maps in constant memory. It keeps the frame with the fewest people as the background."""

    def __init__(self) -> None:
        self._density_sum: np.ndarray | float = 0.0
        self._frame_count = 0
        self._first_estimate: Estimate | None = None
        self._background: tuple[ImageInput, Estimate] | None = None

    def add_frame(self, image: ImageInput, estimate: Estimate) -> None:
        """Add a counted frame. It is skipped if it is flagged, or has another aspect ratio than the first."""
        if estimate.flags:
            return
        first = self._first_estimate = self._first_estimate or estimate
        if not has_same_aspect_ratio(first.size, estimate.size):
            return
        density = estimate.density.astype(np.float64)
        if density.shape != first.density.shape:
            density = resample_density(density, (first.density.shape[0], first.density.shape[1]))
        self._density_sum = self._density_sum + density
        self._frame_count += 1
        if not self._background or estimate.count < self._background[1].count:
            self._background = (image, estimate)

    def build_heat_map(self, should_blur: bool) -> HeatMap | None:
        """Draw the mean density map. With `should_blur`, the background's heads are hidden. None without frames."""
        if not self._first_estimate or not self._background:
            return None
        image, estimate = self._background
        background = blur_heads(image, estimate) if should_blur else load_image(image)
        size = get_oriented_size(background)
        background = resize_image(background, scale_size(size, min(1, _MAX_SIDE / max(size))))
        # In grey, so that the scene's colours are not mistaken for the scale's.
        background = background.convert("L").convert("RGB")
        first = self._first_estimate
        density = np.divide(self._density_sum, self._frame_count)
        peak = max(float(np.quantile(density, _PEAK_QUANTILE)), _MIN_PEAK_DENSITY * first.stride**2)
        layer = render_heatmap(density, first.size, first.stride, background.size, peak)
        background.paste(layer, mask=layer)
        colours = [f"#{bytes(stop.tolist()).hex()}" for stop in COLOUR_STOPS]
        return HeatMap(encode_jpeg(background, _JPEG_QUALITY), self._frame_count, colours)

"""Draws a density map over its image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jaxcount.data.images import ImageInput, encode_jpeg, get_oriented_size, load_image
from jaxcount.data.zones import Zone
from jaxcount.geometry import Size, scale_size
from jaxcount.inference.anonymization import blur_heads
from jaxcount.inference.estimate import Estimate

_MAX_SIDE = 2048
_JPEG_QUALITY = 88
# RGBA stops of the colour map, from zero density to the maximum.
COLOUR_STOPS = np.array([(60, 20, 160, 0), (220, 40, 90, 150), (255, 150, 0, 190), (255, 255, 140, 215)])
# One head's peak, in people per pixel. It bounds the colour map's maximum, so an empty frame's noise is not amplified.
_MIN_PEAK_DENSITY = 0.002
_TEXT_STROKE: dict[str, Any] = {"stroke_width": 2, "stroke_fill": "black"}


def encode_overlay_jpeg(
    image: ImageInput, estimate: Estimate, zones: Sequence[Zone] = (), max_side: int = _MAX_SIDE, blur: bool = False
) -> bytes:
    """Return the result of `draw_overlay` as a JPEG file."""
    return encode_jpeg(draw_overlay(image, estimate, zones, max_side, blur), _JPEG_QUALITY)


def draw_overlay(
    image: ImageInput, estimate: Estimate, zones: Sequence[Zone] = (), max_side: int = _MAX_SIDE, blur: bool = False
) -> Image.Image:
    """Draw the density map, the count, and each zone's outline and count.

    Args:
        image: The image that was counted. It is not modified.
        estimate: Its estimate.
        zones: The zones of `estimate`.
        max_side: A larger image is reduced to this longer side, in pixels.
        blur: Whether to hide the heads with `blur_heads`.

    Returns:
        An RGB image.
    """
    overlay = load_image(image)
    if max(overlay.size) > max_side:
        # Not `Image.thumbnail`, which rounds the shorter side of a narrow image to 0.
        size_wh = scale_size(overlay.size, max_side / max(overlay.size))
        overlay = overlay.resize(size_wh, Image.Resampling.BICUBIC, reducing_gap=2)
    if blur:
        overlay = blur_heads(overlay, estimate)
    heatmap = render_heatmap(estimate.density, estimate.size, estimate.stride, overlay.size)
    overlay.paste(heatmap, mask=heatmap)
    draw = ImageDraw.Draw(overlay)
    font_size = max(11, overlay.height // 20)
    for zone in zones:
        vertices = zone.get_pixel_vertices(get_oriented_size(overlay))
        draw.polygon(vertices.ravel().tolist(), outline="cyan", width=max(1, font_size // 12))
        text = f"{estimate.zones[zone.name].count:.1f}"
        draw.text(vertices.mean(axis=0).tolist(), text, "cyan", anchor="mm", font_size=font_size, **_TEXT_STROKE)
    draw.text((font_size // 3, font_size // 4), f"{estimate.count:.1f}", font_size=font_size, **_TEXT_STROKE)
    return overlay


def render_heatmap(
    density: np.ndarray, size: Size, stride: int, size_wh: tuple[int, int], peak: float | None = None
) -> Image.Image:
    """Colour a density map.

    Args:
        density: People per cell.
        size: The working resolution, as (height, width).
        stride: A cell's side, in pixels at `size`.
        size_wh: The result's (width, height).
        peak: The density of the last colour, above 0. The default suits a single frame.

    Returns:
        An RGBA image.
    """
    if peak is None:
        peak = max(float(np.quantile(density, 0.999)), _MIN_PEAK_DENSITY * stride**2)
    levels = Image.fromarray((255 * np.clip(density / peak, 0, 1)).astype(np.uint8))
    # The last row and column of cells may be partial.
    row_count, column_count = np.divide(size, stride)
    heatmap = levels.resize(size_wh, Image.Resampling.BICUBIC, (0, 0, column_count, row_count))
    stop_levels = np.linspace(0, 255, len(COLOUR_STOPS))
    channels = [np.interp(range(256), stop_levels, channel) for channel in COLOUR_STOPS.T]
    heatmap.putpalette(np.stack(channels, axis=1).astype(np.uint8).tobytes(), "RGBA")
    return heatmap.convert("RGBA")

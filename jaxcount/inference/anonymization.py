"""Hides heads. Where the model's output cannot show that a region has no head, the region is hidden too."""

import math

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from jaxcount.data.images import ImageInput, get_oriented_size, load_image
from jaxcount.geometry import Size, swap_axes
from jaxcount.inference.estimate import Estimate

# A cell is hidden if its density, over the area of a head of its predicted size, amounts to this many people.
_MIN_HEAD_MASS = 0.005
# The radius of the disc around such a cell, in head sizes.
_RADIUS_IN_HEAD_SIZES = 1.25
# Where head sizes are unknown, the image's longer side has at most this many blocks.
_MAX_BLOCKS_PER_SIDE = 16
_MIN_BLOCK_SIDE = 8


def blur_heads(image: ImageInput, estimate: Estimate | None) -> Image.Image:
    """Hide the heads in an image.

    A hidden pixel is interpolated from the means of blocks that are at least as large as the predicted head, so
    deconvolution cannot restore it. Heads are found in the uncalibrated density map, at a far lower threshold than
    `Estimate.points`. Everything outside the ROI is hidden. The whole image is hidden if the estimate has a flag, or
    if the model predicts no head sizes.

    Args:
        image: The image that was counted, at any resolution. It is not modified.
        estimate: Its estimate. With None, the whole image is hidden.

    Returns:
        An RGB image of the same size.

    Example:
        ```
        blur_heads("frame5.jpg", counter.count("frame5.jpg")).save("blurred.jpg")
        ```
    """
    original = load_image(image)
    levels = compute_blur_levels(estimate, get_oriented_size(original))
    # A new image has none of the original's metadata, which may include a thumbnail.
    result = Image.new("RGB", original.size)
    result.paste(original)
    for level in np.flatnonzero(np.bincount(levels.ravel())).tolist():
        if level:
            result.paste(_average_blocks(original, 2**level), mask=Image.fromarray(levels == level))
    return result


def compute_blur_levels(estimate: Estimate | None, size: Size) -> UInt8[np.ndarray, "height width"]:
    """Select the pixels that `blur_heads` hides.

    Args:
        estimate: See `blur_heads`.
        size: The image's (height, width).

    Returns:
        For each pixel, the base-2 logarithm of its block's side, or 0 if it is not hidden.
    """
    default_level = _get_block_level(max(size) / _MAX_BLOCKS_PER_SIDE)
    if estimate is None or estimate.head_sizes is None:
        return np.full(size, default_level, np.uint8)
    density = estimate.density if estimate.uncalibrated_density is None else estimate.uncalibrated_density
    sizes_in_cells = estimate.head_sizes * estimate.scale / estimate.stride
    if not np.isfinite(density * sizes_in_cells).all():
        return np.full(size, default_level, np.uint8)

    cell_size = np.divide(size, estimate.size) * estimate.stride
    levels = _draw_head_levels(density, sizes_in_cells, cell_size, size)
    if estimate.flags:
        return np.maximum(levels, default_level)
    if estimate.roi is not None:
        roi = Image.fromarray(estimate.roi).resize(swap_axes(size), Image.Resampling.NEAREST)
        return np.where(np.asarray(roi), levels, np.maximum(levels, default_level))
    return levels


def _draw_head_levels(density: np.ndarray, sizes_in_cells: np.ndarray, cell_size: np.ndarray, size: Size) -> np.ndarray:
    """Draw a disc for each cell that may contain a head. Where discs overlap, the largest head sets the level."""
    is_head = density * np.maximum(sizes_in_cells, 1) ** 2 >= _MIN_HEAD_MASS
    centres_yx = (np.argwhere(is_head) + 0.5) * cell_size
    cell_side = cell_size.max()
    head_sizes = np.minimum(sizes_in_cells[is_head] * cell_side, max(size))
    canvas = Image.new("L", swap_axes(size))
    draw = ImageDraw.Draw(canvas)
    for index in np.argsort(head_sizes):
        y, x = centres_yx[index].tolist()
        radius = max(_RADIUS_IN_HEAD_SIZES * head_sizes[index], cell_side)
        draw.circle((x, y), radius, fill=_get_block_level(head_sizes[index]))
    return np.asarray(canvas)


def _get_block_level(min_block_side: float) -> int:
    return math.ceil(math.log2(max(min_block_side, _MIN_BLOCK_SIDE)))


def _average_blocks(image: Image.Image, block_side: int) -> Image.Image:
    """Return `image` interpolated from the means of blocks of at least `block_side` pixels a side."""
    block_counts = max(1, image.width // block_side), max(1, image.height // block_side)
    return image.resize(block_counts, Image.Resampling.BOX).resize(image.size, Image.Resampling.BILINEAR)

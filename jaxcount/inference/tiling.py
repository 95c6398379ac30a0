"""Overlapping tiles, whose valid cells together equal one pass over the whole image."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxcount.geometry import Size, ceil_div, round_up
from jaxcount.models.backbone import BackboneSpec

MAX_TILE_PIXELS = 1536 * 1536

type Box = tuple[slice, slice]


class Tile(NamedTuple):
    """One network input. Each box is (rows, columns), in the coordinates of the whole image or its density map.

    Attributes:
        pixels: The input's pixels.
        cells: The density cells that those pixels produce.
        valid_cells: The cells among them whose receptive field lies within the tile.
    """

    pixels: Box
    cells: Box
    valid_cells: Box

    @property
    def size(self) -> Size:
        """The input's (height, width)."""
        rows, columns = self.pixels
        return rows.stop - rows.start, columns.stop - columns.start

    def crop_valid_cells(self, outputs: np.ndarray) -> np.ndarray:
        """Return the valid cells of this tile's `outputs`."""
        top = self.cells[0].start
        left = self.cells[1].start
        rows, columns = self.valid_cells
        return outputs[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


class _Segment(NamedTuple):
    """A tile's extent along one axis."""

    pixels: slice
    cells: slice
    valid_cells: slice


def plan_tiles(size: Size, backbone: BackboneSpec, roi_fractions: np.ndarray | None = None) -> list[Tile]:
    """Split an image into tiles of at most about `MAX_TILE_PIXELS`.

    Args:
        size: The image's (height, width).
        backbone: Gives the stride, the alignment and the overlap.
        roi_fractions: If given, only the bounding box of its nonzero cells is covered.

    Returns:
        The tiles, in row-major order.
    """
    height, width = size
    row_range = range(height)
    column_range = range(width)
    if roi_fractions is not None:
        row_range = _find_pixel_range(roi_fractions.any(axis=1), height, backbone)
        column_range = _find_pixel_range(roi_fractions.any(axis=0), width, backbone)
    max_side = max(size)
    if height * width > MAX_TILE_PIXELS:
        max_side = math.isqrt(MAX_TILE_PIXELS) - 2 * backbone.receptive_radius
    rows = _split_axis(row_range, height, max_side, backbone)
    columns = _split_axis(column_range, width, max_side, backbone)
    return [
        Tile((row.pixels, column.pixels), (row.cells, column.cells), (row.valid_cells, column.valid_cells))
        for row, column in itertools.product(rows, columns)
    ]


def _find_pixel_range(is_inside: np.ndarray, length: int, backbone: BackboneSpec) -> range:
    """Return the pixels from the first to the last true cell of `is_inside`, with the start aligned."""
    cell_starts = np.flatnonzero(is_inside) * backbone.stride
    start = int(cell_starts[0]) // backbone.size_divisor * backbone.size_divisor
    return range(start, min(int(cell_starts[-1]) + backbone.stride, length))


def _split_axis(pixel_range: range, length: int, max_side: int, backbone: BackboneSpec) -> list[_Segment]:
    """Split `pixel_range` into near-equal segments, each extended by the receptive radius within `length`."""
    segment_count = ceil_div(len(pixel_range), max_side)
    step = round_up(ceil_div(len(pixel_range), segment_count), backbone.size_divisor)
    segments = []
    for valid_start in pixel_range[::step]:
        valid_pixels = slice(valid_start, min(valid_start + step, pixel_range.stop))
        start = max(valid_pixels.start - backbone.receptive_radius, 0)
        stop = min(valid_pixels.stop + backbone.receptive_radius, length)
        pixels = slice(start, stop)
        cells = _convert_to_cells(pixels, backbone.stride)
        segments.append(_Segment(pixels, cells, _convert_to_cells(valid_pixels, backbone.stride)))
    return segments


def _convert_to_cells(pixels: slice, stride: int) -> slice:
    return slice(ceil_div(pixels.start, stride), ceil_div(pixels.stop, stride))

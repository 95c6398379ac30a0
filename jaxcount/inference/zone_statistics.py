"""Per-zone counts, and crowd densities in people per square metre."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from jaxcount import geometry
from jaxcount.data.zones import Zone
from jaxcount.geometry import IntegralMask, Size
from jaxcount.inference.correction import CALIBRATION_GRID

# A perspective map does not determine the focal length, so a horizontal field of view of 70 degrees is assumed.
_FOCAL_LENGTH_IN_WIDTHS = 0.71
# The peak density is measured in a square window of this side.
_WINDOW_SIDE_METRES = 2
# The greatest distance of the ground, as a multiple of the smallest.
_MAX_DISTANCE_RATIO = 10


@dataclass(frozen=True)
class ZoneCount:
    """One zone's statistics. All but `count` are None unless the camera has a perspective map, or the zone an area.

    Attributes:
        count: People in the zone.
        density: People per square metre.
        peak: People per square metre in the most crowded square of 2 x 2 metres.
        spot: The centroid of the people in that square, (x, y) in pixels.
    """

    count: float
    density: float | None = None
    peak: float | None = None
    spot: tuple[float, float] | None = None


class _GroundPlane(NamedTuple):
    """For each cell: horizontal pixels per metre, and square metres of ground per pixel."""

    pixels_per_metre: np.ndarray
    area_per_pixel: np.ndarray


class _GroundArea(NamedTuple):
    """A zone's area in square metres, and its area in each cell's window, whose (y, x) radii are in cells."""

    total_area: float
    window_areas: np.ndarray
    window_radii: np.ndarray


class _RasterizedZone(NamedTuple):
    """`cell_fractions` has the fraction of each cell that is inside both the zone and the ROI."""

    name: str
    cell_fractions: np.ndarray
    ground_area: _GroundArea | None


class ZoneAggregator:
    """Computes zone statistics from one camera's density maps.

    Args:
        zones: The zones.
        roi: A boolean mask of `input_size`, or None for the whole frame.
        perspective: Pixels per metre at `input_size`, on any grid; or None.
        input_size: The size of the frames, in whose pixels `ZoneCount.spot` is given.
        working_size: The size at which the network runs.
        stride: A cell's side, in pixels at `working_size`.
    """

    def __init__(
        self,
        zones: Sequence[Zone],
        roi: np.ndarray | None,
        perspective: np.ndarray | None,
        input_size: Size,
        working_size: Size,
        stride: int,
    ) -> None:
        if roi is None:
            roi = np.ones(input_size, bool)
        grid = geometry.compute_grid_size(working_size, stride)
        self._roi_fractions = IntegralMask(roi).compute_cell_fractions(working_size, stride)
        # Cell geometry is in pixels at `input_size`.
        self._cell_size = stride * np.divide(input_size, working_size)
        self._row_centres, row_heights = _measure_cells(grid[0], self._cell_size[0], input_size[0])
        self._column_centres, column_widths = _measure_cells(grid[1], self._cell_size[1], input_size[1])
        self._pixels_per_cell = np.outer(row_heights, column_widths)
        self._ground_plane = None if perspective is None else _estimate_ground_plane(perspective, input_size, grid)
        self._zones = []
        for zone in zones:
            fractions = IntegralMask(zone.make_mask(input_size) & roi).compute_cell_fractions(working_size, stride)
            self._zones.append(_RasterizedZone(zone.name, fractions, self._compute_ground_area(zone, fractions)))

    def measure_zones(self, density: np.ndarray) -> dict[str, ZoneCount]:
        """Return each zone's statistics by name, for a density map to which the ROI has been applied."""
        # The count of a cell on the ROI's edge is distributed over only its pixels inside the ROI.
        unmasked_density = density.astype(float) / np.maximum(self._roi_fractions, 1e-9)
        return {zone.name: self._measure_zone(zone, unmasked_density * zone.cell_fractions) for zone in self._zones}

    def _compute_ground_area(self, zone: Zone, cell_fractions: np.ndarray) -> _GroundArea | None:
        plane = self._ground_plane
        if not cell_fractions.any() or not (zone.area or plane):
            return None
        area_per_pixel = plane.area_per_pixel if plane else np.ones(cell_fractions.shape)
        zone_pixels = self._pixels_per_cell * cell_fractions
        if zone.area:
            area_per_pixel = area_per_pixel * zone.area / (area_per_pixel * zone_pixels).sum()
        x_pixels_per_metre = plane.pixels_per_metre if plane else area_per_pixel**-0.5
        y_pixels_per_metre = 1 / (area_per_pixel * x_pixels_per_metre)
        cells_per_metre = np.array([y_pixels_per_metre, x_pixels_per_metre]) / self._cell_size[:, None, None]
        window_radii = np.rint(_WINDOW_SIDE_METRES / 2 * cells_per_metre - 0.5).astype(int)
        cell_areas = area_per_pixel * zone_pixels
        total_area = float(cell_areas.sum())
        # A window that barely overlaps the zone would otherwise give an extreme density.
        min_window_area = min(total_area, _WINDOW_SIDE_METRES**2 / 2)
        window_areas = np.maximum(_compute_window_sums(cell_areas, window_radii), min_window_area)
        return _GroundArea(total_area, window_areas, window_radii)

    def _measure_zone(self, zone: _RasterizedZone, density: np.ndarray) -> ZoneCount:
        count = max(float(density.sum()), 0)
        area = zone.ground_area
        if not area:
            return ZoneCount(count)
        window_densities = _compute_window_sums(density, area.window_radii) / area.window_areas
        peak_index = np.where(zone.cell_fractions > 0, window_densities, -np.inf).argmax()
        row, column = np.unravel_index(peak_index, density.shape)
        peak = max(float(window_densities[row, column]), 0)

        y_radius, x_radius = area.window_radii[:, row, column]
        rows = slice(max(row - y_radius, 0), row + y_radius + 1)
        columns = slice(max(column - x_radius, 0), column + x_radius + 1)
        weights = np.maximum(density[rows, columns], 0) + 1e-7
        y = np.average(self._row_centres[rows], weights=weights.sum(axis=1))
        x = np.average(self._column_centres[columns], weights=weights.sum(axis=0))
        return ZoneCount(count, count / area.total_area, peak, (float(x), float(y)))


def downsample_perspective(perspective: np.ndarray, grid: Size = CALIBRATION_GRID) -> np.ndarray:
    """Return `perspective` resampled bilinearly to `grid`. Its values remain in pixels per metre of the full frame."""
    image = Image.fromarray(np.array(perspective, np.float32))
    return np.asarray(image.resize(geometry.swap_axes(grid), Image.Resampling.BILINEAR))


def _measure_cells(cell_count: int, cell_length: float, total_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and lengths of the cells along one axis. The last cell may be partial."""
    edges = np.minimum(np.arange(cell_count + 1) * cell_length, total_length)
    lengths = np.diff(edges)
    return edges[:-1] + lengths / 2, lengths


def _estimate_ground_plane(perspective: np.ndarray, size: Size, grid: Size) -> _GroundPlane:
    """Estimate a flat ground from M, the pixels per metre.

    A pinhole camera of focal length f at height H images `f / (H * M**3)` square metres per pixel, where
    `f / H = hypot(M at the image centre, f * |gradient of M|)`.
    """
    row_count, column_count = perspective.shape
    y_gradient = np.median(np.diff(perspective, axis=0)) * row_count / size[0]
    x_gradient = np.median(np.diff(perspective, axis=1)) * column_count / size[1]
    focal_length = _FOCAL_LENGTH_IN_WIDTHS * size[1]
    centre_value = perspective[row_count // 2, column_count // 2]
    focal_length_over_height = np.hypot(centre_value, focal_length * np.hypot(y_gradient, x_gradient))
    pixels_per_metre = downsample_perspective(perspective, grid).astype(float)
    # The area diverges at the horizon, which would drive any density to 0. Such cells take the nearest ground's value.
    nearest_value = pixels_per_metre.max()
    is_in_range = pixels_per_metre > nearest_value / _MAX_DISTANCE_RATIO
    pixels_per_metre = np.where(is_in_range, pixels_per_metre, nearest_value)
    return _GroundPlane(pixels_per_metre, focal_length_over_height / pixels_per_metre**3)


def _compute_window_sums(values: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Sum `values` in a window around each cell, whose (y, x) radii are `radii[:, row, column]`."""
    indices = np.indices(values.shape)
    top, left = np.maximum(indices - radii, 0)
    bottom, right = np.minimum(indices + radii + 1, np.reshape(values.shape, (2, 1, 1)))
    return geometry.compute_box_sums(geometry.compute_summed_area_table(values), top, left, bottom, right)

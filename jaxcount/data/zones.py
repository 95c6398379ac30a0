"""Zones: named polygons in a camera's image, and their CSV and JSON encodings."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxcount import geometry, limits
from jaxcount.data.csv_tables import CsvTable, encode_csv, read_table
from jaxcount.data.filesystem import find_directory, list_images
from jaxcount.data.image_index import normalize_name
from jaxcount.data.images import read_image_size
from jaxcount.errors import InputError
from jaxcount.geometry import Size

log = logging.getLogger(__name__)

type Vertices = Sequence[tuple[float, float]]

# A vertex may be outside the image by this fraction of the image's side.
_MAX_OVERSHOOT = 0.05
# The resolution at which a polygon must contain a pixel.
_VALIDATION_SIZE = (512, 512)


@dataclass(frozen=True)
class Zone:
    """A named polygon in which people are counted separately.

    Attributes:
        name: Identifies the zone in results and alerts.
        polygon: The vertices' (x, y) as fractions of the image's width and height, so it fits any resolution.
        area: The zone's ground area in square metres, if known.
        allow_crossing: Accept edges that cross, and fill the polygon by the even-odd rule. Only for stored zones.

    Example:
        >>> left_half = Zone("left", [(0, 0), (0.5, 0), (0.5, 1), (0, 1)], area=40)
        >>> int(left_half.make_mask((10, 20)).sum())
        100
    """

    name: str
    polygon: Vertices
    area: float | None = None
    allow_crossing: bool = field(default=False, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InputError("a zone needs a name")
        vertices = np.asarray(self.polygon, float)
        prefix = f"the zone {self.name!r}"
        if vertices.shape[1:] != (2,) or not 3 <= len(vertices) <= limits.MAX_VERTICES:
            raise InputError(f"{prefix} needs from 3 to {limits.MAX_VERTICES:,} vertices, each with an x and a y")
        if not (np.abs(vertices - 0.5) <= 0.5 + _MAX_OVERSHOOT).all():
            raise InputError(f"{prefix} extends outside the image; was it drawn at another size?")
        if not self.allow_crossing and _has_crossing_edges(self):
            raise InputError(f"{prefix} has edges that cross; list its vertices in order around its outline")
        if not self.make_mask(_VALIDATION_SIZE).any():
            raise InputError(f"{prefix} encloses nothing")
        if self.area is not None and not 0 < self.area < math.inf:
            raise InputError(f"{prefix} must have an area above zero, got {self.area}")

    @classmethod
    def drawn(cls, name: str, corners: Vertices, size: Size | None, area: float | None = None) -> Self:
        """Build a zone from pixel coordinates.

        Args:
            name: The zone's name.
            corners: The vertices' (x, y) in pixels. If no coordinate is over 1, they are taken as fractions.
            size: The (height, width) of the image on which the zone was drawn.
            area: The zone's ground area in square metres, if known.

        Returns:
            The zone, with its polygon in fractions.

        Example:
            >>> Zone.drawn("door", [(0, 0), (320, 0), (320, 120)], (480, 640)).polygon
            [(0.0, 0.0), (0.5, 0.0), (0.5, 0.25)]
        """
        return cls(name, _convert_to_fractions(name, corners, size), area)

    def get_pixel_vertices(self, size: Size) -> np.ndarray:
        """Return the vertices' (x, y) in pixels of an image of `size`."""
        # Rounding puts an edge through pixel centres on the same side of them, however the fractions were stored.
        return np.multiply(self.polygon, geometry.swap_axes(size)).round(6)

    def make_mask(self, size: Size) -> np.ndarray:
        """Return a boolean array of shape `size` that is true inside the zone."""
        return geometry.rasterize_polygon(self.get_pixel_vertices(size), size)


def _convert_to_fractions(zone_name: str, vertices: Vertices, size: Size | None) -> Vertices:
    points = np.array(vertices, float).reshape(-1, 2)
    if points.max(initial=0) > 1:
        if not size:
            raise InputError(f"the zone {zone_name!r} is in pixels, but the size of its image is not known")
        points /= geometry.swap_axes(size)
    return [(x, y) for x, y in points.tolist()]


def _has_crossing_edges(zone: Zone) -> bool:
    """Return whether the outline encloses some pixel twice, or two pixels in opposite directions."""
    winding_numbers = geometry.compute_winding_numbers(zone.get_pixel_vertices(_VALIDATION_SIZE), _VALIDATION_SIZE)
    return int(winding_numbers.max(initial=0)) - int(winding_numbers.min(initial=0)) > 1


def validate_zones(zones: Sequence[Zone]) -> tuple[Zone, ...]:
    """Return `zones` as a tuple, or raise an `InputError` if there are too many or two have the same name."""
    if len(zones) > limits.MAX_ZONES:
        raise InputError(f"{len(zones):,} zones are over the limit of {limits.MAX_ZONES}")
    name_counts = Counter(zone.name for zone in zones)
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InputError(f"two zones are named {duplicates[0]!r}")
    return tuple(zones)


def read_zones(
    path: Path, size: Size | None, stored_size: Size | None = None, *, allow_crossing: bool = False
) -> tuple[Zone, ...]:
    """Read a CSV file with one row per vertex and the columns `zone`, `x`, `y` and optionally `area`.

    Args:
        path: The file.
        size: The size of the image that pixel coordinates refer to, or None if it is not known.
        stored_size: For a video with non-square pixels, its stored size; `size` is then its displayed size.
        allow_crossing: Accept a zone whose edges cross, so that an editor can show it.

    Returns:
        The zones, in the file's order.
    """
    table = read_table(path, ("zone",), ("x", "y"), ("area",))
    table.reject_rows(np.isnan(table.numbers[:, :2]).any(axis=1), "give both x and y")
    rows_by_zone = _group_rows_by_zone(table)
    if len(rows_by_zone) > limits.MAX_ZONES:
        raise InputError(f"{path}: {len(rows_by_zone):,} zones are over the limit of {limits.MAX_ZONES}")
    if size and stored_size and size != stored_size:
        size = _select_coordinate_size(table, size, stored_size)
    zones = []
    for name, rows in rows_by_zone.items():
        try:
            zones.append(_build_zone(name, rows, table, size, allow_crossing))
        except InputError as error:
            raise InputError(f"{table.format_location(rows[0])}: {error}") from None
    return tuple(zones)


def _select_coordinate_size(table: CsvTable, displayed_size: Size, stored_size: Size) -> Size:
    """Return the size that a file's pixel coordinates refer to, for a video with non-square pixels."""
    frames_directory = find_directory(table.path.parent, "frames")
    if frames_directory and (frame_paths := list_images(frames_directory)):
        return read_image_size(frame_paths[0])
    vertices = table.numbers[:, :2]
    fits_stored_size = (vertices / geometry.swap_axes(stored_size) <= 1 + _MAX_OVERSHOOT).all()
    if not fits_stored_size:
        return displayed_size
    if vertices.max(initial=0) > 1:
        log.warning(
            "%s: x and y are read as pixels of the stored frame, %s, and not of the displayed frame, %s; "
            "give fractions from 0 to 1 to be unambiguous",
            table.path,
            geometry.format_size(stored_size),
            geometry.format_size(displayed_size),
        )
    return stored_size


def _group_rows_by_zone(table: CsvTable) -> dict[str, list[int]]:
    """Return each zone's sorted row indices, under the first spelling of its name."""
    first_spellings = {}
    rows_by_zone = {}
    for spelling, rows in table.group_rows_by_name("zone").items():
        name = first_spellings.setdefault(normalize_name(spelling), spelling.replace("\N{NO-BREAK SPACE}", " "))
        rows_by_zone.setdefault(name, []).extend(rows)
    return {name: sorted(rows) for name, rows in rows_by_zone.items()}


def _build_zone(name: str, rows: list[int], table: CsvTable, size: Size | None, allow_crossing: bool) -> Zone:
    if rows[-1] - rows[0] >= len(rows):
        raise InputError(f"the rows of the zone {name!r} must be consecutive, in the order of its vertices")
    areas = {area for area in table.numbers[rows, 2].tolist() if not math.isnan(area)}
    if len(areas) > 1:
        raise InputError(f"the zone {name!r} has two different areas")
    polygon = _convert_to_fractions(name, table.numbers[rows, :2].tolist(), size)
    return Zone(name, polygon, min(areas, default=None), allow_crossing=allow_crossing)


def encode_zones_csv(zones: Sequence[Zone], size: Size) -> str:
    """Encode `zones` as zones.csv, in pixels of an image of `size`."""
    rows = [(zone.name, x, y, zone.area) for zone in zones for x, y in zone.get_pixel_vertices(size).tolist()]
    return encode_csv([("zone", "x", "y", "area"), *rows])


def encode_zone(zone: Zone) -> dict[str, Any]:
    """Return the JSON object that calibrations and prepared datasets store."""
    return {"name": zone.name, "polygon": zone.polygon, "area": zone.area}


def decode_zone(stored: Mapping[str, Any]) -> Zone:
    """Return the zone that `encode_zone` stored. One whose edges cross logs a warning, so that its file still opens."""
    zone = Zone(stored["name"], stored["polygon"], stored["area"], allow_crossing=True)
    if _has_crossing_edges(zone):
        log.warning("the stored zone %r has edges that cross, so it may be undercounted; redraw it", zone.name)
    return zone

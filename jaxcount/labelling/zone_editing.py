"""Conversion of zones between the page's JSON and zones.csv."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from jaxcount.data.image_index import normalize_name
from jaxcount.data.zones import Zone, encode_zones_csv, read_zones, validate_zones
from jaxcount.errors import InputError
from jaxcount.geometry import Size


class ZoneAnnotation(msgspec.Struct, forbid_unknown_fields=True):
    """A zone as the page has it: `vertices` are in the camera's pixels, and `area` is in square metres."""

    name: str
    vertices: list[tuple[float, float]]
    area: float | None


def load_zone_annotations(path: Path, size: Size) -> list[ZoneAnnotation]:
    """Read zones.csv, if it exists. A zone whose edges cross is included, so that it can be corrected."""
    zones = read_zones(path, size, allow_crossing=True) if path.exists() else ()
    return [
        ZoneAnnotation(zone.name, [(x, y) for x, y in zone.get_pixel_vertices(size).tolist()], zone.area)
        for zone in zones
    ]


def find_crossing_zones(annotations: Sequence[ZoneAnnotation], size: Size) -> list[ZoneAnnotation]:
    """Return those of the loaded `annotations` whose edges cross."""
    crossing_zones = []
    for annotation in annotations:
        try:
            _build_zone(annotation, size, allow_crossing=False)
        except InputError:
            crossing_zones.append(annotation)
    return crossing_zones


def encode_zone_annotations(
    annotations: Sequence[ZoneAnnotation], size: Size, crossing_zones: Sequence[ZoneAnnotation]
) -> bytes | None:
    """Validate zones, and encode them as zones.csv.

    Args:
        annotations: The zones.
        size: The size of the camera's frames.
        crossing_zones: The stored zones whose edges cross. A zone with the name or the vertices of one of them may
            still cross, so that they can be corrected or removed one edit at a time.

    Returns:
        The file's content, or None if there are no zones.
    """
    zones_by_key: dict[str, Zone] = {}
    for annotation in annotations:
        allow_crossing = any(
            annotation.name == zone.name or annotation.vertices == zone.vertices for zone in crossing_zones
        )
        zone = _build_zone(annotation, size, allow_crossing)
        # `read_zones` merges the rows of names with equal keys.
        key = normalize_name(zone.name)
        if key in zones_by_key:
            raise InputError(f"a zone is already named {zones_by_key[key].name!r}; choose another name for this one")
        zones_by_key[key] = zone
    zones = validate_zones(list(zones_by_key.values()))
    return encode_zones_csv(zones, size).encode() if zones else None


def _build_zone(annotation: ZoneAnnotation, size: Size, allow_crossing: bool) -> Zone:
    name = " ".join(annotation.name.split())
    height, width = size
    polygon = [(x / width, y / height) for x, y in annotation.vertices]
    return Zone(name, polygon, annotation.area, allow_crossing=allow_crossing)

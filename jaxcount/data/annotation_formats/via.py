"""VGG Image Annotator (VIA): JSON or CSV of versions 1 and 2, and projects of version 3."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations
from jaxcount.data.csv_tables import read_table
from jaxcount.errors import wrap_read_errors

# Shape IDs of version 3. Points, circles and ellipses start with their centre.
_RECTANGLE_SHAPE_ID = 2
_CENTRED_SHAPE_IDS = (1, 3, 4)
# VIA has no standard attribute for a region's label.
_LABEL_ATTRIBUTES = ("label", "class", "type", "category")
_HEADER_SEARCH_BYTES = 1 << 16


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the annotations of each image that a VIA export or project lists."""
    if isinstance(document, Path) and _is_via_csv(document):
        document = _convert_csv_to_document(document)
    if not isinstance(document, dict):
        return []
    if document.keys() >= {"file", "metadata", "view"}:
        return _parse_version_3_project(document)
    images = document.get("_via_img_metadata", document).values()
    if not all(isinstance(image, dict) and image.keys() >= {"filename", "regions"} for image in images):
        return []
    return [_parse_image(image) for image in images]


def _is_via_csv(path: Path) -> bool:
    """A file with "via" in its name is accepted with any header, so that its errors are reported."""
    with path.open("rb") as file:
        first_bytes = file.read(_HEADER_SEARCH_BYTES)
    return "via" in path.name.lower() or bool(re.search(rb"(?i)region.shape.attributes", first_bytes))


def _convert_csv_to_document(path: Path) -> dict[str, Any]:
    """Return the JSON export that is equivalent to a CSV export."""
    table = read_table(path, ("filename", "region_shape_attributes", "region_attributes"), ())
    regions = []
    for line_number, shape, attributes in zip(table.line_numbers, *table.text_columns[1:], strict=True):
        with wrap_read_errors(f"{path}, line {line_number}", "a region in JSON"):
            regions.append(
                {"shape_attributes": json.loads(shape or "{}"), "region_attributes": json.loads(attributes or "{}")}
            )
    return {
        name: {"filename": name, "regions": [regions[row] for row in rows if regions[row]["shape_attributes"]]}
        for name, rows in table.group_rows_by_name("image").items()
    }


def _parse_image(image: dict[str, Any]) -> ImageAnnotations:
    regions = image["regions"].values() if isinstance(image["regions"], dict) else image["regions"]
    return ImageAnnotations(image["filename"], [_parse_region(region) for region in regions])


def _get_label(attributes: Mapping[str, Any]) -> str:
    value = next((value for key, value in attributes.items() if key.lower() in _LABEL_ATTRIBUTES), "")
    return " ".join(value) if isinstance(value, dict) else str(value)


def _parse_region(region: dict[str, Any]) -> Annotation:
    label = _get_label(region.get("region_attributes", {}))
    shape = region["shape_attributes"]
    match shape["name"]:
        case "point" | "circle" | "ellipse":
            return Annotation(label, shape["cx"], shape["cy"])
        case "rect":
            return Annotation(label, shape["x"], shape["y"], shape["width"], shape["height"])
    return Annotation(label)


def _parse_version_3_project(project: dict[str, Any]) -> list[ImageAnnotations]:
    entries = {file_id: ImageAnnotations(file["fname"], []) for file_id, file in project["file"].items()}
    for region in project["metadata"].values():
        if region["xy"]:
            (file_id,) = project["view"][region["vid"]]["fid_list"]
            entries[str(file_id)].annotations.append(_parse_version_3_region(region, project))
    return list(entries.values())


def _parse_version_3_region(region: dict[str, Any], project: dict[str, Any]) -> Annotation:
    attributes = {}
    for attribute_id, value in region["av"].items():
        definition = project["attribute"][attribute_id]
        attributes[definition["aname"]] = definition.get("options", {}).get(value, value)
    label = _get_label(attributes)
    shape_id, *coordinates = region["xy"]
    if shape_id == _RECTANGLE_SHAPE_ID:
        return Annotation(label, *coordinates[:4])
    if shape_id in _CENTRED_SHAPE_IDS:
        return Annotation(label, *coordinates[:2])
    return Annotation(label)

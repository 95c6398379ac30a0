"""LabelMe: one JSON file per image."""

import base64
from typing import Any

from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations, parse_size


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the annotations of a LabelMe file's image."""
    if not isinstance(document, dict) or not document.keys() >= {"shapes", "imagePath"}:
        return []
    annotations = [annotation for shape in document["shapes"] for annotation in _parse_shape(shape)]
    size = parse_size(document.get("imageHeight"), document.get("imageWidth"))
    image_bytes = base64.b64decode(document.get("imageData") or "")
    return [ImageAnnotations(document["imagePath"], annotations, size, is_reviewed=True, image_bytes=image_bytes)]


def _parse_shape(shape: dict[str, Any]) -> list[Annotation]:
    label = shape["label"]
    points = shape["points"]
    match shape.get("shape_type"):
        case "point" | "points":
            return [Annotation.from_vertices(label, [point]) for point in points]
        case "rectangle" | "oriented_rectangle":
            return [Annotation.from_vertices(label, points)]
        case "circle":
            # The points are the centre and a point on the circumference.
            return [Annotation.from_vertices(label, points[:1])]
    return [Annotation(label)]

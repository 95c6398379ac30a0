"""COCO JSON, with boxes or keypoints."""

from typing import Any

import numpy as np

from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations, parse_size
from jaxcount.data.annotation_formats.keypoints import locate_head


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the annotations of each image that a COCO file lists."""
    if not isinstance(document, dict) or not document.keys() >= {"images", "annotations"}:
        return []
    categories = {category["id"]: category for category in document.get("categories", ())}
    entries = {
        image["id"]: ImageAnnotations(image["file_name"], [], parse_size(image.get("height"), image.get("width")))
        for image in document["images"]
    }
    for instance in document["annotations"]:
        category_id = instance.get("category_id", "")
        category = categories.get(category_id, {"name": category_id})
        entries[instance["image_id"]].annotations.append(_parse_instance(instance, category))
    return list(entries.values())


def _parse_instance(instance: dict[str, Any], category: dict[str, Any]) -> Annotation:
    label = str(category["name"])
    match instance:
        case {"iscrowd": 1 | "1"}:
            return Annotation(label)
        case {"bbox": [left, top, width, height]}:
            box = Annotation(label, left, top, width, height)
        case _:
            box = Annotation(label)
    if not instance.get("keypoints"):
        return box
    keypoints = np.array(instance["keypoints"], float).reshape(-1, 3)
    return locate_head(box, keypoints, category.get("keypoints") or ())

"""Pascal VOC: one XML file of boxes per image."""

from typing import Any
from xml.etree.ElementTree import Element

from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations, parse_size


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the annotations of a Pascal VOC file's image."""
    if not isinstance(document, Element) or document.tag != "annotation":
        return []
    annotations = [_parse_object(element) for element in document.iterfind("object")]
    size = parse_size(document.findtext("size/height"), document.findtext("size/width"))
    return [ImageAnnotations(document.findtext("filename", "").strip(), annotations, size, is_reviewed=True)]


def _parse_object(element: Element) -> Annotation:
    # The coordinates are 1-based.
    coordinates = [float(element.findtext(f"bndbox/{tag}", "")) - 1 for tag in ("xmin", "ymin", "xmax", "ymax")]
    return Annotation.from_vertices(element.findtext("name", ""), [coordinates[:2], coordinates[2:]])

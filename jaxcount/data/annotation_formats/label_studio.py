"""Label Studio JSON and JSON-MIN. Coordinates are percentages of the image's size."""

import math
from collections import Counter
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations
from jaxcount.data.filesystem import IMAGE_SUFFIXES

_GEOMETRY_KEYS = ("x", "y", "width", "height", "points", "rle")

type _JsonObject = dict[str, Any]


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the ground-truth annotation of each task, or else its newest."""
    tasks = document if isinstance(document, list) else [document]
    if not tasks or not all(map(_is_task, tasks)):
        return []
    if _is_json_min(tasks[0]):
        # JSON-MIN repeats a task for each annotation, newest first. Order them oldest first, so that the newest wins.
        tasks = tasks[::-1]
        tasks.sort(key=_get_update_time)
    entries = {entry.image_name: entry for entry in map(_parse_task, tasks)}
    return list(entries.values())


def _is_task(value: Any) -> bool:
    return isinstance(value, dict) and (_is_json_min(value) or value.keys() >= {"data", "annotations"})


def _is_json_min(task: _JsonObject) -> bool:
    return "annotation_id" in task


def _get_update_time(annotation: _JsonObject) -> str:
    return annotation.get("updated_at") or ""


def _parse_task(task: _JsonObject) -> ImageAnnotations:
    if _is_json_min(task):
        image_name = _find_image_name(task)
        # A task without annotations is listed too, with a null ID.
        is_reviewed = bool(task["annotation_id"])
        regions = _merge_json_min_regions(task)
    else:
        image_name = _find_image_name(task["data"])
        completed = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
        is_reviewed = bool(completed)
        regions = _merge_regions(max(reversed(completed), key=_get_priority, default={}))
    annotations = [_parse_region(region) for region in regions if region.keys() & {"x", "points", "rle"}]
    return ImageAnnotations(
        image_name,
        annotations,
        size=(100, 100),
        is_reviewed=is_reviewed,
        is_normalized=True,
        is_upload=True,
    )


def _get_priority(annotation: _JsonObject) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), _get_update_time(annotation)


def _merge_regions(annotation: _JsonObject) -> list[_JsonObject]:
    """A region is listed once per attribute, under one ID."""
    regions: dict[Any, _JsonObject] = {}
    for index, result in enumerate(annotation.get("result", ())):
        regions.setdefault(result.get("id") or index, {}).update(result.get("value", {}))
    return list(regions.values())


def _merge_json_min_regions(task: _JsonObject) -> list[_JsonObject]:
    """JSON-MIN lists a region under each of its attributes, without an ID, so regions are matched by geometry."""
    regions: dict[tuple[str, int], _JsonObject] = {}
    for values in task.values():
        if not isinstance(values, list):
            continue
        occurrence_counts: Counter[str] = Counter()
        for value in values:
            if isinstance(value, dict):
                geometry_key = repr([value.get(key) for key in _GEOMETRY_KEYS])
                occurrence_counts[geometry_key] += 1
                regions.setdefault((geometry_key, occurrence_counts[geometry_key]), {}).update(value)
    return list(regions.values())


def _find_image_name(data: _JsonObject) -> str:
    for value in data.values():
        if not isinstance(value, str):
            continue
        url = urlsplit(value)
        # The path of a file in local storage is the query parameter `d`.
        name = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        if name.lower().endswith(IMAGE_SUFFIXES):
            return name
    raise ValueError("a task has no image URL")


def _parse_region(region: _JsonObject) -> Annotation:
    label = " ".join(next((names for key, names in region.items() if key.endswith("labels")), ()))
    if "x" not in region:
        return Annotation(label)
    if "height" not in region:
        # A keypoint's `width` is its marker's size, and an ellipse's x and y are its centre.
        return Annotation(label, region["x"], region["y"])
    rotation = math.radians(float(region.get("rotation") or 0))
    return Annotation(label, region["x"], region["y"], region["width"], region["height"], rotation)

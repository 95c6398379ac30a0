"""CVAT XML: the formats "CVAT for images" and "CVAT for video"."""

from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from jaxcount.data.annotation_formats.annotations import Annotation, FramePosition, ImageAnnotations, parse_size
from jaxcount.geometry import Size


class _Task(NamedTuple):
    """The metadata of a task or a job."""

    size: Size | None = None
    is_video: bool = True
    start_frame: int = 0
    frame_step: int = 1
    frame_count: int = 0


def parse_document(document: Any) -> list[ImageAnnotations]:
    """Return the annotations of each listed image, and of each frame on which a track is visible."""
    if not isinstance(document, Element) or document.tag != "annotations":
        return []
    return [*map(_parse_image, document.iterfind("image")), *_parse_tracks(document)]


def _parse_image(image: Element) -> ImageAnnotations:
    annotations = [annotation for shape in image for annotation in _parse_shape(shape, shape.get("label", ""))]
    size = parse_size(image.get("height"), image.get("width"))
    return ImageAnnotations(image.attrib["name"], annotations, size, subset=image.get("subset", ""))


def _parse_tracks(document: Element) -> list[ImageAnnotations]:
    tasks = {task.findtext("id"): _parse_task(task) for task in document.iterfind("meta/project/tasks/task")}
    default_task = _parse_task(document.find("meta"))
    entries: dict[tuple[str, int], ImageAnnotations] = {}
    for track in document.iterfind("track"):
        task = tasks.get(track.get("task_id"), default_task)
        subset = track.get("subset", "")
        for shape in track:
            # A track ends with an `outside` shape on the next frame, which may never have been reviewed.
            if shape.get("outside") == "1":
                continue
            # A project numbers each subset's frames from 0.
            frame_number = int(shape.attrib["frame"])
            entry = entries.setdefault((subset, frame_number), _create_frame_entry(frame_number, task, subset))
            entry.annotations.extend(_parse_shape(shape, track.get("label", "")))
    return list(entries.values())


def _parse_task(metadata: Element | None) -> _Task:
    if metadata is None:
        return _Task()
    return _Task(
        size=parse_size(metadata.findtext(".//original_size/height"), metadata.findtext(".//original_size/width")),
        is_video=metadata.findtext(".//mode", "").strip() != "annotation",
        start_frame=int(metadata.findtext(".//start_frame") or 0),
        frame_step=int(metadata.findtext(".//frame_filter", "").strip().removeprefix("step=") or 1),
        frame_count=int(metadata.findtext(".//size") or 0),
    )


def _create_frame_entry(frame_number: int, task: _Task, subset: str) -> ImageAnnotations:
    frame_index = (frame_number - task.start_frame) // task.frame_step
    # `frame_count` bounds a video's frame numbers only if the task has every frame.
    is_partial_video = task.is_video and (task.start_frame != 0 or task.frame_step != 1)
    position = None if is_partial_video else FramePosition(frame_index, task.frame_count, task.is_video)
    return ImageAnnotations(f"frame_{frame_number:06}", [], task.size, subset=subset, position=position)


def _parse_shape(shape: Element, label: str) -> list[Annotation]:
    attributes = shape.attrib
    match shape.tag:
        case "tag":
            return []
        case "points":
            # One shape contains all the points of one drawing action.
            return [Annotation.from_vertices(label, [point.split(",")]) for point in attributes["points"].split(";")]
        case "box":
            vertices = [(attributes["xtl"], attributes["ytl"]), (attributes["xbr"], attributes["ybr"])]
            return [Annotation.from_vertices(label, vertices)]
        case "ellipse":
            return [Annotation.from_vertices(label, [(attributes["cx"], attributes["cy"])])]
    return [Annotation(label)]

"""Converting points, head boxes and body boxes to head annotations."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from jaxcount import geometry
from jaxcount.data.annotation_formats.annotations import ImageAnnotations
from jaxcount.data.annotation_formats.labels import is_head_label, is_person_label, normalize_label
from jaxcount.data.cameras import validate_points
from jaxcount.data.images import ImageFile
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.geometry import Annotations, Size

log = logging.getLogger(__name__)

# Rows of (left, top, width, height).
type Boxes = Float[np.ndarray, "boxes 4"]
type BoxKind = Literal["heads", "bodies"]

# Boxes enclose bodies if height / width exceeds this in most of them. A label such as "head" requires more.
_MIN_BODY_ASPECT_RATIO = 1.5
_MIN_BODY_ASPECT_RATIO_FOR_HEAD_LABELS = 1.8
# Some datasets label head boxes "person". Boxes within either limit are read that way.
_MAX_HEAD_HEIGHT_PIXELS = 32
_MAX_HEAD_HEIGHT_FRACTION = 1 / 16


def compute_head_points(
    entries: Mapping[ImageFile, ImageAnnotations],
    sizes: Mapping[ImageFile, Size],
    source: Path,
    box_kind: BoxKind | None,
    has_head_label: bool,
) -> dict[ImageFile, Annotations]:
    """Convert each shape to at most one head.

    Args:
        entries: The annotations of people, by image.
        sizes: The (height, width) of each image.
        source: The export, for messages.
        box_kind: What the boxes enclose. If None, it is inferred for each label.
        has_head_label: Whether the export has a label for heads, selected or not.

    Returns:
        The result of `convert_boxes_to_heads` for each image.
    """
    if not entries:
        return {}
    boxes_by_image = {image: _compute_pixel_boxes(entry, sizes[image]) for image, entry in entries.items()}
    box_counts = [len(boxes) for boxes in boxes_by_image.values()]
    boxes = np.concatenate(list(boxes_by_image.values()))
    image_heights = np.repeat([sizes[image][0] for image in entries], box_counts)
    shapes = [shape for entry in entries.values() for shape in entry.annotations]
    labels = np.array([normalize_label(shape.label) for shape in shapes], object)

    is_body = np.array([shape.is_body for shape in shapes], bool)
    is_undetermined = (boxes[:, 2:] != 0).all(axis=1) & ~is_body
    for label in sorted(set(labels[is_undetermined])):
        mask = is_undetermined & (labels == np.array(label, object))
        label_kind = box_kind or _infer_box_kind(label, boxes[mask], image_heights[mask], has_head_label, source)
        is_body[mask] = label_kind == "bodies"

    body_masks = np.split(is_body, np.cumsum(box_counts)[:-1])
    return {
        image: convert_boxes_to_heads(image_boxes, body_mask, sizes[image], source)
        for (image, image_boxes), body_mask in zip(boxes_by_image.items(), body_masks, strict=True)
    }


def convert_boxes_to_heads(boxes: Boxes, is_body: Bool[np.ndarray, " boxes"], size: Size, source: Path) -> Annotations:
    """Return the heads of one image.

    Args:
        boxes: The boxes in pixels. A point is a box without area.
        is_body: Which boxes enclose a whole body.
        size: The image's (height, width).
        source: The label file, for messages.

    Returns:
        Rows of (x, y, head size). A head box gives its centre and size. A body box gives a point near its top and no
        size, and is excluded if that point is over a pixel outside the image.
    """
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    points = validate_points(np.where(is_body[:, None], geometry.estimate_head_points(boxes), centres), source)
    heads = geometry.append_head_sizes(points, np.where(is_body[:, None], 0, boxes[:, 2:]))
    is_inside = ((points >= -1) & (points <= geometry.swap_axes(size))).all(axis=1)
    return heads[is_inside | ~is_body]


def _infer_box_kind(label: str, boxes: Boxes, image_heights: np.ndarray, has_head_label: bool, source: Path) -> BoxKind:
    widths, heights = np.abs(boxes[:, 2:]).T
    min_aspect_ratio = _MIN_BODY_ASPECT_RATIO_FOR_HEAD_LABELS if is_head_label(label) else _MIN_BODY_ASPECT_RATIO
    if np.mean(heights > min_aspect_ratio * widths) > 0.5 or (is_person_label(label) and has_head_label):
        log.warning("%s: boxes labelled %r are read as bodies, with a head near the top of each", source, label)
        return "bodies"
    if not is_person_label(label):
        return "heads"
    max_head_heights = np.maximum(_MAX_HEAD_HEIGHT_PIXELS, _MAX_HEAD_HEIGHT_FRACTION * image_heights)
    if np.mean(heights > max_head_heights) >= 0.5:
        raise InputError(
            f"{source}: boxes labelled {label!r} are too wide for standing people, and may enclose heads or bodies; "
            "pass --boxes heads or --boxes bodies"
        )
    log.warning("%s: boxes labelled %r are small and read as heads; --boxes bodies overrides this", source, label)
    return "heads"


def _compute_pixel_boxes(entry: ImageAnnotations, image_size: Size) -> Boxes:
    """Scale the shapes to `image_size`. A rotated box becomes an axis-aligned box with the same centre and sides."""
    if entry.size and not entry.is_normalized and not geometry.has_same_aspect_ratio(entry.size, image_size):
        raise InputError(
            f"{entry.label_file}: {entry.image_name} was annotated at {geometry.format_size(entry.size)}, "
            f"but the image is {geometry.format_size(image_size)}"
        )
    with wrap_read_errors(entry.label_file, "annotations"):
        rows = [(shape.left, shape.top, shape.width, shape.height, shape.rotation) for shape in entry.annotations]
        values = np.array(rows, float).reshape(-1, 5)
    is_invalid = ~np.isfinite(values).all(axis=1)
    if is_invalid.any():
        cause = (
            entry.annotations[is_invalid.argmax()].error or "a shape that is not a point, box or circle of one person"
        )
        raise InputError(f"{entry.label_file}: {entry.image_name} has {cause}")
    scale_y, scale_x = np.divide(image_size, entry.size or image_size)
    boxes = values[:, :4] * (scale_x, scale_y, scale_x, scale_y)
    half_diagonals = (boxes[:, 2] + 1j * boxes[:, 3]) / 2
    centre_offsets = half_diagonals * (np.exp(1j * values[:, 4]) - 1)
    boxes[:, :2] += np.column_stack([centre_offsets.real, centre_offsets.imag])
    return boxes

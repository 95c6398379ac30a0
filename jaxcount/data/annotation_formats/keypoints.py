"""Locating the head of an instance that has keypoints, for COCO and YOLO."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcount.data.annotation_formats.annotations import Annotation
from jaxcount.data.annotation_formats.labels import is_head_label, is_person_label, split_words

_FACE_PARTS = {"nose", "eye", "ear"}
_BODY_PARTS = {"neck", "shoulder", "elbow", "wrist", "hand", "hip", "pelvis", "knee", "ankle", "foot", "feet"}
# COCO's person skeleton starts with the nose, the eyes and the ears.
_COCO_KEYPOINT_COUNT = 17
_COCO_HEAD_KEYPOINT_COUNT = 5


def locate_head(box: Annotation, keypoints: Float[np.ndarray, "keypoints 3"], names: Sequence[str]) -> Annotation:
    """Convert one instance to one annotation.

    Args:
        box: The instance's bounding box.
        keypoints: Rows of (x, y, visibility). A keypoint with visibility 0 is not annotated.
        names: The name of each keypoint, if the export defines them.

    Returns:
        For a skeleton, the mean of its head keypoints; otherwise its only keypoint. Without such keypoints, `box`.
        Several keypoints that are not a skeleton give an annotation with an `error`.
    """
    is_annotated = keypoints[:, 2] != 0
    is_head_keypoint = _find_head_keypoints(box.label, len(keypoints), names)
    if is_head_keypoint is None:
        points = keypoints[is_annotated, :2]
        if len(points) > 1:
            return Annotation(
                box.label,
                error=f"an instance with {len(points)} keypoints, which may be one person or several; "
                "give each head its own instance, or name the keypoints of a skeleton (nose, left_shoulder, ...)",
            )
        return Annotation(box.label, *points[0]) if len(points) else box
    points = keypoints[is_annotated & is_head_keypoint, :2]
    if len(points):
        return Annotation(box.label, *points.mean(axis=0))
    return box._replace(is_body=not is_head_label(box.label))


def _find_head_keypoints(label: str, keypoint_count: int, names: Sequence[str]) -> np.ndarray | None:
    """Return a mask of the keypoints that lie on the head, or None if the keypoints are not a skeleton."""
    words_by_keypoint = [split_words(name) for name in names]
    if len(names) == keypoint_count and any(words & (_FACE_PARTS | _BODY_PARTS) for words in words_by_keypoint):
        return np.array([bool(words & {"head", *_FACE_PARTS}) for words in words_by_keypoint])
    if not names and keypoint_count == _COCO_KEYPOINT_COUNT and is_person_label(label):
        return np.arange(keypoint_count) < _COCO_HEAD_KEYPOINT_COUNT
    return None

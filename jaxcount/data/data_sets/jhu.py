"""JHU-Crowd++: train/, val/ and test/, each with images/ and gt/<name>.txt."""

from pathlib import Path

import numpy as np

from jaxcount import limits
from jaxcount.data.cameras import Camera, Split, validate_points
from jaxcount.data.data_sets.label_files import assemble_from_label_files, create_photo_camera, index_label_files
from jaxcount.data.filesystem import find_directory, list_images
from jaxcount.errors import wrap_read_errors
from jaxcount.geometry import Annotations, append_head_sizes


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read one split directory as unrelated photos, with head sizes."""
    image_directory = find_directory(directory, "images")
    label_directory = find_directory(directory, "gt")
    if not image_directory or not label_directory:
        return []
    camera = create_photo_camera(directory)
    label_files = index_label_files(label_directory, ".txt")
    return [assemble_from_label_files(camera, list_images(image_directory), label_files, _read_annotations)]


def _read_annotations(path: Path) -> Annotations:
    with wrap_read_errors(path, "rows of x y w h occlusion blur"):
        lines = limits.read_text(path, limits.MAX_TABLE_BYTES).splitlines()
        rows = [line.split() for line in lines if line.strip()]
        boxes = np.array([(x, y, width, height) for x, y, width, height, _, _ in rows], float).reshape(-1, 4)
        return append_head_sizes(validate_points(boxes[:, :2], path), boxes[:, 2:])

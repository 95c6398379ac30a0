"""Mall: frames/, mall_gt.mat and perspective_roi.mat.

The perspective map `pMapN` is a relative area weight without a metric unit, so it is not read.
"""

from pathlib import Path

import numpy as np

from jaxcount.data.camera_directory import validate_roi
from jaxcount.data.cameras import Camera, Split, assemble_camera, make_loader
from jaxcount.data.data_sets.matfiles import convert_matlab_points, get_nested_field, read_matrix, read_variable
from jaxcount.data.filesystem import find_directory, find_entry, list_images
from jaxcount.errors import wrap_read_errors
from jaxcount.geometry import Points, Size


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read the dataset as one fixed camera with an ROI."""
    label_file = find_entry(directory, "mall_gt.mat")
    image_directory = find_directory(directory, "frames")
    # A points.csv makes this a camera directory, whose labels take precedence.
    if not label_file or not image_directory or find_entry(directory, "points.csv"):
        return []
    points_by_stem = _read_points_by_stem(label_file)
    images = list_images(image_directory)
    annotations = {path: points_by_stem.pop(path.stem) for path in images if path.stem in points_by_stem}
    roi_loader = make_loader(_load_roi, find_entry(directory, "perspective_roi.mat"))
    camera = Camera(directory.resolve().name, directory, frames=(), roi=roi_loader)
    return [assemble_camera(camera, images, annotations, missing_frames=list(points_by_stem))]


def _read_points_by_stem(path: Path) -> dict[str, Points]:
    with wrap_read_errors(path, "a MAT file with frame.loc"):
        return {
            f"seq_{frame_number:06}": convert_matlab_points(get_nested_field(cell, ["loc"]), path)
            for frame_number, cell in enumerate(read_variable(path, "frame").flat, start=1)
        }


def _load_roi(path: Path, size: Size) -> np.ndarray:
    return validate_roi(read_matrix(path, "roi", "mask") > 0, size, path)

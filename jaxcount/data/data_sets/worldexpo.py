"""WorldExpo'10: {train,test}_frame/, with _label/ and _perspective/ directories beside each."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxcount.data.camera_directory import validate_roi
from jaxcount.data.cameras import Camera, Split, make_loader
from jaxcount.data.data_sets.label_files import assemble_from_label_files, index_label_files
from jaxcount.data.data_sets.matfiles import read_matrix, read_points
from jaxcount.data.filesystem import find_entry, list_images, list_subdirectories
from jaxcount.data.perspective import validate_perspective_map
from jaxcount.errors import InputError
from jaxcount.geometry import Points, Size, rasterize_polygon

# In a flat frame directory, each file name starts with its camera's name.
_CAMERA_NAME_LENGTH = 6


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read the fixed cameras of one split, given its frame directory."""
    if directory.name.lower() not in ("train_frame", "test_frame"):
        return []
    split_name = directory.name.lower().removesuffix("_frame")
    label_root = find_entry(directory.parent, f"{split_name}_label")
    if not label_root:
        raise InputError(f"{directory}: {split_name}_label/ is missing beside it")
    perspective_directory = find_entry(directory.parent, f"{split_name}_perspective")

    images_by_camera = defaultdict(list, {child.name: list_images(child) for child in list_subdirectories(directory)})
    for path in list_images(directory):
        images_by_camera[path.name[:_CAMERA_NAME_LENGTH]].append(path)

    cameras = []
    for name, images in images_by_camera.items():
        perspective_file = find_entry(perspective_directory, f"{name}.mat") if perspective_directory else None
        cameras.append(_read_camera(label_root / name, images, perspective_file))
    return cameras


def _read_camera(label_directory: Path, images: list[Path], perspective_file: Path | None) -> Camera:
    label_files = index_label_files(label_directory, ".mat") if label_directory.is_dir() else {}
    roi_file = label_files.pop("roi", None)
    camera = Camera(
        label_directory.name,
        label_directory,
        frames=(),
        roi=make_loader(_load_roi, roi_file),
        perspective=make_loader(_load_perspective_map, perspective_file),
    )
    return assemble_from_label_files(camera, images, label_files, _read_annotations)


def _read_annotations(path: Path) -> Points:
    return read_points(path, "point_position")


def _load_roi(path: Path, size: Size) -> np.ndarray:
    x = read_matrix(path, "maskVerticesXCoordinates").ravel()
    y = read_matrix(path, "maskVerticesYCoordinates").ravel()
    if len(x) != len(y) or len(x) < 3 or not np.isfinite(x + y).all():
        raise InputError(f"{path}: the ROI requires at least three vertices, each with a finite x and y")
    vertices = np.column_stack([x, y]) - 1
    # The vertices are pixel indices, and the ROI includes its boundary: offset them to each corner of their pixels.
    masks = [rasterize_polygon(vertices + offset, size) for offset in itertools.product((0, 1), repeat=2)]
    return validate_roi(np.asarray(np.any(masks, axis=0)), size, path)


def _load_perspective_map(path: Path, size: Size) -> np.ndarray:
    return validate_perspective_map(read_matrix(path, "pMap"), size, path)

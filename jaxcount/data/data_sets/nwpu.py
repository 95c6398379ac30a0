"""NWPU-Crowd: images/ or images_part*/, labels in jsons/ or mats/, and a list of image stems per split."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcount import limits
from jaxcount.data.cameras import Camera, Split, validate_points
from jaxcount.data.data_sets.label_files import assemble_from_label_files, create_photo_camera, index_label_files
from jaxcount.data.data_sets.matfiles import read_matrix, read_points
from jaxcount.data.filesystem import find_directory, find_entry, list_images, list_subdirectories
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.geometry import Annotations, Points, append_head_sizes

# The test labels are not published, so the validation set is the test split.
_LIST_STEMS: dict[Split, str] = {"train": "train", "test": "val"}


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read each selected split as unrelated photos. Without split lists, all images form one camera."""
    label_directory = find_directory(directory, "jsons", "mats")
    if not label_directory:
        return []
    image_directories = [child for child in list_subdirectories(directory) if child.name.lower().startswith("images")]
    if not image_directories:
        return []
    images = [path for child in image_directories for path in list_images(child)]
    label_files = index_label_files(label_directory, ".json" if label_directory.name.lower() == "jsons" else ".mat")
    camera = create_photo_camera(directory)
    stems_by_split = _read_split_lists(directory)
    if not stems_by_split:
        return [assemble_from_label_files(camera, images, label_files, _read_annotations)]

    cameras = []
    for listed_split, stems in stems_by_split.items():
        split_images = [path for path in images if path.stem in stems]
        if split not in (None, listed_split) or not split_images:
            continue
        split_camera = replace(camera, name=f"{camera.name}_{_LIST_STEMS[listed_split]}", split=listed_split)
        split_label_files = {stem: label_files[stem] for stem in stems & label_files.keys()}
        cameras.append(assemble_from_label_files(split_camera, split_images, split_label_files, _read_annotations))
    return cameras


def _read_split_lists(directory: Path) -> dict[Split, set[str]]:
    stems_by_split: dict[Split, set[str]] = {}
    for split, list_stem in _LIST_STEMS.items():
        if path := find_entry(directory, f"{list_stem}.txt"):
            with wrap_read_errors(path, "a list of image names"):
                lines = limits.read_text(path, limits.MAX_TABLE_BYTES).splitlines()
            stems_by_split[split] = {line.split()[0] for line in lines if line.strip()}
    return stems_by_split


def _read_annotations(path: Path) -> Annotations:
    return _read_json_annotations(path) if path.suffix.lower() == ".json" else _read_mat_annotations(path)


def _read_json_annotations(path: Path) -> Annotations:
    with wrap_read_errors(path, "JSON with points"):
        document = json.loads(limits.read_text(path, limits.MAX_LABEL_FILE_BYTES))
        points = validate_points(document["points"], path)
        return _append_box_sizes(points, np.array(document.get("boxes", []), float))


def _read_mat_annotations(path: Path) -> Annotations:
    points = read_points(path, "annPoints")
    try:
        return _append_box_sizes(points, read_matrix(path, "annBoxes") - 1)
    except InputError:
        # The dataset's first release has no boxes.
        return points


def _append_box_sizes(points: Points, boxes: np.ndarray) -> Annotations:
    """`boxes` has rows of (left, top, right, bottom). A point outside the box of the same index gets no size."""
    if boxes.shape != (len(points), 4):
        return points
    is_inside = ((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(axis=1, keepdims=True)
    return append_head_sizes(points, (boxes[:, 2:] - boxes[:, :2]) * is_inside)

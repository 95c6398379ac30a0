"""MOTChallenge and CVAT's MOT export: one directory per sequence, with img1/ and boxes in gt/gt.txt."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcount import limits
from jaxcount.data.annotation_formats.head_points import BoxKind, convert_boxes_to_heads
from jaxcount.data.annotation_formats.labels import (
    is_head_label,
    is_person_label,
    normalize_label,
    read_class_names,
    select_labels,
)
from jaxcount.data.cameras import Camera, Split, assemble_camera
from jaxcount.data.filesystem import find_directory, find_entry, list_images, list_subdirectories
from jaxcount.data.images import read_image_size
from jaxcount.errors import InputError, wrap_read_errors

log = logging.getLogger(__name__)

_FRAME_COLUMN = 0
_BOX_COLUMNS = slice(2, 6)
_CLASS_COLUMN = 7
_VISIBILITY_COLUMN = 8
_COLUMN_COUNT = 9
# The value of a class or a visibility that is not annotated.
_UNKNOWN = -1
# MOTChallenge's classes pedestrian, person on vehicle, and static person.
_PERSON_CLASS_IDS = (1, 2, 7)
_MOVING_CAMERA_PATTERN = re.compile(r"ETH-.*|ADL-Rundle-[18]|KITTI-1[39]|MOT1[67]-(0[5-7]|1[0-4])", re.IGNORECASE)
# MOT17 contains each sequence three times, once per detector.
_DETECTOR_SUFFIX_PATTERN = re.compile(r"-(DPM|FRCNN|SDP)$")


def read_cameras(
    directory: Path, split: Split | None, labels: Sequence[str] = (), box_kind: BoxKind | None = None
) -> list[Camera]:
    """Read one sequence, or a directory of MOT17 sequences.

    Args:
        directory: The directory to read.
        split: Unused.
        labels: The classes in gt/labels.txt that denote people. By default they are selected by name.
        box_kind: What the boxes enclose. By default, bodies, except in a class with a name such as "head".

    Returns:
        One camera per sequence. People with visibility 0, or with their head outside the frame, are excluded.
    """
    if find_directory(directory, "img1"):
        return [_read_sequence(directory, labels, box_kind)]
    sequences = {
        _DETECTOR_SUFFIX_PATTERN.sub("", child.name): child
        for child in list_subdirectories(directory)
        if _DETECTOR_SUFFIX_PATTERN.search(child.name)
    }
    return [_read_sequence(child, labels, box_kind) for child in sequences.values() if find_directory(child, "img1")]


def _read_sequence(directory: Path, labels: Sequence[str], box_kind: BoxKind | None) -> Camera:
    name = _DETECTOR_SUFFIX_PATTERN.sub("", directory.resolve().name)
    camera = Camera(name, directory, frames=(), fixed=not _MOVING_CAMERA_PATTERN.fullmatch(name))
    sizes = {path: read_image_size(path) for path in list_images(find_directory(directory, "img1") or directory)}
    label_directory = find_directory(directory, "gt")
    label_file = find_entry(label_directory, "gt.txt") if label_directory else None
    if not label_file or not sizes:
        return assemble_camera(camera, sizes, {})

    rows, is_body = _read_people(label_file, labels)
    if box_kind:
        is_body[:] = box_kind == "bodies"
    row_frames = np.ascontiguousarray(rows[:, _FRAME_COLUMN])
    frame_numbers = _number_frames(list(sizes), row_frames, label_file)
    # The coordinates are 1-based.
    boxes = rows[:, _BOX_COLUMNS] - (1, 1, 0, 0)
    # Every frame is labelled, so a frame without boxes has count 0.
    annotations = {}
    hidden_count = 0
    for path, number in frame_numbers.items():
        row_indices = np.flatnonzero(row_frames == number)
        visible_indices = row_indices[rows[row_indices, _VISIBILITY_COLUMN] != 0]
        heads = convert_boxes_to_heads(boxes[visible_indices], is_body[visible_indices], sizes[path], label_file)
        annotations[path] = heads
        hidden_count += len(row_indices) - len(heads)
    if hidden_count:
        log.info("%s: %d boxes with visibility 0 or a head outside the frame are excluded", label_file, hidden_count)
    missing_numbers = np.setdiff1d(row_frames, list(frame_numbers.values()))
    return assemble_camera(camera, sizes, annotations, missing_frames=[f"{number:06.0f}" for number in missing_numbers])


def _read_people(path: Path, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of people, and whether each is a body box."""
    class_file = find_entry(path.parent, "labels.txt")
    rows = _read_rows(path, has_class_names=class_file is not None)
    class_ids = rows[:, _CLASS_COLUMN]
    if not class_file:
        rows = rows[np.isin(class_ids, (_UNKNOWN, *_PERSON_CLASS_IDS))]
        return rows, np.ones(len(rows), bool)

    names = dict(enumerate(map(normalize_label, read_class_names(class_file)), start=1))
    if undefined_ids := sorted(set(class_ids.tolist()) - names.keys()):
        raise InputError(f"{path}: has the class {undefined_ids[0]:g}, which {class_file.name} does not define")
    used_names = {names[int(class_id)] for class_id in np.unique(class_ids)}
    requested_names = (
        set(map(normalize_label, labels))
        or set(filter(is_head_label, used_names))
        or set(filter(is_person_label, names.values()))
    )
    # A class may have no boxes in this sequence.
    selected_names = select_labels(used_names | (requested_names & set(names.values())), requested_names, path)
    rows = rows[np.isin(class_ids, [class_id for class_id, name in names.items() if name in selected_names])]
    head_class_ids = [class_id for class_id, name in names.items() if is_head_label(name)]
    return rows, ~np.isin(rows[:, _CLASS_COLUMN], head_class_ids)


def _read_rows(path: Path, has_class_names: bool) -> np.ndarray:
    """Return rows of (frame, track ID, left, top, width, height, flag, class, visibility)."""
    with wrap_read_errors(path, "MOTChallenge ground truth"):
        text = limits.read_text(path, limits.MAX_TABLE_BYTES)
        lines = list(filter(None, (line.rstrip(",; \t") for line in text.splitlines())))
        if not lines:
            log.warning("%s: is empty, so every frame has count 0", path)
            return np.empty((0, _COLUMN_COUNT))
        # None selects whitespace.
        delimiter = next((character for character in ";," if character in lines[0]), None)
        values = np.loadtxt(lines, delimiter=delimiter, quotechar='"', ndmin=2)
        if not np.isfinite(values).all():
            raise ValueError("a value is NaN or infinite")
        if values.shape[1] < _BOX_COLUMNS.stop:
            raise ValueError("a row requires a frame number, a track ID and a box")
    # MOT15 has ten columns, with world coordinates in place of the class and the visibility.
    has_world_coordinates = values.shape[1] > _COLUMN_COUNT and not has_class_names
    values = values[:, : _CLASS_COLUMN if has_world_coordinates else _COLUMN_COUNT]
    return np.pad(values, ((0, 0), (0, _COLUMN_COUNT - values.shape[1])), constant_values=_UNKNOWN)


def _number_frames(images: list[Path], row_frames: np.ndarray, label_file: Path) -> dict[Path, int]:
    """An image's frame number is its stem. CVAT keeps other names, and numbers those images in order from 1."""
    if frame_numbers := {path: int(path.stem) for path in images if path.stem.isdecimal()}:
        return frame_numbers
    if images != sorted(images) or not np.isin(row_frames, range(1, len(images) + 1)).all():
        raise InputError(
            f"{label_file}: its frame numbers cannot be matched to the order of the {len(images)} images; "
            "name each image by its frame number, as in 000001.jpg"
        )
    return {path: number for number, path in enumerate(images, start=1)}

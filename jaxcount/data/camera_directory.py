"""The native layout: frames/ or photos/, points.csv or counts.csv, and an optional ROI, perspective and zones."""

import io
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from jaxcount import geometry
from jaxcount.data.cameras import Camera, Split, assemble_camera, make_loader
from jaxcount.data.csv_tables import CsvTable, encode_csv, read_table
from jaxcount.data.filesystem import find_directory, find_entry, is_hidden, list_images
from jaxcount.data.image_index import ImageIndex
from jaxcount.data.images import load_mask, resize_mask
from jaxcount.data.perspective import fit_perspective_to_heights, load_perspective_map
from jaxcount.data.zones import encode_zones_csv, read_zones
from jaxcount.errors import InputError
from jaxcount.geometry import Annotations, Size

log = logging.getLogger(__name__)

_IMAGE_DIRECTORY_NAMES = ("frames", "photos")


def describe_camera(directory: Path) -> tuple[Camera, list[Path]] | None:
    """List a camera directory's contents, without opening any image or label file.

    Args:
        directory: The directory to inspect.

    Returns:
        The camera without frames, and its image files in time order. None if `directory` is not a camera directory.
    """
    image_directory = find_directory(directory, *_IMAGE_DIRECTORY_NAMES)
    if not image_directory:
        return None
    is_fixed = image_directory.name.lower() == "frames"
    if is_fixed and find_entry(directory, "photos"):
        raise InputError(f"{directory}: contains both frames/ and photos/; put them in separate camera directories")
    image_paths = list_images(image_directory)
    if not image_paths:
        raise InputError(f"{image_directory}: no frames found")
    load_perspective = make_loader(load_perspective_map, find_entry(directory, "perspective.npy"))
    fit_perspective = make_loader(fit_perspective_to_heights, find_entry(directory, "heights.csv"))
    camera = Camera(
        name=directory.resolve().name,
        directory=directory,
        frames=(),
        fixed=is_fixed,
        roi=make_loader(load_roi, find_entry(directory, "roi.png")),
        perspective=load_perspective or fit_perspective,
        zones=make_loader(read_zones, find_entry(directory, "zones.csv")),
    )
    return camera, image_paths


def read_cameras(directory: Path, split: Split | None = None) -> list[Camera]:
    """Read a camera directory with its labels.

    Args:
        directory: The directory to read.
        split: Unused, as a camera directory has no splits. Every reader has this signature.

    Returns:
        One camera, or none if `directory` is not a camera directory.
    """
    description = describe_camera(directory)
    if not description:
        return []
    camera, image_paths = description
    points_path = find_entry(directory, "points.csv")
    counts_path = find_entry(directory, "counts.csv")
    annotations, missing_in_points = _read_points(points_path, image_paths) if points_path else ({}, [])
    totals, missing_in_counts = _read_totals(counts_path, image_paths) if counts_path else ({}, [])
    camera = assemble_camera(camera, image_paths, annotations, totals, missing_in_points + missing_in_counts)
    for path, frame in zip(image_paths, camera.frames, strict=True):
        # The total may include or exclude the heads outside the ROI.
        if path in annotations and path in totals and totals[path] not in (frame.total, len(annotations[path])):
            raise InputError(
                f"{counts_path}: gives {totals[path]:g} people in {path.name}, but points.csv has {frame.total:g}"
            )
    return [camera]


def warn_of_nested_cameras(directory: Path, read_directories: Iterable[Path] = ()) -> None:
    """Log a warning for each camera directory inside a camera or a dataset, where the search for cameras stops.

    Args:
        directory: A directory that was read as a camera or a dataset.
        read_directories: The directories below it that were read as part of it.
    """
    excluded_directories = {directory, *read_directories}
    for parent, child_names, _ in directory.walk():
        image_directories = [parent / name for name in child_names if name.lower() in _IMAGE_DIRECTORY_NAMES]
        if parent not in excluded_directories and any(map(list_images, image_directories)):
            log.warning("%s: this camera is skipped, as it is inside %s; move it or pass its path", parent, directory)
        child_names[:] = [
            name for name in child_names if not is_hidden(name) and parent / name not in image_directories
        ]


def encode_camera_files(camera: Camera) -> Iterator[tuple[str, bytes]]:
    """Encode a camera as a camera directory that reads back as the same camera.

    Args:
        camera: A camera from any reader.

    Yields:
        Each file's relative path and content.
    """
    annotations = {}
    totals = []
    for frame in camera.labelled_frames:
        if frame.annotated_points is None:
            totals.append((frame.path.name, frame.total))
        else:
            annotations[frame.path.name] = frame.annotated_points
    yield "points.csv", encode_points_csv(annotations).encode()
    if totals:
        yield "counts.csv", encode_csv([("frame", "count"), *totals]).encode()
    if camera.roi:
        yield "roi.png", encode_roi_png(camera.roi(camera.size))
    if camera.perspective:
        buffer = io.BytesIO()
        np.save(buffer, camera.perspective(camera.size))
        yield "perspective.npy", buffer.getvalue()
    if camera.zones:
        yield "zones.csv", encode_zones_csv(camera.zones(camera.size), camera.size).encode()
    image_directory = "frames" if camera.fixed else "photos"
    for frame in camera.frames:
        yield f"{image_directory}/{frame.path.name}", frame.path.read_bytes()


def encode_points_csv(annotations: Mapping[str, Annotations]) -> str:
    """Encode each frame name's heads as points.csv. It has a `size` column only if some head has a size."""
    rows: list[tuple[object, ...]] = []
    for name, heads in annotations.items():
        if not len(heads):
            rows.append((name, None, None, None))
            continue
        sizes = [None if math.isnan(size) else size for size in geometry.get_head_sizes(heads).tolist()]
        rows += [(name, x, y, size) for (x, y), size in zip(heads[:, :2].tolist(), sizes, strict=True)]
    column_count = 4 if any(row[3] is not None for row in rows) else 3
    return encode_csv(row[:column_count] for row in [("frame", "x", "y", "size"), *rows])


def encode_roi_png(roi: np.ndarray) -> bytes:
    """Encode a boolean mask as an 8-bit greyscale PNG."""
    buffer = io.BytesIO()
    Image.fromarray(roi).convert("L").save(buffer, "PNG")
    return buffer.getvalue()


def load_roi(path: Path, size: Size) -> np.ndarray:
    """Load an ROI image as a boolean mask of `size`."""
    return validate_roi(load_mask(path), size, path)


def validate_roi(roi: np.ndarray, size: Size, source: Path) -> np.ndarray:
    """Check that an ROI is not empty and has the frames' aspect ratio.

    Args:
        roi: A boolean mask.
        size: The size of the camera's frames.
        source: The file that errors name.

    Returns:
        The mask, resized to `size`.
    """
    if roi.ndim != 2 or not roi.any():
        raise InputError(f"{source}: has no white pixel or area inside the image, so every count would be 0")
    if not geometry.has_same_aspect_ratio(roi.shape, size):
        raise InputError(
            f"{source}: is {geometry.format_size(roi.shape)}, but the frames are {geometry.format_size(size)}"
        )
    return resize_mask(roi, size)


def _read_points(path: Path, image_paths: list[Path]) -> tuple[dict[Path, Annotations], list[str]]:
    """Return each image's heads, and the names of the frames that have no image."""
    table = read_table(path, ("frame",), ("x", "y"), ("size",))
    empty_coordinate_counts = np.isnan(table.numbers[:, :2]).sum(axis=1)
    head_sizes = table.numbers[:, 2]
    table.reject_rows(head_sizes < 0, "size cannot be negative; leave it empty if it is unknown")
    head_sizes[head_sizes == 0] = np.nan
    table.reject_rows(empty_coordinate_counts == 1, "give both x and y, or neither for an empty frame")
    has_point = empty_coordinate_counts == 0
    rows_by_image, missing_frames = _group_rows_by_image(table, image_paths)
    annotations = {image_path: table.numbers[rows[has_point[rows]]] for image_path, rows in rows_by_image.items()}
    return annotations, missing_frames


def _read_totals(path: Path, image_paths: list[Path]) -> tuple[dict[Path, float], list[str]]:
    """Return each image's true count, and the names of the frames that have no image."""
    table = read_table(path, ("frame",), ("count",))
    counts = table.numbers[:, 0]
    table.reject_rows(counts < 0, "count cannot be negative")
    rows_by_image, missing_frames = _group_rows_by_image(table, image_paths)
    totals = {}
    for image_path, rows in rows_by_image.items():
        for row in rows[~np.isnan(counts[rows])]:
            first_count = totals.setdefault(image_path, float(counts[row]))
            if counts[row] != first_count:
                raise InputError(f"{table.format_location(row)}: {image_path.name} already has count {first_count:g}")
    return totals, missing_frames


def _group_rows_by_image(table: CsvTable, image_paths: list[Path]) -> tuple[dict[Path, np.ndarray], list[str]]:
    index = ImageIndex(image_paths)
    rows_by_image = {}
    missing_frames = []
    for name, rows in table.group_rows_by_name("frame").items():
        if image_path := index.find_image(name, table.format_location(rows[0])):
            rows_by_image.setdefault(image_path, []).extend(rows)
        else:
            missing_frames.append(name)
    return {image_path: np.array(rows) for image_path, rows in rows_by_image.items()}, missing_frames

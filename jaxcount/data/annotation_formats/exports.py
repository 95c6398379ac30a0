"""Reading an annotation tool's export as cameras."""

import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jaxcount import geometry, limits
from jaxcount.data import scene_matching
from jaxcount.data.annotation_formats import coco, cvat, label_studio, labelme, via, voc, yolo
from jaxcount.data.annotation_formats.annotations import ImageAnnotations
from jaxcount.data.annotation_formats.head_points import BoxKind, compute_head_points
from jaxcount.data.annotation_formats.image_matching import ImageMatcher
from jaxcount.data.annotation_formats.image_splits import assign_image_splits
from jaxcount.data.annotation_formats.labels import is_head_label, normalize_label, select_labels
from jaxcount.data.cameras import Camera, Split, assemble_camera
from jaxcount.data.dataset_splits import parse_split_name
from jaxcount.data.filesystem import get_natural_sort_key, list_files, list_images, walk_directories
from jaxcount.data.images import EmbeddedImage, ImageFile, read_image_size
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.geometry import Size

log = logging.getLogger(__name__)

PARSERS = (cvat, voc, labelme, coco, label_studio, via)
_SPLITS: tuple[Split, ...] = ("train", "val", "test")
# A camera whose images are in one of these directories is named after the parent directory.
_GENERIC_DIRECTORY_NAMES = ("images", "frames", "photos", "jpegimages")
# Images are from a fixed camera if enough consecutive pairs of a sample show the same scene.
_SCENE_SAMPLE_SIZE = 9
_MIN_SCENE_CORRELATION = 0.2
_MIN_MATCHING_PAIR_FRACTION = 0.75


def read_export(
    source: Path,
    image_directory: Path | None = None,
    labels: Sequence[str] = (),
    assume_empty: bool = False,
    is_fixed: bool | None = None,
    box_kind: BoxKind | None = None,
) -> list[Camera]:
    """Read an export.

    Args:
        source: An exported file, or a directory of them.
        image_directory: Where the images are, if they are not beside `source` or below it.
        labels: The labels that denote people.
        assume_empty: Whether a listed image without annotations has count 0. By default it is unlabelled.
        is_fixed: Whether each directory's images are from one fixed camera. By default the images are compared.
        box_kind: Whether boxes enclose heads or bodies. By default it is inferred from their label, shape and size.

    Returns:
        One camera per image directory and split, or an empty list if `source` has no supported format.
    """
    entries = _read_entries(source)
    if not entries:
        return []
    used_labels = {normalize_label(annotation.label) for entry in entries for annotation in entry.annotations}
    entries = _filter_by_label(entries, select_labels(used_labels, labels, source))
    export_root = _get_export_root(source)
    entries_by_image, missing_frames = ImageMatcher(entries, export_root, image_directory).match_entries()
    groups = _group_images(entries_by_image, export_root)
    sizes = {image: read_image_size(image) for images in groups.values() for image in images}

    labelled_entries = {
        image: entry
        for image, entry in entries_by_image.items()
        if entry.annotations or entry.is_reviewed or assume_empty
    }
    has_head_label = any(map(is_head_label, used_labels))
    heads_by_image = compute_head_points(labelled_entries, sizes, source, box_kind, has_head_label)
    if unlabelled_count := len(entries_by_image) - len(labelled_entries):
        log.warning(
            "%s: %d images have no annotations and remain unlabelled; if their count is 0, pass --empty",
            source,
            unlabelled_count,
        )

    cameras = []
    for (directory, split), images in groups.items():
        camera_sizes = {image: sizes[image] for image in images}
        camera_heads = {image: heads_by_image[image] for image in images if image in heads_by_image}
        fixed = _is_fixed_camera(camera_sizes) if is_fixed is None else is_fixed
        is_shared_directory = any((directory, other) in groups for other in _SPLITS if other != split)
        name = _get_camera_name(directory, split, is_shared_directory)
        camera = Camera(name, directory, frames=(), fixed=fixed, split=split)
        # A missing image has no directory, so the first camera reports them all.
        camera_missing_frames = () if cameras else missing_frames
        cameras.append(assemble_camera(camera, camera_sizes, camera_heads, missing_frames=camera_missing_frames))
    return cameras


def _get_export_root(source: Path) -> Path:
    directory = (source if source.is_dir() else source.parent).resolve()
    return directory.parent if directory.name.lower() == "annotations" else directory


def _read_entries(source: Path) -> list[ImageAnnotations]:
    if not source.is_dir():
        return yolo.read_entries(source) if source.suffix.lower() in yolo.CONFIG_SUFFIXES else _parse_file(source)
    files = [path for directory in walk_directories(source) for path in list_files(directory, ".json", ".xml")]
    entries = [entry for path in files or list_files(source, ".csv") for entry in _parse_file(path)]
    return entries or yolo.read_entries(source)


def _parse_file(path: Path) -> list[ImageAnnotations]:
    with wrap_read_errors(path, "exported annotations"):
        document = _load_document(path)
        entries = next(filter(None, (parser.parse_document(document) for parser in PARSERS)), [])
        for entry in entries:
            names = [entry.image_name, *(annotation.label for annotation in entry.annotations)]
            if not all(isinstance(name, str) for name in names):
                raise ValueError("an image name or a label is not a string")
    return [entry._replace(label_file=path) for entry in entries]


def _load_document(path: Path) -> Any:
    limits.check_file_size(path, limits.MAX_LABEL_FILE_BYTES)
    match path.suffix.lower():
        case ".json":
            return json.loads(path.read_bytes())
        case ".xml":
            return ElementTree.fromstring(path.read_bytes().lstrip())
        case ".csv":
            return path
    raise ValueError("give a JSON, XML, CSV or YAML file, or a directory; unpack an archive first")


def _filter_by_label(entries: list[ImageAnnotations], selected_labels: set[str]) -> list[ImageAnnotations]:
    filtered_entries = []
    for entry in entries:
        annotations = [shape for shape in entry.annotations if normalize_label(shape.label) in selected_labels]
        filtered_entries.append(entry._replace(annotations=annotations))
    return filtered_entries


def _get_nominal_path(image: ImageFile) -> Path:
    return image.path if isinstance(image, EmbeddedImage) else image


def _group_images(
    entries: Mapping[ImageFile, ImageAnnotations], export_root: Path
) -> dict[tuple[Path, Split | None], list[ImageFile]]:
    """Group the images by directory and split, in frame order. Unlisted images join their directory's first split."""
    entries_by_path = {_get_nominal_path(image): entry for image, entry in entries.items()}
    splits = assign_image_splits(entries_by_path, export_root)
    groups: dict[tuple[Path, Split | None], list[ImageFile]] = {}
    for image in entries:
        path = _get_nominal_path(image)
        groups.setdefault((path.parent, splits.get(path)), []).append(image)
    for directory in {directory for directory, _ in groups}:
        first_split = next(split for split in (None, *_SPLITS) if (directory, split) in groups)
        groups[directory, first_split] += [path for path in list_images(directory) if path not in entries_by_path]
    for images in groups.values():
        images.sort(key=lambda image: get_natural_sort_key(_get_nominal_path(image)))
    return groups


def _get_camera_name(directory: Path, split: Split | None, is_shared_directory: bool) -> str:
    directory = _skip_generic_directory(directory)
    if is_shared_directory:
        return f"{directory.name}_{split}"
    if split and parse_split_name(directory.name):
        return f"{_skip_generic_directory(directory.parent).name}_{directory.name}"
    return directory.name


def _skip_generic_directory(directory: Path) -> Path:
    return directory.parent if directory.name.lower() in _GENERIC_DIRECTORY_NAMES else directory


def _is_fixed_camera(sizes: Mapping[ImageFile, Size]) -> bool:
    if len(set(sizes.values())) > 1:
        return False
    descriptors = []
    for image in list(sizes)[:: geometry.ceil_div(len(sizes), _SCENE_SAMPLE_SIZE)]:
        with suppress(InputError):
            descriptors.append(scene_matching.compute_edge_descriptor(image))
    matches = [
        scene_matching.is_same_scene(first, second, min_correlation=_MIN_SCENE_CORRELATION)
        for first, second in itertools.pairwise(descriptors)
    ]
    return sum(matches) >= _MIN_MATCHING_PAIR_FRACTION * len(matches)

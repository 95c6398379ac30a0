"""YOLO: one text file per image, with rows of a class ID and normalized coordinates.

A label file is beside its image (Darknet), or in the labels/ directory that mirrors images/ (Ultralytics).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxcount import limits
from jaxcount.data.annotation_formats.annotations import Annotation, ImageAnnotations
from jaxcount.data.annotation_formats.keypoints import locate_head
from jaxcount.data.annotation_formats.labels import read_class_names
from jaxcount.data.dataset_splits import parse_split_name
from jaxcount.data.filesystem import find_directory, find_entry, list_files, list_images, walk_directories
from jaxcount.data.image_index import normalize_name
from jaxcount.errors import InputError, wrap_read_errors

_YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (*_YAML_SUFFIXES, ".data", ".names")
_ROW_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
_DETECTION_BYTES = 1024
# A shape may extend past the image, but coordinates beyond this are in pixels.
_MAX_NORMALIZED_COORDINATE = 2


@dataclass(frozen=True)
class _DatasetConfig:
    """The contents of Ultralytics' YAML file, or only the class names of Darknet."""

    path: Path
    class_names: dict[int, str]
    root: Path
    subset_directories: dict[Path, str] = field(default_factory=dict)
    # The number of keypoints, and of values per keypoint.
    keypoint_shape: tuple[int, ...] = ()
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)


def read_entries(source: Path) -> list[ImageAnnotations]:
    """Read a YOLO dataset.

    Args:
        source: The dataset's directory, or a file with one of `CONFIG_SUFFIXES` that describes it.

    Returns:
        One entry per image or label file, or an empty list if there are no YOLO label files.
    """
    source = source.resolve()
    explicit_config = _read_yaml_config(source) if source.suffix.lower() in _YAML_SUFFIXES else None
    root = source if source.is_dir() else source.parent
    if explicit_config:
        root = explicit_config.root
    entries = []
    for directory in walk_directories(root):
        label_files = _match_label_files(directory)
        if label_files:
            entries += _read_directory(label_files, explicit_config or _find_config(directory, root))
    return entries


def _match_label_files(directory: Path) -> dict[Path, Path | None]:
    """Return the label files in `directory`, each with its image if that exists."""
    text_files = list_files(directory, ".txt")
    if not text_files:
        return {}
    mirror_directory = _find_mirror_directory(directory)
    candidates = [*(list_images(mirror_directory) if mirror_directory else ()), *list_images(directory)]
    images_by_stem = {normalize_name(image.stem): image for image in candidates}
    images = {path: images_by_stem.get(normalize_name(path.stem)) for path in text_files}
    first_bytes = {path: _read_first_bytes(path) for path in text_files}
    has_rows = any(map(_ROW_PATTERN.match, first_bytes.values()))
    if not has_rows and not (any(images.values()) and (mirror_directory or not any(first_bytes.values()))):
        return {}
    # Class names, image lists and notes are text files too.
    return {
        path: image
        for path, image in images.items()
        if image or not first_bytes[path] or _ROW_PATTERN.match(first_bytes[path])
    }


def _read_first_bytes(path: Path) -> bytes:
    with wrap_read_errors(path, "YOLO labels"), path.open("rb") as file:
        return file.read(_DETECTION_BYTES).strip()


def _find_mirror_directory(label_directory: Path) -> Path | None:
    """Return `label_directory` with its last labels/ component replaced by images/, if that exists."""
    for ancestor in (label_directory, *label_directory.parents):
        if ancestor.name.lower() == "labels":
            image_root = find_directory(ancestor.parent, "images", "jpegimages")
            mirror_directory = image_root and image_root / label_directory.relative_to(ancestor)
            return mirror_directory if mirror_directory and mirror_directory.is_dir() else None
    return None


def _read_directory(label_files: dict[Path, Path | None], config: _DatasetConfig | None) -> Iterator[ImageAnnotations]:
    for path, image in label_files.items():
        image_directory = path.parent.parent if path.parent.name.lower() == "labels" else path.parent
        yield ImageAnnotations(
            f"{image_directory.name}/{path.stem}",
            _read_label_file(path, config),
            size=(1, 1),
            is_reviewed=True,
            is_normalized=True,
            label_file=path,
            image_path=image,
            subset=_get_subset(image or path, config),
        )
    # Images without a label file are listed too, so that `--empty` applies to them.
    labelled_images = set(filter(None, label_files.values()))
    for directory in sorted({image.parent for image in labelled_images}):
        for image in list_images(directory):
            if image not in labelled_images:
                name = f"{directory.name}/{image.name}"
                yield ImageAnnotations(name, [], label_file=image, image_path=image, subset=_get_subset(image, config))


def _get_subset(path: Path, config: _DatasetConfig | None) -> str:
    subset_directories = config.subset_directories if config else {}
    return next((subset_directories[parent] for parent in path.parents if parent in subset_directories), "")


def _read_label_file(path: Path, config: _DatasetConfig | None) -> list[Annotation]:
    with wrap_read_errors(path, "YOLO labels"):
        lines = limits.read_text(path, limits.MAX_TABLE_BYTES).splitlines()
    limits.check_head_count(len(lines), path)
    annotations = []
    for line_number, line in enumerate(lines, start=1):
        if line.strip():
            with wrap_read_errors(f"{path}, line {line_number}", "a YOLO row (class x y width height)"):
                annotations.append(_parse_row(line, config))
    return annotations


def _parse_row(line: str, config: _DatasetConfig | None) -> Annotation:
    class_id, *values = map(float, line.split())
    label = _get_class_name(class_id, config)
    if config and config.keypoint_shape:
        keypoints = _parse_keypoints(values[4:], config.keypoint_shape)
        return locate_head(_parse_box(label, values[:4]), keypoints, config.keypoint_names.get(int(class_id), ()))
    # A fifth value is a track ID or a confidence.
    if len(values) in (4, 5):
        return _parse_box(label, values[:4])
    # Only the YAML file distinguishes a polygon or an oriented box from a pose.
    if config and config.path.suffix.lower() in _YAML_SUFFIXES and len(values) >= 6 and len(values) % 2 == 0:
        _check_normalized(values)
        return Annotation.from_vertices(label, np.reshape(values, (-1, 2)))
    raise ValueError(f"it has {len(values) + 1} values; polygons and poses require the dataset's data.yaml")


def _get_class_name(class_id: float, config: _DatasetConfig | None) -> str:
    if not class_id.is_integer() or class_id < 0:
        raise ValueError(f"the class ID {class_id:g} is not a non-negative integer")
    if not config:
        return str(int(class_id))
    if class_id not in config.class_names:
        raise ValueError(f"{config.path} does not define class {class_id:g}")
    return config.class_names[int(class_id)]


def _parse_box(label: str, values: list[float]) -> Annotation:
    _check_normalized(values)
    x, y, width, height = values
    return Annotation(label, x - width / 2, y - height / 2, width, height)


def _parse_keypoints(values: list[float], shape: tuple[int, ...]) -> np.ndarray:
    if len(values) != np.prod(shape):
        raise ValueError(f"it has {len(values)} keypoint values, but kpt_shape is {list(shape)}")
    keypoints = np.reshape(values, shape)
    if keypoints.shape[1] == 2:
        # Without a visibility flag, a missing keypoint is at (0, 0).
        return np.column_stack([keypoints, keypoints.any(axis=1)])
    return keypoints


def _check_normalized(values: list[float]) -> None:
    if not all(abs(value) <= _MAX_NORMALIZED_COORDINATE for value in values):
        raise ValueError("coordinates must be fractions of the image's size, from 0 to 1")


def _find_config(label_directory: Path, root: Path) -> _DatasetConfig | None:
    """Return the nearest config in or above `label_directory`. Above `root`, only a split's parents are searched."""
    for directory in (label_directory, *label_directory.parents):
        if config := _read_directory_config(directory):
            return config
        is_part_of_dataset = directory.name.lower() == "labels" or parse_split_name(directory.name)
        if root not in directory.parents and not is_part_of_dataset:
            break
    return None


def _read_directory_config(directory: Path) -> _DatasetConfig | None:
    configs = list(filter(None, map(_read_yaml_config, list_files(directory, *_YAML_SUFFIXES))))
    if not configs:
        class_list = find_entry(directory, "classes.txt")
        paths = list_files(directory, ".names", ".labels") or ([class_list] if class_list else [])
        configs = [_DatasetConfig(path, dict(enumerate(read_class_names(path))), directory) for path in paths]
    for config in configs[1:]:
        if config.class_names != configs[0].class_names:
            raise InputError(f"{configs[0].path} and {config.path}: define different classes; remove one")
    return configs[0] if configs else None


def _read_yaml_config(path: Path) -> _DatasetConfig | None:
    import yaml

    with wrap_read_errors(path, "a YOLO dataset config"):
        try:
            # BaseLoader keeps every scalar a string, so a class named `no` does not become False.
            document = yaml.load(limits.read_text(path, limits.MAX_CONFIG_BYTES), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        if not isinstance(document, dict) or "names" not in document:
            return None
        names = document["names"]
        if isinstance(names, str):
            raise ValueError("`names` must be a list, or a mapping from class IDs")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        # `path` often refers to the machine on which the file was written.
        root = (path.parent / document.get("path", "")).resolve()
        if not root.is_dir() or not any(list_files(root, ".txt") or _list_subsets(document, root)):
            root = path.parent
        return _DatasetConfig(
            path,
            class_names={int(class_id): str.strip(name) for class_id, name in pairs},
            root=root,
            subset_directories=_list_subsets(document, root),
            keypoint_shape=tuple(map(int, document.get("kpt_shape", ()))),
            keypoint_names={int(class_id): names for class_id, names in document.get("kpt_names", {}).items()},
        )


def _list_subsets(document: dict, root: Path) -> dict[Path, str]:
    """Map each existing image directory in the config to the first split that lists it."""
    subsets: dict[Path, str] = {}
    for split in ("train", "val", "test"):
        names = document.get(split) or []
        for name in [names] if isinstance(names, str) else names:
            # Roboflow writes ../train/images for a directory beside the config.
            candidates = (root / name, root / name.removeprefix("../"))
            if directory := next(filter(Path.is_dir, candidates), None):
                subsets.setdefault(directory.resolve(), split)
    return subsets

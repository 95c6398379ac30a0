"""Assigning each image of an export to one split."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from jaxcount import limits
from jaxcount.data.annotation_formats.annotations import ImageAnnotations
from jaxcount.data.cameras import Split
from jaxcount.data.dataset_splits import assign_splits, parse_split_name
from jaxcount.data.filesystem import list_files
from jaxcount.data.image_index import ImageIndex
from jaxcount.errors import wrap_read_errors

log = logging.getLogger(__name__)


def assign_image_splits(entries: Mapping[Path, ImageAnnotations], export_root: Path) -> dict[Path, Split]:
    """Assign splits by the first of these that gives several: subsets, directories, label file names, split lists.

    Args:
        entries: The export's entries, by image path.
        export_root: The export's top directory.

    Returns:
        The split of every image, or an empty dict if the export has no splits. The default split is "train".
    """
    for splits in _generate_assignments(entries, export_root):
        complete_splits: dict[Path, Split] = {image: splits.get(image, "train") for image in entries}
        if len(set(complete_splits.values())) > 1:
            if unassigned_count := len(entries) - len(splits):
                log.warning("%s: %d images have no split, and go to the training split", export_root, unassigned_count)
            return complete_splits
    return {}


def _generate_assignments(entries: Mapping[Path, ImageAnnotations], export_root: Path) -> Iterator[dict[Path, Split]]:
    subset_splits = _parse_explicit_splits({entry.subset for entry in entries.values()})
    yield {image: subset_splits[entry.subset] for image, entry in entries.items() if entry.subset in subset_splits}
    yield _assign_by_path({image: image.parent for image in entries})
    # A label file that is named after its only image does not name a split.
    yield _assign_by_path(
        {
            image: entry.label_file.parent if entry.label_file.stem == image.stem else entry.label_file.with_suffix("")
            for image, entry in entries.items()
        }
    )
    yield _assign_by_lists(entries, export_root)


def _parse_explicit_splits(names: Collection[str]) -> dict[str, Split]:
    """As `assign_splits`, for names that denote splits even without siblings."""
    return assign_splits(names) | {name: split for name in names if (split := parse_split_name(name))}


def _assign_by_path(paths: Mapping[Path, Path]) -> dict[Path, Split]:
    """Assign each image by the first component of its path in `paths` that names a split, below their common prefix."""
    distinct_paths = set(paths.values())
    prefix_length = len(Path(os.path.commonpath([path.absolute() for path in distinct_paths])).parts)
    components = {path: path.absolute().parts[prefix_length:] for path in distinct_paths}
    splits_by_name = assign_splits({name for names in components.values() for name in names})
    splits: dict[Path, Split] = {}
    for image, path in paths.items():
        if name := next((name for name in components[path] if name in splits_by_name), None):
            splits[image] = splits_by_name[name]
    return splits


def _assign_by_lists(entries: Mapping[Path, ImageAnnotations], export_root: Path) -> dict[Path, Split]:
    """Read lists of image names such as train.txt, as Darknet and Pascal VOC have them."""
    label_files = {entry.label_file for entry in entries.values()}
    directories = filter(Path.is_dir, (export_root, export_root / "ImageSets/Main"))
    text_files = [path for directory in directories for path in list_files(directory, ".txt")]
    index = ImageIndex(entries)
    splits: dict[Path, Split] = {}
    overlapping_images = set()
    for path, split in _select_lists([path for path in text_files if path not in label_files]):
        with wrap_read_errors(path, "a list of image names"):
            lines = limits.read_text(path, limits.MAX_TABLE_BYTES).splitlines()
        for line in lines:
            image = index.find_image(line.strip(), path)
            if image and splits.setdefault(image, split) != split:
                overlapping_images.add(image)
    if overlapping_images:
        log.warning(
            "%s: %d images are listed in several splits, and go to the first of train, val and test",
            export_root,
            len(overlapping_images),
        )
    return splits


def _select_lists(text_files: Sequence[Path]) -> list[tuple[Path, Split]]:
    """Return the split lists among `text_files`, in the order train, val, test."""
    files_by_stem = {path.stem.lower(): path for path in text_files}
    if "train" in files_by_stem:
        files_by_stem.pop("trainval", None)
    # Pascal VOC also has a list per class, such as person_train.txt.
    stems = [stem for stem in files_by_stem if parse_split_name(stem)] or files_by_stem
    lists = [(files_by_stem[stem], split) for stem, split in _parse_explicit_splits(stems).items()]
    return sorted(lists, key=lambda item: ("train", "val", "test").index(item[1]))

"""Matching an export's entries to image files."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from jaxcount.data.annotation_formats.annotations import FramePosition, ImageAnnotations
from jaxcount.data.filesystem import get_natural_sort_key, list_images, walk_directories
from jaxcount.data.image_index import ImageIndex
from jaxcount.data.images import EmbeddedImage, ImageFile
from jaxcount.errors import InputError

log = logging.getLogger(__name__)

# Previews and masks, which LabelMe and Pascal VOC store under the names of their images.
_DERIVED_DIRECTORY_PATTERN = re.compile(r".*visualization|segmentation(class|object).*", re.IGNORECASE)
# Label Studio prefixes the name of each uploaded file with eight hexadecimal digits.
_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}(-|__)")


class ImageMatcher:
    """Finds the images of an export.

    Args:
        entries: The export's entries.
        export_root: The export's top directory.
        image_directory: The value of `--pictures`. By default, images are searched for in and below `export_root`.
    """

    def __init__(self, entries: Sequence[ImageAnnotations], export_root: Path, image_directory: Path | None) -> None:
        self._entries = entries
        self._is_root_explicit = image_directory is not None
        self._root = (image_directory or export_root).resolve()
        self._task_images: dict[str, list[Path]] = {}
        self._exact_matches = [self._find_exact_match(entry) for entry in entries]

    def match_entries(self) -> tuple[dict[ImageFile, ImageAnnotations], list[str]]:
        """Return the entries by image file, and the names of the images that were not found."""
        entries_by_image: dict[ImageFile, ImageAnnotations] = {}
        missing_names = []
        for entry, exact_match in zip(self._entries, self._exact_matches, strict=True):
            image = exact_match or self._search_image(entry)
            if not image:
                missing_names.append(_get_image_name(entry).as_posix())
                continue
            previous = entries_by_image.get(image)
            if previous and previous.annotations and entry.annotations:
                raise InputError(f"{entry.label_file}: {image.name} is already annotated in {previous.label_file}")
            if not previous or entry.annotations:
                entries_by_image[image] = entry
        if not entries_by_image:
            raise InputError(
                f"{self._root}: contains none of the images, such as {missing_names[0]}; "
                "give their directory with --pictures"
            )
        self._check_video_numbering()
        return entries_by_image, missing_names

    def _find_exact_match(self, entry: ImageAnnotations) -> Path | None:
        """Return the image that is where the export's format stores it."""
        if entry.image_path and not self._is_root_explicit:
            return entry.image_path
        if entry.position and not entry.position.is_video:
            return self._find_by_position(entry, entry.position)
        name = _get_image_name(entry)
        if name.anchor:
            return None
        for directory in self._generate_base_directories(entry):
            path = Path(os.path.normpath(Path(directory, *name.parts)))
            # Unlike Path.is_file before Python 3.14, this returns False for a name that is too long.
            if os.path.isfile(path):  # noqa: PTH113
                return path
        return None

    def _generate_base_directories(self, entry: ImageAnnotations) -> Iterator[Path]:
        base = self._root if self._is_root_explicit else entry.label_file.parent.resolve()
        if not entry.subset:
            yield base
        if base.name.lower() == "annotations":
            base = base.parent
        # COCO names a label file after its image directory, as in instances_val2017.json.
        subset = entry.subset or entry.label_file.stem.rpartition("_")[2]
        yield from (base / "images" / subset, base / subset, base / subset / "images")
        if not entry.subset:
            yield from (base / "JPEGImages", base / "images")

    def _search_image(self, entry: ImageAnnotations) -> ImageFile | None:
        name = _get_image_name(entry)
        qualified_name = (name if name.parent.name else PureWindowsPath(entry.subset, name)).as_posix()
        if image := self._index.find_image(qualified_name, entry.label_file):
            return image
        if (entry.is_upload or self._has_upload_names) and (image := self._find_uploaded_image(entry, name.name)):
            return image
        if entry.image_bytes:
            return EmbeddedImage.from_bytes(entry.label_file.parent.resolve() / name.name, entry.image_bytes)
        return None

    def _find_uploaded_image(self, entry: ImageAnnotations, name: str) -> Path | None:
        """Return the original of a file that Label Studio renamed on upload."""
        matches = self._images_by_upload_key.get(_get_upload_key(_UPLOAD_PREFIX_PATTERN.sub("", name)), [])
        if len(matches) > 1:
            raise InputError(f"{entry.label_file}: {name!r} could be {matches[0]} or {matches[1]}")
        return matches[0] if matches else None

    def _find_by_position(self, entry: ImageAnnotations, position: FramePosition) -> Path:
        """Return the image on which a CVAT track lies. The export has its index, but not its name."""
        if entry.subset not in self._task_images:
            self._task_images[entry.subset] = self._list_task_images(entry)
        images = self._task_images[entry.subset]
        if len(images) != (position.frame_count or len(images)) or not 0 <= position.frame_index < len(images):
            raise InputError(
                f"{entry.label_file}: tracks refer to the task's {position.frame_count} images by index, but "
                f'{len(images)} images were found; export as "CVAT for images"'
            )
        return images[position.frame_index]

    def _list_task_images(self, entry: ImageAnnotations) -> list[Path]:
        base = self._root if self._is_root_explicit else entry.label_file.parent.resolve()
        directory = next(filter(Path.is_dir, (base / "images" / entry.subset, base / entry.subset)), base)
        images = sorted(_list_images_recursively(directory), key=str)
        if images != sorted(images, key=lambda path: [get_natural_sort_key(Path(part)) for part in path.parts]):
            raise InputError(
                f"{entry.label_file}: tracks refer to images by index, but the lexicographic and natural orders of "
                f'the names in {directory} differ; export as "CVAT for images"'
            )
        log.warning("%s: tracks are matched to images in lexicographic order, CVAT's default", entry.label_file)
        return images

    def _check_video_numbering(self) -> None:
        """Reject a CVAT video's frames if they are numbered from 1, as ffmpeg extracts them."""
        videos = {(entry.subset, entry.position.frame_count): entry for entry in self._entries if entry.position}
        for (subset, frame_count), entry in videos.items():
            if not frame_count or not entry.position or not entry.position.is_video:
                continue
            subset_images = [path for path in self._all_images if subset in path.parts] or self._all_images
            stems = {path.stem for path in subset_images}
            if "frame_000000" not in stems and f"frame_{frame_count:06}" in stems:
                raise InputError(
                    f"{entry.label_file}: the video's frames are numbered from 0, but the images in {self._root} from "
                    "1; export the images with the annotations, or extract them with `ffmpeg -start_number 0`"
                )

    @cached_property
    def _all_images(self) -> list[Path]:
        return _list_images_recursively(self._root)

    @cached_property
    def _unmatched_images(self) -> list[Path]:
        """A search excludes exact matches, so a missing image's annotations never go to another of the same name."""
        matched_images = set(self._exact_matches)
        return [path for path in self._all_images if path not in matched_images]

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self._unmatched_images)

    @cached_property
    def _has_upload_names(self) -> bool:
        """Whether Label Studio wrote this export in another tool's format. A decimal prefix may be a date."""
        prefixes = (_UPLOAD_PREFIX_PATTERN.match(_get_image_name(entry).name) for entry in self._entries)
        return any(prefix and not prefix[0][:8].isdecimal() for prefix in prefixes)

    @cached_property
    def _images_by_upload_key(self) -> dict[str, list[Path]]:
        images_by_key = defaultdict(list)
        for path in self._unmatched_images:
            images_by_key[_get_upload_key(path.name)].append(path)
            images_by_key[_get_upload_key(path.stem)].append(path)
        return images_by_key


def _get_image_name(entry: ImageAnnotations) -> PureWindowsPath:
    # PureWindowsPath accepts both path separators.
    return PureWindowsPath(entry.image_name or entry.label_file.stem)


def _get_upload_key(name: str) -> str:
    """Return a key that is equal for a file name and for its form after Label Studio has sanitized it."""
    decomposed_name = unicodedata.normalize("NFKD", name.strip().replace(" ", "_"))
    return re.sub(r"[^\w.-]", "", decomposed_name).casefold()


def _list_images_recursively(root: Path) -> list[Path]:
    return [
        path
        for directory in walk_directories(root)
        if directory == root or not _DERIVED_DIRECTORY_PATTERN.fullmatch(directory.name)
        for path in list_images(directory)
    ]

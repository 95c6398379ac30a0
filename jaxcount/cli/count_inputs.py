"""Expands the PATH arguments of `count` into sources."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxcount.data.camera_directory import describe_camera
from jaxcount.data.cameras import Camera
from jaxcount.data.filesystem import IMAGE_SUFFIXES, OVERLAY_MARKER, list_files, list_subdirectories, walk_directories
from jaxcount.data.media_types import list_unsupported_media
from jaxcount.data.video import VIDEO_SUFFIXES, is_video
from jaxcount.errors import InputError

log = logging.getLogger(__name__)

# The limit of Linux and macOS file systems.
_MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class Source:
    """A camera directory's images, unrelated images, or one video.

    Attributes:
        files: The files, in order.
        camera: The camera directory, if any.
        is_video: Whether `files` is one video.
    """

    files: list[Path]
    camera: Camera | None = None
    is_video: bool = False


def find_sources(paths: Sequence[Path]) -> list[Source | InputError]:
    """Return the sources under `paths` in order, with an error in place of each one that cannot be listed.

    Consecutive unrelated images form one source, so that they are prefetched and batched.
    """
    sources: list[Source | InputError] = []
    for path in paths:
        for source in _expand_path(path):
            previous = sources[-1] if sources else None
            if isinstance(source, Source) and isinstance(previous, Source) and _can_merge(previous, source):
                previous.files.extend(source.files)
            else:
                sources.append(source)
    return sources


def plan_overlay_paths(sources: Sequence[Source], output_directory: Path) -> dict[Path, Path]:
    """Return each file's overlay path. It keeps the file's whole name and relative directory, so none collide."""
    # Not `resolve`: symbolic links to one target remain distinct.
    absolute_paths = {path: Path(os.path.abspath(path)) for source in sources for path in source.files}  # noqa: PTH100
    if not absolute_paths:
        return {}
    root = os.path.commonpath([path.parent for path in absolute_paths.values()])
    overlay_paths = {}
    for source in sources:
        suffix = OVERLAY_MARKER + (".mp4" if source.is_video else ".jpg")
        for path in source.files:
            relative_path = absolute_paths[path].relative_to(root)
            overlay_paths[path] = output_directory / relative_path.parent / _append_suffix(relative_path.name, suffix)
    return overlay_paths


def _append_suffix(name: str, suffix: str) -> str:
    """If the result would be too long for a file name, the end of `name` is replaced by its digest."""
    encoded_name = os.fsencode(name)
    if len(encoded_name) + len(suffix) <= _MAX_NAME_BYTES:
        return name + suffix
    suffix = f"-{hashlib.sha256(encoded_name).hexdigest()[:16]}{suffix}"
    # Ignoring errors drops a character that the slice splits.
    return encoded_name[: _MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _can_merge(first: Source, second: Source) -> bool:
    return not any(source.camera or source.is_video for source in (first, second))


def _expand_path(path: Path) -> list[Source | InputError]:
    if not path.is_dir():
        return [_make_file_source(path)]
    return list(_walk_directory(path)) or [InputError(f"{path}: no images found in it or below")]


def _make_file_source(path: Path) -> Source:
    return Source([path], is_video=is_video(path))


def _walk_directory(directory: Path, depth: int = 0) -> Iterator[Source | InputError]:
    try:
        if description := describe_camera(directory):
            camera, image_paths = description
            yield Source(image_paths, camera)
            yield from _report_skipped_camera_files(directory, image_paths[0].parent)
            return
        yield from map(_make_file_source, list_files(directory, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES))
        yield from _report_unsupported_media(directory)
        for subdirectory in list_subdirectories(directory, depth):
            yield from _walk_directory(subdirectory, depth + 1)
    except InputError as error:
        yield error


def _report_unsupported_media(directory: Path) -> list[InputError]:
    return [InputError(f"{path}: unsupported image or video format") for path in list_unsupported_media(directory)]


def _report_skipped_camera_files(camera_directory: Path, image_directory: Path) -> Iterator[InputError]:
    """Yield an error for each skipped media file among the frames, and log a warning for those elsewhere."""
    yield from _report_unsupported_media(image_directory)
    for path in list_files(image_directory, *(set(VIDEO_SUFFIXES) - set(IMAGE_SUFFIXES))):
        yield InputError(f"{path}: a video among a camera's images is not counted; pass its path")
    for directory in walk_directories(camera_directory):
        if directory == image_directory:
            continue
        media_paths = list_files(directory, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES) + list_unsupported_media(directory)
        skipped_paths = [path for path in media_paths if path.name.lower() != "roi.png"]
        if skipped_paths:
            log.warning(
                "%s: not counted, as it is not directly in %s (%d such files in its directory); pass its path",
                skipped_paths[0],
                image_directory,
                len(skipped_paths),
            )

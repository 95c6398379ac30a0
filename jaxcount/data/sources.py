"""Discovery of the cameras under a path, in any supported layout."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jaxcount import limits
from jaxcount.data import camera_directory
from jaxcount.data.cameras import Camera, Split
from jaxcount.data.data_sets import brt, jhu, mall, mot, nwpu, prepared, shanghaitech, ucf, worldexpo
from jaxcount.data.dataset_splits import assign_splits, resolve_split
from jaxcount.data.filesystem import list_subdirectories
from jaxcount.errors import InputError

log = logging.getLogger(__name__)

# Returns the cameras in a directory, or none if the directory has another layout.
type Reader = Callable[[Path, Split | None], list[Camera]]

# The first reader that returns cameras is used.
READERS: tuple[Reader, ...] = (
    mall.read_cameras,
    camera_directory.read_cameras,
    prepared.read_cameras,
    shanghaitech.read_cameras,
    worldexpo.read_cameras,
    brt.read_cameras,
    jhu.read_cameras,
    nwpu.read_cameras,
    mot.read_cameras,
    ucf.read_cameras,
)


class NothingFoundError(InputError):
    """No reader recognises the directory or any directory below it."""


def find_cameras(paths: Iterable[str | Path], split: Split | None, readers: Sequence[Reader] = READERS) -> list[Camera]:
    """Read every camera in or below `paths`.

    Args:
        paths: Camera directories, published datasets, or directories that contain them at any depth.
        split: The split to read from a dataset that has splits, or None for all of them.
        readers: The layouts to recognise, in order of precedence.

    Returns:
        The cameras, in natural order within each path.

    Raises:
        InputError: A path contains no camera, two cameras have the same name, or a label file is invalid.

    Example:
        `[frame.total for frame in find_cameras(["lobby"], None)[0].frames]`
    """
    cameras_by_key: dict[tuple[str, Split | None], Camera] = {}
    for path in paths:
        # Unlike `Path.expanduser`, this does not raise if there is no such home directory.
        directory = Path(os.path.expanduser(path))  # noqa: PTH111
        if not directory.is_dir():
            raise InputError(f"{directory}: {'not a' if directory.exists() else 'no such'} directory")
        has_cameras = False
        for camera in _search_directory(directory, split, readers):
            has_cameras = True
            key = (camera.name, None if split else camera.split)
            first = cameras_by_key.setdefault(key, camera)
            if first.directory.resolve() != camera.directory.resolve():
                raise InputError(f"{first.directory} and {camera.directory}: two cameras share a name; rename one")
            if len(cameras_by_key) > limits.MAX_CAMERAS:
                raise InputError(f"{directory}: over the limit of {limits.MAX_CAMERAS:,} cameras")
        if not has_cameras:
            dataset = f"the {split} split of a published dataset" if split else "a published dataset"
            raise NothingFoundError(
                f"{directory}: no frames found; searched it and its subdirectories for camera directories "
                f"(with frames/ or photos/) and for {dataset}"
            )
    return list(cameras_by_key.values())


def filter_labelled_cameras(cameras: list[Camera]) -> list[Camera]:
    """Return the cameras that have labels, and log a warning for each other one. Raise if none has labels."""
    unlabelled_cameras = [camera for camera in cameras if not camera.labelled_frames]
    if len(unlabelled_cameras) == len(cameras):
        raise InputError(f"{cameras[0].directory}: no frame is labelled; add points.csv (frame,x,y) or counts.csv")
    for camera in unlabelled_cameras:
        log.warning("%s: no frame is labelled, so this camera is excluded", camera.directory)
    return [camera for camera in cameras if camera.labelled_frames]


def _search_directory(
    directory: Path, split: Split | None, readers: Sequence[Reader], depth: int = 0
) -> Iterator[Camera]:
    for read_cameras in readers:
        if cameras := read_cameras(directory, split):
            camera_directory.warn_of_nested_cameras(directory, [camera.directory for camera in cameras])
            yield from cameras
            return
    children = list_subdirectories(directory, depth)
    child_splits = assign_splits(child.name for child in children)
    selected_split = resolve_split(split, child_splits.values())
    if selected_split != split:
        log.info("%s: has no %s split, so its %s split is used", directory, split, selected_split)
    for child in children:
        child_split = child_splits.get(child.name)
        if split and child_split and child_split != selected_split:
            continue
        for camera in _search_directory(child, split, readers, depth + 1):
            yield replace(camera, split=child_split or camera.split)

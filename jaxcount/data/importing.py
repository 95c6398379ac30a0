"""Writing cameras as camera directories or as a TFDS dataset, and summarizing them."""

import hashlib
import io
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from jaxcount.data.camera_directory import encode_camera_files
from jaxcount.data.cameras import Camera
from jaxcount.data.images import ImageFile, get_file_size
from jaxcount.errors import InputError, require_extra
from jaxcount.progress import track_progress
from jaxcount.storage import stage_atomically

_SUMMARY_HEADER = (
    "camera",
    "kind",
    "frames",
    "heads",
    "outside",
    "duplicate heads",
    "duplicate frames",
    "frames without labels",
    "labels without frames",
)


def write_camera_directories(cameras: Sequence[Camera], output_directory: Path) -> None:
    """Write each camera atomically, without overwriting anything.

    A camera that already exists with the same content is skipped, so an interrupted import can be resumed.

    Args:
        cameras: The cameras to write.
        output_directory: Receives `<split>/<name>/` for each camera, or `<name>/` for a camera without a split.
    """
    cameras_by_target: dict[Path, Camera] = {}
    for camera in cameras:
        target = output_directory / (camera.split or "") / camera.name
        if target.exists() and not _contains_camera(target, camera):
            raise InputError(f"{target}: exists already; choose another --out")
        if other := cameras_by_target.get(target):
            raise InputError(f"{camera.directory} and {other.directory}: two cameras share a name; rename one")
        cameras_by_target[target] = camera
    for target, camera in track_progress(cameras_by_target.items(), len(cameras_by_target), "importing"):
        if not target.exists():
            _write_camera_directory(camera, target)


def _contains_camera(directory: Path, camera: Camera) -> bool:
    for name, content in encode_camera_files(camera):
        path = directory / name
        if not path.is_file() or path.read_bytes() != content:
            return False
    return True


def _write_camera_directory(camera: Camera, target: Path) -> None:
    with stage_atomically(target) as staging_directory:
        for name, content in encode_camera_files(camera):
            path = staging_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def write_tfds(cameras: Sequence[Camera], name: str, output_directory: Path) -> None:
    """Write a TFDS dataset atomically, without overwriting anything.

    Args:
        cameras: The cameras to write.
        name: The dataset's name.
        output_directory: The TFDS data directory, which receives `<name>/<version>/`.
    """
    require_extra("tfds", "tensorflow_datasets")
    from jaxcount.data.data_sets.tfds_builder import CrowdBuilder, normalize_dataset_name

    target = output_directory / normalize_dataset_name(name) / str(CrowdBuilder.VERSION)
    if target.exists():
        raise InputError(f"{target}: exists already; choose another --out")
    # TFDS prints its staging paths, and draws progress bars even when standard error is not a terminal.
    discarded_output = io.StringIO()
    progress_output = sys.stderr if sys.stderr.isatty() else discarded_output
    with stage_atomically(target) as staging_directory:
        builder = CrowdBuilder(name, cameras, staging_directory.absolute().with_name("tfds"))
        try:
            with redirect_stdout(discarded_output), redirect_stderr(progress_output):
                builder.prepare()
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            # ArrayRecord reports a failed write as a RuntimeError, and TFDS wraps it in another.
            cause = " ".join(str(error.__cause__ or error).split())
            raise InputError(f"{target}: cannot be written: {cause}") from error
        Path(builder.data_dir).rename(staging_directory)


def summarize_import(cameras: Sequence[Camera]) -> list[list[str]]:
    """Return a table of frame and annotation counts: a header, and one row per camera."""
    duplicate_groups = find_identical_files(frame.path for camera in cameras for frame in camera.frames)
    duplicate_images = {image for group in duplicate_groups for image in group[1:]}
    return [list(_SUMMARY_HEADER), *(_summarize_camera(camera, duplicate_images) for camera in cameras)]


def _summarize_camera(camera: Camera, duplicate_images: set[ImageFile]) -> list[str]:
    annotations = [frame.annotated_points for frame in camera.frames if frame.annotated_points is not None]
    head_count = sum(map(len, annotations))
    unique_head_count = sum(len(np.unique(heads[:, 0] + 1j * heads[:, 1])) for heads in annotations)
    counts = (
        len(camera.frames),
        head_count,
        camera.out_of_bounds_count,
        head_count - unique_head_count,
        sum(frame.path in duplicate_images for frame in camera.frames),
        len(camera.frames) - len(camera.labelled_frames),
        len(camera.missing_frames),
    )
    name = f"{camera.split}/{camera.name}" if camera.split else camera.name
    return [name, "frames" if camera.fixed else "photos", *map(str, counts)]


def find_identical_files(images: Iterable[ImageFile]) -> list[list[ImageFile]]:
    """Return each group of two or more `images` with the same bytes. Only files of equal size are read."""
    images_by_size = defaultdict(list)
    for image in images:
        images_by_size[get_file_size(image)].append(image)
    images_by_digest = defaultdict(list)
    for group in images_by_size.values():
        if len(group) > 1:
            for image in group:
                images_by_digest[hashlib.sha256(image.read_bytes()).digest()].append(image)
    return [group for group in images_by_digest.values() if len(group) > 1]

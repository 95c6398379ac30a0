"""Reconciles a calibration with its camera directory, whose ROI, zones and perspective may have changed since."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcount.data.camera_directory import describe_camera
from jaxcount.data.cameras import Camera
from jaxcount.data.zones import Zone
from jaxcount.errors import InputError
from jaxcount.geometry import Size, has_same_aspect_ratio
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import make_perspective_loader, resolve_zones
from jaxcount.inference.preprocessing import read_first_image_size

log = logging.getLogger(__name__)


def apply_camera_directory(
    context: CameraContext, camera: Camera, image_paths: Sequence[Path], zones: Sequence[Zone] | None = None
) -> CameraContext:
    """Return a calibrated context with the directory's current zones and perspective map, where it has them.

    The correction does not depend on those. It does depend on the ROI, so a changed ROI is rejected. A directory with
    another name than the calibrated camera's may be another camera, and its ROI is applied with a warning.

    Args:
        context: A camera from a calibration file.
        camera: The directory's description.
        image_paths: The directory's images.
        zones: Replaces all other zones.

    Raises:
        InputError: The calibration is out of date, or one of the directory's files is invalid.
    """
    if not camera.roi and context.roi is not None and camera.name == context.name:
        log.warning("%s: has no roi.png, so the ROI that its calibration stores is applied", camera.directory)
    if not (camera.roi or camera.zones or camera.perspective):
        return replace(context, zones=resolve_zones(context, override=zones))
    directory_size = read_first_image_size(image_paths)
    if context.size and not has_same_aspect_ratio(directory_size, context.size):
        # Each frame is rejected when it is counted, with a message that gives both sizes.
        return replace(context, zones=resolve_zones(context, override=zones))
    size = context.size or directory_size
    # The directory's files are in the pixels of its own frames, which may have another size than the calibration's.
    zones = resolve_zones(replace(context, size=directory_size), camera, zones)
    load_perspective = make_perspective_loader(camera, image_paths, size) or context.load_perspective
    context = replace(context, zones=zones, load_perspective=load_perspective)
    return _apply_roi(context, camera, size)


def list_adjacent_directories(context: CameraContext, calibration_path: Path) -> list[Path]:
    """Return the directory that contains the calibration file, and the one beside it that has the camera's name."""
    return [calibration_path.parent, calibration_path.parent / context.name]


def apply_matching_directory(
    context: CameraContext, directories: Sequence[Path], zones: Sequence[Zone] | None = None
) -> CameraContext:
    """Call `apply_camera_directory` for the first camera directory in `directories` with the camera's name, if any.

    The user did not name that directory, so its unreadable frames or invalid zones do not invalidate the calibration.
    """
    for directory in directories:
        if directory.resolve().name != context.name:
            continue
        try:
            description = describe_camera(directory)
            if not description:
                continue
            camera, image_paths = description
            directory_size = read_first_image_size(image_paths)
        except InputError:
            continue
        if zones is None and camera.zones:
            try:
                camera.zones(directory_size)
            except InputError as error:
                log.warning("%s; the calibration's zones are used instead", error)
                zones = context.zones
        return apply_camera_directory(context, camera, image_paths, zones)
    return replace(context, zones=resolve_zones(context, override=zones))


def _apply_roi(context: CameraContext, camera: Camera, size: Size) -> CameraContext:
    if not camera.roi:
        return context
    roi = camera.roi(size)
    stored_roi = np.ones(size, bool) if context.roi is None else context.roi
    if np.array_equal(roi, stored_roi):
        return context
    if camera.name == context.name:
        raise InputError(
            f"{camera.directory}: the calibration is out of date, as roi.png was added or changed after it was made; "
            "calibrate again"
        )
    log.warning(
        "%s: its roi.png is applied, but the camera %r was calibrated with another ROI; calibrate again",
        camera.directory,
        context.name,
    )
    return replace(context, size=size, roi=roi)

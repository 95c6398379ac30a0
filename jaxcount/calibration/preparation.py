"""Runs the network on a camera's frames, to build its calibration sample."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcount import geometry
from jaxcount.calibration.samples import CalibrationSample, Counts, GridMaps, estimate_background
from jaxcount.data.cameras import Camera, Frame
from jaxcount.data.density import splat_gaussians
from jaxcount.data.scene_matching import EdgeDescriptor, compute_edge_descriptor, compute_scene_descriptor
from jaxcount.errors import InputError
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.correction import CALIBRATION_GRID
from jaxcount.inference.pipeline import count_images, raise_errors
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.references import select_reference_frames
from jaxcount.progress import track_progress
from jaxcount.runtime import distributed

log = logging.getLogger(__name__)

BACKGROUND_FRAME_COUNT = 12

_ANNOTATION_SIGMA_CELLS = 0.3
# The network cannot localise a head to a cell that is smaller than this.
_MIN_CELL_PIXELS = 5.5


class PreparedCamera(NamedTuple):
    """A camera's labelled frames at one input scale.

    Attributes:
        context: The uncalibrated context that produced the sample's density maps.
        sample: The labelled frames.
        scene: The descriptor of a fixed camera's view.
    """

    context: CameraContext
    sample: CalibrationSample
    scene: EdgeDescriptor | None = None

    def select_frames(self, indices: Sequence[int]) -> "PreparedCamera":
        return self._replace(sample=self.sample.select_frames(indices))


def prepare_camera(
    predictor: DensityPredictor, camera: Camera, frames: Sequence[Frame], contexts: Sequence[CameraContext]
) -> list[PreparedCamera]:
    """Build a camera's calibration sample at each input scale.

    Args:
        predictor: The model.
        camera: Its early frames, labelled or not, provide the background and the scene descriptor.
        frames: The labelled frames to fit to.
        contexts: One per input scale, with the camera's own first.

    Returns:
        One entry per context.
    """
    true_counts = get_true_counts(frames)
    if not camera.fixed:
        no_background = np.zeros(CALIBRATION_GRID, np.float32)
        density_maps = predict_grid_maps(predictor, contexts[0], frames)
        return [PreparedCamera(contexts[0], CalibrationSample(density_maps, true_counts, no_background))]

    background_frames = _load_background_frames(camera)
    scene = compute_scene_descriptor(background_frames.values())
    true_density_maps = _render_annotations(frames)
    relative_resolution = _compute_relative_resolution(geometry.scale_size(camera.size, contexts[0].input_scale or 1))
    # `frames` come first, because they are distinct.
    all_frames = list(dict.fromkeys([*frames, *background_frames]))
    background_indices = [all_frames.index(frame) for frame in background_frames]

    prepared_cameras = []
    for context in contexts:
        density_maps = predict_grid_maps(predictor, context, all_frames)
        background = estimate_background(density_maps[background_indices])
        sample = CalibrationSample(
            density_maps[: len(frames)], true_counts, background, true_density_maps, relative_resolution
        )
        prepared_cameras.append(PreparedCamera(context, sample, scene))
    return prepared_cameras


def predict_grid_maps(predictor: DensityPredictor, context: CameraContext, frames: Sequence[Frame]) -> GridMaps:
    """Predict density maps, and resample them to the calibration grid.

    In a multi-process job this is a collective operation: each process counts one shard of `frames`.

    Args:
        predictor: The model.
        context: The frames' camera.
        frames: The frames to count.

    Returns:
        One map per frame.
    """

    def predict_shard(shard: Sequence[Frame]) -> GridMaps:
        estimates = raise_errors(count_images(predictor, context, [frame.path for frame in shard]))
        density_maps = [
            geometry.resample_density(estimate.density, CALIBRATION_GRID)
            for estimate in track_progress(estimates, len(shard), context.name)
        ]
        return np.array(density_maps, np.float32).reshape(-1, *CALIBRATION_GRID)

    return distributed.map_across_processes(predict_shard, frames)


def get_true_counts(frames: Sequence[Frame]) -> Counts:
    """Return the totals of labelled `frames`."""
    return np.array([frame.total for frame in frames], np.float32)


def _load_background_frames(camera: Camera) -> dict[Frame, EdgeDescriptor]:
    """Return the readable early frames, or else the first labelled one, with their edge descriptors."""
    descriptors = {}
    for frame in select_reference_frames(camera.frames, BACKGROUND_FRAME_COUNT):
        try:
            descriptors[frame] = compute_edge_descriptor(frame.path)
        except InputError as error:
            log.warning("%s; it is excluded from the background", error)
    if not descriptors:
        frame = camera.labelled_frames[0]
        descriptors[frame] = compute_edge_descriptor(frame.path)
    return descriptors


def _render_annotations(frames: Sequence[Frame]) -> GridMaps | None:
    """Return the point annotations as density maps, or None if some frame has only a total."""
    density_maps = []
    for frame in frames:
        if frame.points is None:
            return None
        grid_points = (frame.points + 0.5) * np.divide(CALIBRATION_GRID, frame.size)[::-1]
        sigmas = np.full(grid_points.shape, _ANNOTATION_SIGMA_CELLS)
        density_maps.append(splat_gaussians(grid_points, sigmas, CALIBRATION_GRID))
    return np.array(density_maps)


def _compute_relative_resolution(working_size: geometry.Size) -> float:
    cell_pixels = math.sqrt(math.prod(working_size) / math.prod(CALIBRATION_GRID))
    return min(1, cell_pixels / _MIN_CELL_PIXELS)

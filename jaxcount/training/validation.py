"""The validation error during training."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcount.data.cameras import Camera, Frame, sample_evenly
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.inference.pipeline import count_images, raise_errors
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.metrics import compute_mae
from jaxcount.models.serialization import Model
from jaxcount.runtime import distributed


class ValidationErrors(NamedTuple):
    """Mean absolute errors, averaged over cameras: of the uncalibrated count, and of each camera's mean true count."""

    model_mae: float
    constant_mae: float


def compute_validation_errors(model: Model, cameras: Sequence[Camera], max_frames: int) -> ValidationErrors:
    """Count evenly spaced labelled frames. This is a collective: every process must call it, and counts a shard.

    Args:
        model: The model to validate.
        cameras: The validation cameras.
        max_frames: The maximum number of frames per camera.

    Returns:
        The same errors in every process.
    """
    predictor = DensityPredictor(model)
    model_errors = []
    constant_errors = []
    for camera in cameras:
        frames = sample_evenly(camera.labelled_frames, max_frames)
        context = build_camera_context(predictor, camera)
        counts = distributed.map_across_processes(partial(_count_frames, predictor, context), frames)
        true_counts = np.array([frame.total for frame in frames])
        model_errors.append(compute_mae(counts, true_counts))
        constant_errors.append(compute_mae(true_counts.mean(), true_counts))
    return ValidationErrors(float(np.mean(model_errors)), float(np.mean(constant_errors)))


def _count_frames(predictor: DensityPredictor, context: CameraContext, frames: Sequence[Frame]) -> np.ndarray:
    estimates = raise_errors(count_images(predictor, context, [frame.path for frame in frames]))
    return np.array([estimate.count for estimate in estimates], np.float32)

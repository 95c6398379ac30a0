"""The calibration pipeline of `calibrate`, `label` and `evaluate`.

`prepare_candidates` runs the network on one camera. `Calibration` does the rest for all cameras together: it selects
the input scales, fits the weights, cross-validates them, and builds the calibrated contexts.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from jaxcount.calibration import scale_search
from jaxcount.calibration.intervals import estimate_interval_scale
from jaxcount.calibration.joint_fit import JointProblem
from jaxcount.calibration.preparation import PreparedCamera, prepare_camera
from jaxcount.calibration.samples import CalibrationSample, Counts, find_outlier_frames
from jaxcount.calibration.summary import CalibrationSummary, CameraSummary, encode_summary
from jaxcount.config.schema import CalibrationConfig, Scale
from jaxcount.data.cameras import Camera, Frame
from jaxcount.inference.calibration_file import save_calibration
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.correction import Correction
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import get_input_scale, needs_scale_selection
from jaxcount.metrics import compute_mae

log = logging.getLogger(__name__)


def prepare_candidates(
    predictor: DensityPredictor,
    camera: Camera,
    frames: Sequence[Frame],
    method: str,
    config: CalibrationConfig,
    scale: Scale,
) -> list[PreparedCamera]:
    """Return a camera's labelled `frames` at each input scale that `method` may select, with the default first."""
    multipliers = config.zooms if method == scale_search.SEARCH_METHOD else ()
    contexts = scale_search.build_candidate_contexts(predictor, camera, scale, multipliers)
    return prepare_camera(predictor, camera, frames, contexts)


class Calibration:
    """A joint fit of the target cameras. Cross-validation repeats the fit, so it runs only when it is needed.

    Args:
        problem: The target cameras' names, and the training cameras.
        candidates_by_camera: Each target camera's result from `prepare_candidates`.
        method: A key of `CALIBRATION_METHODS`.

    Attributes:
        cameras: Each target camera at its selected input scale.
        fit: The weights of the target cameras, then of the training cameras.
    """

    def __init__(
        self, problem: JointProblem, candidates_by_camera: Sequence[Sequence[PreparedCamera]], method: str
    ) -> None:
        self._problem = problem
        self._method = method
        self.cameras = [_select_scale(candidates, method) for candidates in candidates_by_camera]
        self.fit = problem.fit_weights(method, [camera.sample for camera in self.cameras])

    @cached_property
    def held_out_counts(self) -> list[Counts]:
        """Each target camera's cross-validated counts."""
        return self._problem.cross_validate(self._method, [camera.sample for camera in self.cameras])

    def build_correction(self, camera_index: int) -> Correction:
        sample = self.cameras[camera_index].sample
        interval_scale = estimate_interval_scale(sample, self.held_out_counts[camera_index])
        return Correction(self.fit.weights[camera_index], sample.background, interval_scale)

    def build_context(self, camera_index: int) -> CameraContext:
        """Return the calibrated context with which a target camera's frames are counted."""
        camera = self.cameras[camera_index]
        return replace(camera.context, correction=self.build_correction(camera_index), scene=camera.scene)


def calibrate_cameras(
    predictor: DensityPredictor,
    cameras: Sequence[Camera],
    method: str,
    config: CalibrationConfig,
    scale: Scale = "auto",
) -> tuple[list[CameraContext], CalibrationSummary]:
    """Calibrate cameras on all their labelled frames.

    Args:
        predictor: The model.
        cameras: Each has at least one labelled frame.
        method: A key of `CALIBRATION_METHODS`.
        config: The method's settings.
        scale: The input scale factor, or "auto".

    Returns:
        Each camera's calibrated context, and the diagnostics.
    """
    candidates_by_camera = [
        prepare_candidates(predictor, camera, camera.labelled_frames, method, config, scale) for camera in cameras
    ]
    problem = JointProblem([camera.name for camera in cameras], predictor.model.load_training_maps(), config)
    calibration = Calibration(problem, candidates_by_camera, method)

    contexts = []
    camera_summaries = {}
    for index, camera in enumerate(cameras):
        context = calibration.build_context(index)
        if not needs_scale_selection(predictor, context):
            context = replace(context, input_scale=get_input_scale(predictor, context, camera.size))
        contexts.append(context)
        sample = calibration.cameras[index].sample
        is_inlier = ~find_outlier_frames(sample)
        true_counts = sample.true_counts[is_inlier]
        default_sample = candidates_by_camera[index][0].sample
        camera_summaries[camera.name] = CameraSummary(
            frame_count=len(is_inlier),
            input_scale=context.input_scale,
            raw_mae=compute_mae(default_sample.raw_counts[is_inlier], true_counts),
            held_out_mae=compute_mae(calibration.held_out_counts[index][is_inlier], true_counts),
            outlier_frames=_report_outlier_frames(camera.labelled_frames, sample),
        )

    outlier_cameras = [problem.camera_names[index] for index in calibration.fit.outliers]
    similarity = calibration.fit.compute_similarity().astype(float).round(3).tolist()
    return contexts, CalibrationSummary(method, camera_summaries, outlier_cameras, problem.camera_names, similarity)


def calibrate_to_file(
    path: Path,
    predictor: DensityPredictor,
    cameras: Sequence[Camera],
    method: str,
    config: CalibrationConfig,
    scale: Scale = "auto",
) -> CalibrationSummary:
    """Run `calibrate_cameras`, and write the result to `path`. The caller holds `lock_calibration_file(path)`."""
    contexts, summary = calibrate_cameras(predictor, cameras, method, config, scale)
    save_calibration(path, predictor.model, contexts, encode_summary(summary))
    return summary


def _select_scale(candidates: Sequence[PreparedCamera], method: str) -> PreparedCamera:
    if method != scale_search.SEARCH_METHOD:
        return candidates[0]
    return candidates[scale_search.select_candidate([candidate.sample for candidate in candidates])]


def _report_outlier_frames(frames: Sequence[Frame], sample: CalibrationSample) -> list[str]:
    """Log a warning for each outlier frame, and return their names."""
    names = []
    for frame, raw_count, is_outlier in zip(frames, sample.raw_counts, find_outlier_frames(sample), strict=True):
        if is_outlier:
            names.append(frame.path.name)
            log.warning(
                "%s: excluded, because its label of %g is inconsistent with the other frames; the network counts %.0f",
                frame.path,
                frame.total,
                raw_count,
            )
    return names

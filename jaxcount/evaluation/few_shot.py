"""The K-shot protocol: calibrate on K frames from a camera's first third, and score the other two thirds."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxcount.calibration.joint_fit import JointProblem
from jaxcount.calibration.methods import CALIBRATION_METHODS, DEFAULT_METHOD
from jaxcount.calibration.pipeline import Calibration, prepare_candidates
from jaxcount.calibration.preparation import PreparedCamera, get_true_counts
from jaxcount.calibration.samples import Counts, compute_calibrated_counts
from jaxcount.config.schema import Config, EvaluationConfig, Scale
from jaxcount.data.cameras import Camera, Frame
from jaxcount.errors import InputError
from jaxcount.evaluation.localization import DEFAULT_MATCH_DISTANCE, DrawStatistics
from jaxcount.evaluation.methods import (
    CALIBRATED,
    CONSTANT,
    RAW,
    RETRAINING_METHODS,
    SMOOTHED,
    check_methods,
    list_scored_methods,
)
from jaxcount.evaluation.query_prediction import CorrectionParameters, QueryPredictions, predict_query_frames
from jaxcount.evaluation.results import CameraResult, DrawCounts, Evaluation
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.uncertainty import CountSmoother, compute_interval

log = logging.getLogger(__name__)

# Maps a camera that has only its support frames to a predictor that is fine-tuned on them.
type Retrainer = Callable[[Camera], DensityPredictor]


class FewShotSplit(NamedTuple):
    """One support set per draw, and the query frames that all draws share."""

    support_sets: list[list[Frame]]
    query_frames: list[Frame]


def split_camera(camera: Camera, config: EvaluationConfig) -> FewShotSplit:
    """Split a camera's labelled frames. Draw `i` uses the seed `i`.

    Args:
        camera: Its frames are in time order.
        config: The number of shots and of draws.

    Returns:
        The split. With 0 shots, or for unrelated photos, every labelled frame is a query frame.

    Raises:
        InputError: The camera has too few labelled frames.
    """
    frames = camera.labelled_frames
    if config.shots == 0 or not camera.fixed:
        return FewShotSplit([], frames)
    min_frame_count = config.shots + 1 if config.first else 3 * config.shots
    if len(frames) < min_frame_count:
        raise InputError(
            f"{camera.directory}: evaluation.shots={config.shots} requires at least {min_frame_count} "
            f"labelled frames, got {len(frames)}; use fewer shots"
        )
    if config.first:
        return FewShotSplit([frames[: config.shots]], frames[config.shots :])
    support_pool_size = len(frames) // 3
    support_sets = []
    for seed in range(config.draws):
        indices = np.random.default_rng(seed).choice(support_pool_size, config.shots, replace=False)
        support_sets.append([frames[index] for index in sorted(indices)])
    return FewShotSplit(support_sets, frames[support_pool_size:])


def evaluate_cameras(
    predictor: DensityPredictor,
    cameras: Sequence[Camera],
    config: Config,
    retrainers: Mapping[str, Retrainer] = {},
    scale: Scale = "auto",
    match_distance: float = DEFAULT_MATCH_DISTANCE,
) -> Evaluation:
    """Predict every query frame's count and head points with every method.

    Args:
        predictor: The model.
        cameras: The target cameras, which are calibrated jointly. Unrelated photos are only scored uncalibrated.
        config: Its `evaluation` and `calibration` sections are used.
        retrainers: An implementation of each of the `RETRAINING_METHODS` that `config` names.
        scale: The input scale factor, or "auto".
        match_distance: The maximum distance between a predicted and a true head that match, in a frame's pixels.

    Returns:
        The predictions.
    """
    check_methods(config.evaluation.methods)
    splits = [split_camera(camera, config.evaluation) for camera in cameras]
    trained_names = [camera.name for camera in cameras if camera.name in predictor.model.trained_on]
    if trained_names:
        log.warning(
            "the model was trained on cameras named %s, so their scores may be optimistic", ", ".join(trained_names)
        )
    few_shot_splits = {camera: split for camera, split in zip(cameras, splits, strict=True) if split.support_sets}
    evaluation = Evaluation([])
    if few_shot_splits:
        evaluation = _evaluate_few_shot(predictor, few_shot_splits, config, retrainers, scale, match_distance)
    few_shot_results = dict(zip(few_shot_splits, evaluation.cameras, strict=True))
    results = [
        few_shot_results.get(camera) or _evaluate_zero_shot(predictor, camera, scale, match_distance)
        for camera in cameras
    ]
    return replace(evaluation, cameras=results)


def _evaluate_few_shot(
    predictor: DensityPredictor,
    splits: Mapping[Camera, FewShotSplit],
    config: Config,
    retrainers: Mapping[str, Retrainer],
    scale: Scale,
    match_distance: float,
) -> Evaluation:
    candidates_by_camera = [
        _prepare_support_sets(predictor, camera, split, config, scale) for camera, split in splits.items()
    ]
    problem = JointProblem([camera.name for camera in splits], predictor.model.load_training_maps(), config.calibration)
    methods = list_scored_methods(config.evaluation)
    calibrations = {
        method: [Calibration(problem, draw, method) for draw in zip(*candidates_by_camera, strict=True)]
        for method in CALIBRATION_METHODS
        if method == DEFAULT_METHOD or method in methods
    }

    results = []
    for index, (camera, split) in enumerate(splits.items()):
        default_context = candidates_by_camera[index][0][0].context
        evaluator = _CameraEvaluator(
            predictor, camera, index, split, default_context, calibrations, retrainers, scale, match_distance
        )
        results.append(evaluator.evaluate_methods(methods))
    return Evaluation(results, calibrations[DEFAULT_METHOD][0].fit, tuple(problem.camera_names))


def _evaluate_zero_shot(
    predictor: DensityPredictor, camera: Camera, scale: Scale, match_distance: float
) -> CameraResult:
    context = build_camera_context(predictor, camera, scale)
    frames = camera.labelled_frames
    predictions = predict_query_frames(predictor, context, frames, match_distance)
    predicted_counts = {RAW: predictions.raw_counts[None]}
    return CameraResult(camera.name, frames, predicted_counts, context, localization={RAW: predictions.raw_statistics})


def _prepare_support_sets(
    predictor: DensityPredictor, camera: Camera, split: FewShotSplit, config: Config, scale: Scale
) -> list[list[PreparedCamera]]:
    """Return each support set's scale candidates. A frame that is in several sets is counted once."""
    frames = list(dict.fromkeys(frame for support_set in split.support_sets for frame in support_set))
    candidates = prepare_candidates(predictor, camera, frames, DEFAULT_METHOD, config.calibration, scale)
    candidates_by_draw = []
    for support_set in split.support_sets:
        indices = [frames.index(frame) for frame in support_set]
        candidates_by_draw.append([candidate.select_frames(indices) for candidate in candidates])
    return candidates_by_draw


class _DrawPrediction(NamedTuple):
    """One method's result for one support set. `statistics` is None if the method predicts only counts."""

    counts: Counts
    statistics: DrawStatistics | None = None


@dataclass
class _CameraEvaluator:
    """Counts one camera's query frames. The network runs on them once per input scale that some draw selected."""

    predictor: DensityPredictor
    camera: Camera
    camera_index: int
    split: FewShotSplit
    default_context: CameraContext
    # By method, with one entry per draw.
    calibrations: Mapping[str, Sequence[Calibration]]
    retrainers: Mapping[str, Retrainer]
    scale: Scale
    match_distance: float
    _predictions_by_scale: dict[float | None, QueryPredictions] = field(default_factory=dict)

    def evaluate_methods(self, methods: Sequence[str]) -> CameraResult:
        predicted_counts = {}
        localization = {}
        for method in methods:
            draws = self._predict_draws(method)
            predicted_counts[method] = np.array([draw.counts for draw in draws])
            statistics = [draw.statistics for draw in draws if draw.statistics is not None]
            if statistics:
                localization[method] = np.concatenate(statistics)
        context = self.calibrations[DEFAULT_METHOD][0].build_context(self.camera_index)
        coverage = self._compute_coverage(predicted_counts[CALIBRATED])
        return CameraResult(
            self.camera.name, self.split.query_frames, predicted_counts, context, coverage, localization
        )

    def _predict_draws(self, method: str) -> list[_DrawPrediction]:
        support_sets, query_frames = self.split
        if method == RAW:
            predictions = self._predict_query_frames(self.default_context)
            return [_DrawPrediction(predictions.raw_counts, predictions.raw_statistics)]
        if method == CONSTANT:
            mean_counts = [get_true_counts(frames).mean() for frames in support_sets]
            return [_DrawPrediction(np.full(len(query_frames), count)) for count in mean_counts]
        if method == SMOOTHED:
            return [self._predict_smoothed(calibration) for calibration in self.calibrations[DEFAULT_METHOD]]
        if method in RETRAINING_METHODS:
            return [self._predict_retrained(self.retrainers[method], frames) for frames in support_sets]
        calibrations = self.calibrations[DEFAULT_METHOD if method == CALIBRATED else method]
        return [self._predict_calibrated(calibration) for calibration in calibrations]

    def _list_calibrations(self, context: CameraContext) -> list[Calibration]:
        """Return the calibrations, of every method and draw, that selected the input scale of `context`."""
        return [
            calibration
            for draws in self.calibrations.values()
            for calibration in draws
            if calibration.cameras[self.camera_index].context.input_scale == context.input_scale
        ]

    def _get_correction_parameters(self, calibration: Calibration) -> CorrectionParameters:
        return calibration.fit.weights[self.camera_index], calibration.cameras[self.camera_index].sample.background

    def _predict_query_frames(self, context: CameraContext) -> QueryPredictions:
        if context.input_scale not in self._predictions_by_scale:
            corrections = list(map(self._get_correction_parameters, self._list_calibrations(context)))
            self._predictions_by_scale[context.input_scale] = predict_query_frames(
                self.predictor, context, self.split.query_frames, self.match_distance, corrections
            )
        return self._predictions_by_scale[context.input_scale]

    def _predict_calibrated(self, calibration: Calibration) -> _DrawPrediction:
        context = calibration.cameras[self.camera_index].context
        predictions = self._predict_query_frames(context)
        counts = compute_calibrated_counts(predictions.grid_maps, *self._get_correction_parameters(calibration))
        correction_index = self._list_calibrations(context).index(calibration)
        return _DrawPrediction(counts, predictions.corrected_statistics[[correction_index]])

    def _predict_smoothed(self, calibration: Calibration) -> _DrawPrediction:
        smoother = CountSmoother(calibration.build_correction(self.camera_index).interval_scale)
        counts = self._predict_calibrated(calibration).counts
        return _DrawPrediction(np.array([smoother.smooth_count(count) for count in counts]))

    def _predict_retrained(self, retrain: Retrainer, support_set: Sequence[Frame]) -> _DrawPrediction:
        predictor = retrain(self.camera.with_frames(support_set))
        context = build_camera_context(predictor, self.camera, self.scale)
        predictions = predict_query_frames(predictor, context, self.split.query_frames, self.match_distance)
        return _DrawPrediction(predictions.raw_counts, predictions.raw_statistics)

    def _compute_coverage(self, calibrated_counts: DrawCounts) -> float:
        true_counts = get_true_counts(self.split.query_frames)
        is_covered = []
        for calibration, counts in zip(self.calibrations[DEFAULT_METHOD], calibrated_counts, strict=True):
            interval_scale = calibration.build_correction(self.camera_index).interval_scale
            for count, true_count in zip(counts, true_counts, strict=True):
                low, high = compute_interval(count, interval_scale)
                is_covered.append(low <= true_count <= high)
        return float(np.mean(is_covered))

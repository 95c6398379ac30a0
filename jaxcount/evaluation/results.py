"""The predictions of an evaluation, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxcount.calibration.samples import CalibrationFit
from jaxcount.data.cameras import Frame
from jaxcount.evaluation.localization import DrawStatistics, compute_localization_scores
from jaxcount.inference.camera_context import CameraContext
from jaxcount.metrics import Scores, average_scores, compute_scores

type DrawCounts = Float[np.ndarray, "draws frames"]


@dataclass(frozen=True)
class CameraResult:
    """One camera's predictions.

    Attributes:
        name: The camera's name.
        query_frames: The scored frames.
        predicted_counts: By method. A method that uses no labels has one draw.
        context: Calibrated on the first support set, if there is one.
        coverage: The fraction of all draws' prediction intervals that contain the true count.
        localization: By method, for those that predict a density map.
    """

    name: str
    query_frames: list[Frame]
    predicted_counts: dict[str, DrawCounts]
    context: CameraContext
    coverage: float | None = None
    localization: dict[str, DrawStatistics] = field(default_factory=dict)

    @property
    def true_counts(self) -> Float[np.ndarray, " frames"]:
        return np.array([frame.total for frame in self.query_frames])


@dataclass(frozen=True)
class Evaluation:
    """`fit` is the default method's fit to the first support sets, and `fit_camera_names` names its cameras."""

    cameras: list[CameraResult]
    fit: CalibrationFit | None = None
    fit_camera_names: tuple[str, ...] = ()

    def summarize_scores(self) -> dict[str, Any]:
        """Return the JSON object that `jaxcount evaluate --json` prints."""
        methods = dict.fromkeys(method for camera in self.cameras for method in camera.predicted_counts)
        camera_scores = {camera.name: _score_camera(camera) for camera in self.cameras}
        mean_scores = {}
        pooled_scores = {}
        for method in methods:
            cameras = [camera for camera in self.cameras if method in camera.predicted_counts]
            mean_scores[method] = average_scores([camera_scores[camera.name][method] for camera in cameras])
            pooled_scores[method] = _score_method(cameras, method)
        summary: dict[str, Any] = {"cameras": camera_scores, "mean": mean_scores, "pooled": pooled_scores}
        if self.fit is not None:
            calibrated_cameras = [camera for camera in self.cameras if camera.coverage is not None]
            summary["coverage"] = {camera.name: camera.coverage for camera in calibrated_cameras}
        return summary


def _score_camera(camera: CameraResult) -> dict[str, Any]:
    true_counts = camera.true_counts
    scores: dict[str, Any] = {"frames": len(true_counts), "empty_frames": int((true_counts == 0).sum())}
    for method in camera.predicted_counts:
        scores[method] = _score_method([camera], method)
    return scores


def _score_method(cameras: Sequence[CameraResult], method: str) -> Scores:
    """Score the frames of `cameras` as one set."""
    predicted_counts = np.hstack([camera.predicted_counts[method] for camera in cameras])
    scores = compute_scores(predicted_counts, np.concatenate([camera.true_counts for camera in cameras]))
    statistics = [camera.localization[method] for camera in cameras if method in camera.localization]
    if statistics:
        scores |= compute_localization_scores(np.concatenate(statistics, axis=1))
    return scores

"""Runs the network once on the query frames, and keeps only what scoring needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcount.calibration.samples import GridMaps
from jaxcount.data.cameras import Frame
from jaxcount.evaluation.localization import DrawStatistics, FrameStatistics, compute_frame_statistics
from jaxcount.geometry import resample_density
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.correction import CALIBRATION_GRID, Background, CorrectionWeights
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.pipeline import count_images, raise_errors
from jaxcount.inference.postprocessing import correct_density
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.progress import track_progress
from jaxcount.runtime import distributed

type CorrectionParameters = tuple[CorrectionWeights, Background]

_GRID_CELL_COUNT = math.prod(CALIBRATION_GRID)
_FIELD_COUNT = len(FrameStatistics._fields)


class QueryPredictions(NamedTuple):
    """The predictions for one camera's query frames, at one input scale.

    Attributes:
        grid_maps: The uncalibrated density maps, on the calibration grid.
        raw_statistics: The localisation statistics without a correction, as one draw.
        corrected_statistics: The same, with one draw per correction.
    """

    grid_maps: GridMaps
    raw_statistics: DrawStatistics
    corrected_statistics: DrawStatistics

    @property
    def raw_counts(self) -> np.ndarray:
        return self.grid_maps.sum(axis=(1, 2))


def predict_query_frames(
    predictor: DensityPredictor,
    context: CameraContext,
    frames: Sequence[Frame],
    match_distance: float,
    corrections: Sequence[CorrectionParameters] = (),
) -> QueryPredictions:
    """Count `frames`, and compare each full-resolution density map with its point annotations.

    In a multi-process job this is a collective operation: each process counts one shard of `frames`.

    Args:
        predictor: The model.
        context: The frames' camera, uncalibrated.
        frames: The frames to count.
        match_distance: The maximum distance between matched points, in a frame's pixels.
        corrections: The corrections under which the frames are also compared.

    Returns:
        The predictions. The statistics of a frame that has only a total are NaN.
    """
    draw_count = 1 + len(corrections)

    def encode_frame(frame: Frame, estimate: Estimate) -> np.ndarray:
        statistics = np.full((draw_count, _FIELD_COUNT), np.nan)
        if frame.points is not None:
            corrected_maps = (correct_density(estimate.density, *correction) for correction in corrections)
            estimates = [estimate, *(replace(estimate, density=density) for density in corrected_maps)]
            statistics[:] = [
                compute_frame_statistics(draw, frame.points, frame.size, match_distance) for draw in estimates
            ]
        grid_map = resample_density(estimate.density, CALIBRATION_GRID)
        return np.concatenate([grid_map.ravel(), statistics.ravel()], dtype=np.float32)

    def predict_shard(shard: Sequence[Frame]) -> np.ndarray:
        estimates = raise_errors(count_images(predictor, context, [frame.path for frame in shard]))
        tracked_estimates = track_progress(estimates, len(shard), context.name)
        rows = [encode_frame(frame, estimate) for frame, estimate in zip(shard, tracked_estimates, strict=True)]
        return np.array(rows, np.float32).reshape(-1, _GRID_CELL_COUNT + draw_count * _FIELD_COUNT)

    # Processes exchange one array, so a frame's map and its statistics share a row.
    rows = distributed.map_across_processes(predict_shard, frames)
    grid_maps = rows[:, :_GRID_CELL_COUNT].reshape(-1, *CALIBRATION_GRID)
    statistics = rows[:, _GRID_CELL_COUNT:].reshape(-1, draw_count, _FIELD_COUNT).swapaxes(0, 1).copy()
    return QueryPredictions(grid_maps, statistics[:1], statistics[1:])

"""Fits target cameras jointly with a model's training cameras."""

from collections.abc import Sequence

import numpy as np

from jaxcount.calibration.methods import CALIBRATION_METHODS
from jaxcount.calibration.samples import CalibrationFit, CalibrationSample, Counts, find_outlier_frames
from jaxcount.config.schema import CalibrationConfig
from jaxcount.models.serialization import TrainingMaps

_MAX_FOLD_COUNT = 20


class JointProblem:
    """The part of a calibration that is the same for every choice of the target cameras' labelled frames.

    Args:
        target_names: The cameras to calibrate.
        training_maps: The density maps and true counts that the model stores, by camera.
        config: The methods' settings.

    Attributes:
        camera_names: The target cameras, then the training cameras: the order of every fit.
    """

    def __init__(self, target_names: Sequence[str], training_maps: TrainingMaps, config: CalibrationConfig) -> None:
        # The stored labels of a training camera that is also a target would leak into its scores.
        training_names = [name for name in training_maps if name not in target_names]
        self.camera_names = [*target_names, *training_names]
        self._training_samples = [CalibrationSample.from_maps(*training_maps[name]) for name in training_names]
        self._config = config

    def fit_weights(self, method: str, samples: Sequence[CalibrationSample]) -> CalibrationFit:
        """Fit `method` to the target cameras' `samples`, without their outlier frames."""
        return self._run_method(method, _zero_outlier_frames(samples))

    def cross_validate(self, method: str, samples: Sequence[CalibrationSample]) -> list[Counts]:
        """Count each frame with a fit that excludes it: leave-one-out, or 20-fold beyond 20 frames.

        Args:
            method: A key of `CALIBRATION_METHODS`.
            samples: One per target camera.

        Returns:
            Each target camera's held-out counts.
        """
        inlier_samples = _zero_outlier_frames(samples)
        held_out_counts = [np.zeros(len(sample.true_counts)) for sample in samples]
        fold_count = min(_MAX_FOLD_COUNT, max(len(counts) for counts in held_out_counts))
        for fold in range(fold_count):
            fold_masks = [np.arange(len(counts)) % _MAX_FOLD_COUNT == fold for counts in held_out_counts]
            fold_samples = [sample.zero_frames(mask) for sample, mask in zip(inlier_samples, fold_masks, strict=True)]
            fit = self._run_method(method, fold_samples)
            for index, mask in enumerate(fold_masks):
                held_out_counts[index][mask] = samples[index].select_frames(mask).predict_counts(fit.weights[index])
        return held_out_counts

    def _run_method(self, method: str, samples: Sequence[CalibrationSample]) -> CalibrationFit:
        return CALIBRATION_METHODS[method]([*samples, *self._training_samples], self._config)


def _zero_outlier_frames(samples: Sequence[CalibrationSample]) -> list[CalibrationSample]:
    return [sample.zero_frames(find_outlier_frames(sample)) for sample in samples]

import numpy as np
import pytest

from jaxcount.calibration.joint_fit import JointProblem
from jaxcount.config.schema import CalibrationConfig
from tests.support.calibration import make_sample


@pytest.mark.parametrize("frame_count", [5, 23])
def test_cross_validation_excludes_each_frames_fold(frame_count):
    sample = make_sample(frame_count, recall=lambda y: np.full_like(y, 0.5))
    folds = np.arange(frame_count) % 20
    is_used = folds[:, None] != folds[None]
    expected_gains = (is_used @ sample.true_counts + 20) / (is_used @ sample.raw_counts + 20)

    (counts,) = JointProblem(["target"], {}, CalibrationConfig()).cross_validate("gain", [sample])

    np.testing.assert_allclose(counts, expected_gains * sample.raw_counts, rtol=1e-5)


def test_stored_maps_of_a_target_camera_are_excluded():
    sample = make_sample()
    training_maps = dict.fromkeys(["hall", "lobby"], (sample.density_maps, sample.true_counts))

    problem = JointProblem(["lobby"], training_maps, CalibrationConfig())

    assert problem.camera_names == ["lobby", "hall"]
    assert len(problem.fit_weights("gain", [sample]).weights) == 2

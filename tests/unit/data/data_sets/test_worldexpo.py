import numpy as np
import pytest

from jaxcount.data.sources import find_cameras
from tests.support.matlab import WORLDEXPO_CAMERAS, WORLDEXPO_SIZE, write_worldexpo


@pytest.mark.parametrize("split", WORLDEXPO_CAMERAS)
def test_points_roi_and_perspective_are_read_from_both_mat_versions(tmp_path, split):
    expected_roi = np.zeros(WORLDEXPO_SIZE, bool)
    expected_roi[:60, :70] = True

    cameras = find_cameras([write_worldexpo(tmp_path)], split)

    assert tuple(camera.name for camera in cameras) == WORLDEXPO_CAMERAS[split]
    for camera in cameras:
        assert [frame.total for frame in camera.frames] == [0, None, 2, 3, 0, 1, 2, 3]
        assert camera.frames[2].points.tolist() == [[10, 26], [17, 26]]
        np.testing.assert_array_equal(camera.roi(camera.size), expected_roi)
        assert camera.perspective(camera.size)[[0, 40], 7].tolist() == [20, 40]

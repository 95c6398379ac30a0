import numpy as np
import pytest

from jaxcount.data.deinterlacing import deinterlace_plane, has_combing
from tests.support.helpers import make_random_image
from tests.support.video_files import compute_mean_error, weave_fields

PLANE = make_random_image((96, 128))[..., 0]


@pytest.mark.parametrize("shift", [1, 2, 4])
def test_motion_between_fields_is_detected_and_removed(shift):
    woven = weave_fields(PLANE, shift)

    assert has_combing(woven)
    assert compute_mean_error(deinterlace_plane(woven), PLANE) < compute_mean_error(woven, PLANE) / 3


def test_progressive_frame_has_no_combing():
    assert not has_combing(PLANE)


def test_sensor_noise_is_not_combing():
    noise = np.random.default_rng(0).normal(100, 10, (240, 320)).astype(np.uint8)

    assert not has_combing(noise)


def test_static_region_is_unchanged():
    woven = PLANE.copy()
    woven[:, :32] = weave_fields(PLANE, 3)[:, :32]

    np.testing.assert_array_equal(deinterlace_plane(woven)[:, 48:], PLANE[:, 48:])


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (31, 20), (65, 33), (64, 2000)])
def test_top_field_is_kept_at_any_size(size):
    woven = weave_fields(make_random_image(size)[..., 0], 3)

    result = deinterlace_plane(woven)

    assert result.shape == woven.shape
    np.testing.assert_array_equal(result[::2], woven[::2])

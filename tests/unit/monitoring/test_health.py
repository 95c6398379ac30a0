import numpy as np
import pytest

from jaxcount.monitoring.health import check_connection, is_dark
from jaxcount.monitoring.stream_reader import ReaderSnapshot
from tests.support.helpers import make_random_image
from tests.support.live_cameras import add_sensor_noise, draw_clock, make_received_frame

SCENE = make_random_image((12, 16)).repeat(20, axis=0).repeat(20, axis=1)


@pytest.mark.parametrize("noise_sigma", [0, 3, 12])
@pytest.mark.parametrize("level", [0, 22, 35, 70, 255])
def test_a_uniform_frame_with_noise_and_a_clock_is_dark(level, noise_sigma):
    assert is_dark(draw_clock(add_sensor_noise(np.full_like(SCENE, level), noise_sigma), 0))


@pytest.mark.parametrize("noise_sigma", [0, 3, 12])
def test_a_scene_dimmed_to_level_22_is_dark(noise_sigma):
    assert is_dark(add_sensor_noise(SCENE * (22 / SCENE.mean()), noise_sigma))


def test_an_unlit_room_with_a_bright_window_is_dark():
    pixels = add_sensor_noise(np.full_like(SCENE, 22), 4)
    pixels[40:100, 40:110] = 230
    assert is_dark(pixels)


@pytest.mark.parametrize("gain", [1, 0.35])
def test_a_visible_scene_is_not_dark(gain):
    assert not is_dark(add_sensor_noise(SCENE * gain, 4))


def test_brightness_is_judged_inside_the_roi():
    roi = np.zeros(SCENE.shape[:2], bool)
    roi[:60, :80] = True
    pixels = SCENE * roi[..., None]
    assert is_dark(pixels)
    assert not is_dark(pixels, roi)
    assert is_dark(pixels, ~roi)


@pytest.mark.parametrize(
    ("connection_time", "arrival_time", "processed_time", "now", "expected"),
    [
        (100, 100, 0, 100, ("offline", "connecting")),
        (100, 100, 100, 100, None),
        (101, 101, 100, 101, ("offline", "connecting")),
        (200, 200, 101, 200, ("offline", "connecting")),
        (100, 107, 100, 107, None),
        (300, 308, 200, 308, ("stale", "waiting to be counted")),
        (100, 100, 100, 108, ("stale", "no new frame has arrived")),
    ],
)
def test_a_status_holds_only_for_a_recent_frame_of_the_current_connection(
    connection_time, arrival_time, processed_time, now, expected
):
    reader = ReaderSnapshot(make_received_frame(SCENE, arrival_time), connection_time)
    assert check_connection(reader, processed_time, now, interval_seconds=2, stale_after=5) == expected


def test_a_disconnected_camera_is_offline_with_the_readers_error():
    reader = ReaderSnapshot(last_error="the stream ended")
    assert check_connection(reader, 100, 100, interval_seconds=2, stale_after=5) == ("offline", "the stream ended")

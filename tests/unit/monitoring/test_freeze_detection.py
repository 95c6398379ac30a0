"""The freeze check, on real encodes of a synthetic scene."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.monitoring.freeze_detection import update_freeze_state
from tests.support.helpers import make_random_image
from tests.support.live_cameras import detect_freezes, encode_footage, generate_footage, make_received_frame

SCENE = make_random_image((96, 128))
FAST = {"preset": "veryfast", "tune": "zerolatency", "g": "10"}
ENCODINGS = {
    "constant quality": ("libx264", FAST | {"crf": "23"}),
    "low quality, long GOP": ("libx264", FAST | {"crf": "38", "g": "50"}),
    "average bit rate": ("libx264", FAST | {"b": "60k"}),
    "constant bit rate": ("libx264", FAST | {"b": "30k", "maxrate": "30k", "bufsize": "60k"}),
    "Motion JPEG": ("mjpeg", {"qmin": "12", "qmax": "12"}),
}


@pytest.mark.parametrize("has_clock", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_reencoded_frame_is_frozen(tmp_path, encoding, has_clock):
    codec, options = ENCODINGS[encoding]
    path = encode_footage(tmp_path / "a.mkv", generate_footage(SCENE, 30, has_clock=has_clock), options, codec)
    results = detect_freezes([path], frozen_after=3)
    assert not any(results[:5])
    assert all(results[-10:])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_still_scene_with_slight_noise_is_never_frozen(tmp_path, encoding):
    codec, options = ENCODINGS[encoding]
    frames = generate_footage(SCENE, 30, noise_sigma=1, has_clock=True)
    assert not any(detect_freezes([encode_footage(tmp_path / "a.mkv", frames, options, codec)], frozen_after=3))


@pytest.mark.parametrize("seconds", [1, 3])
def test_a_recording_in_a_loop_is_not_frozen(tmp_path, seconds):
    path = encode_footage(tmp_path / "a.mkv", generate_footage(SCENE, seconds, noise_sigma=3), FAST | {"crf": "15"})
    assert not any(detect_freezes([path] * 8, frozen_after=3))


def test_a_freeze_ends_when_sensor_noise_returns(tmp_path):
    frozen = encode_footage(tmp_path / "frozen.mkv", generate_footage(SCENE, 10), FAST)
    live = encode_footage(tmp_path / "live.mkv", generate_footage(SCENE, 10, noise_sigma=2), FAST)
    results = detect_freezes([frozen, live], frozen_after=3)
    assert any(results)
    assert not results[-1]


def test_motion_ends_a_freeze_at_once(tmp_path):
    frozen = encode_footage(tmp_path / "frozen.mkv", generate_footage(SCENE, 7), FAST | {"qp": "25"})
    moved = encode_footage(tmp_path / "moved.mkv", generate_footage(np.roll(SCENE, 9, axis=1), 1), FAST)
    assert detect_freezes([frozen, moved], frozen_after=3)[9:11] == [True, False]


def test_identical_frames_without_keyframes_are_frozen_after_a_minute():
    frame = make_received_frame(SCENE, 0).decoded
    state = None
    for time, expected in ((0, False), (59, False), (61, True)):
        state = update_freeze_state(state, frame, time, frozen_after=15, is_intra_only=False)
        assert state.is_frozen == expected


@given(st.integers(1, 700), st.integers(1, 700))
def test_identical_snapshots_of_any_size_are_frozen(height, width):
    state = None
    for time in (0, 16):
        frame = make_received_frame(np.zeros((height, width, 3), np.uint8), time).decoded
        state = update_freeze_state(state, frame, time, frozen_after=15, is_intra_only=True)
    assert state.is_frozen

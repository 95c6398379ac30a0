"""One camera's monitor with a model, fed by a fake reader; and a real reader on a file."""

import io
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.streams import wait_until, write_clip
from jaxcount import Counter
from jaxcount.data.scene_matching import compute_edge_descriptor
from jaxcount.inference.camera_context import CameraContext
from jaxcount.monitoring.camera_monitor import CameraMonitor, count_cameras
from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.scheduler import Scheduler
from jaxcount.monitoring.stream_reader import ReaderSnapshot, StreamReader
from tests.support.helpers import make_random_image
from tests.support.live_cameras import (
    add_sensor_noise,
    detect_freezes,
    encode_footage,
    generate_footage,
    make_fake_reader,
    make_received_frame,
    process_frame,
)

# Neither timeout can expire on a slow machine.
SITE = SiteConfig((), stale_after=3600, frozen_after=3600)


@pytest.fixture(scope="module")
def counter(tiny_model_directory):
    return Counter.load(tiny_model_directory)


@pytest.fixture(scope="module")
def scene(dataset_directory):
    return np.asarray(Image.open(dataset_directory / "new/yard/frames/frame0.jpg"))


@pytest.fixture
def camera(counter):
    return CameraMonitor(SITE, counter.predictor, CameraContext(), make_fake_reader())


@pytest.fixture
def calibrated_camera(counter, scene):
    context = CameraContext(size=scene.shape[:2], scene=compute_edge_descriptor(scene))
    return CameraMonitor(SITE, counter.predictor, context, make_fake_reader())


def test_a_camera_without_a_frame_is_offline(camera):
    count_cameras([camera])
    assert camera.get_status().state == "offline"
    assert not camera.has_new_frame()


def test_blur_removes_detail_from_overlay(counter, camera, scene):
    def measure_detail(monitor):
        overlay = monitor.encode_overlay(process_frame(monitor, scene), 640)
        return np.abs(np.diff(np.asarray(Image.open(io.BytesIO(overlay)), float), axis=1)).mean()

    blurred_camera = CameraMonitor(replace(SITE, blur=True), counter.predictor, CameraContext(), make_fake_reader())
    assert measure_detail(blurred_camera) < 0.7 * measure_detail(camera)


def test_a_status_is_one_object_until_the_next_count(camera, scene):
    status = process_frame(camera, scene)
    assert camera.get_status() is status
    assert not camera.has_new_frame()


def test_cameras_in_one_batch_get_their_own_counts(counter, scene):
    frames = [scene, scene[:64, :80], scene[::-1]]
    cameras = [CameraMonitor(SITE, counter.predictor, CameraContext(), make_fake_reader()) for _ in frames]
    for camera, pixels in zip(cameras, frames, strict=True):
        camera.reader.snapshot = ReaderSnapshot(make_received_frame(pixels, time.monotonic()))
    count_cameras(cameras)
    counts = [camera.get_status().estimate.count for camera in cameras]
    assert counts == pytest.approx([counter.count(pixels).count for pixels in frames], rel=1e-3)


def test_references_follow_the_brightness(camera, counter, scene):
    for pixels in (scene, *[scene // 2] * 6):
        process_frame(camera, pixels)
    bright_features = counter.predictor.encode_reference(scene)
    dim_features = counter.predictor.encode_reference(scene // 2)
    error = np.abs(camera.context.references.features - dim_features).mean()
    assert error < 0.2 * np.abs(bright_features - dim_features).mean()


def test_references_are_replaced_when_a_camera_returns_dark_at_another_size(camera, counter, scene):
    smaller_scene = scene[:64, :80]
    for pixels in (scene, 0 * smaller_scene, smaller_scene):
        status = process_frame(camera, pixels)
    assert status.estimate.count == pytest.approx(counter.count(smaller_scene).count)
    assert camera.context.references.features.shape[:2] == (8, 10)


def test_a_live_camera_is_moved_on_the_third_mismatch(calibrated_camera, scene):
    shifted_scene = np.roll(scene, 20, axis=1)
    statuses = [process_frame(calibrated_camera, pixels) for pixels in (scene, *[shifted_scene] * 3, scene)]
    assert [status.state for status in statuses] == ["live", "live", "live", "moved", "live"]
    assert statuses[1].estimate.flags == ["scene_mismatch"]


def test_a_camera_that_starts_with_another_view_is_moved_at_once(calibrated_camera, scene):
    assert process_frame(calibrated_camera, np.roll(scene, 20, axis=1)).state == "moved"


@pytest.mark.parametrize("noise_sigma", [2, 8])
def test_a_calibrated_camera_is_dark_when_the_lights_go_out(calibrated_camera, scene, noise_sigma):
    process_frame(calibrated_camera, scene)
    for seed in range(4):
        status = process_frame(calibrated_camera, add_sensor_noise(scene * (22 / scene.mean()), noise_sigma, seed))
        assert status.state == "dark"
        assert status.estimate is None


def test_the_scale_is_selected_again_when_the_frame_size_changes(real_data, optimized_compiler):
    counter = Counter.load()
    image = Image.open(min((real_data / "new/mall/frames").iterdir()))
    expected = counter.count(image)
    camera = CameraMonitor(SITE, counter.predictor, CameraContext(), make_fake_reader())
    for factor in (3, 1):
        enlarged_image = image.resize((factor * image.width, factor * image.height), Image.Resampling.BICUBIC)
        estimate = process_frame(camera, np.asarray(enlarged_image)).estimate
        assert estimate.size == expected.size
        assert estimate.count == pytest.approx(expected.count, rel=0.1)


@pytest.mark.parametrize(("noise_sigma", "expected"), [(0, True), (1, False)])
@pytest.mark.parametrize("rate_control", [{"crf": "35"}, {"b": "60k"}])
def test_a_real_room_at_a_low_bit_rate_is_frozen_only_without_sensor_noise(
    real_data, tmp_path, rate_control, noise_sigma, expected
):
    room = np.asarray(Image.open(min((real_data / "known/scut_1_401/frames").iterdir())).resize((256, 144)))
    frames = generate_footage(room, 40, noise_sigma, has_clock=True)
    path = encode_footage(tmp_path / "a.mkv", frames, {"preset": "veryfast", "g": "20"} | rate_control)
    assert any(detect_freezes([path], frozen_after=5, frame_step=21)) == expected


def test_a_reader_paces_a_recording_and_keeps_only_its_latest_frame(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [make_random_image((48, 64), seed) for seed in range(600)])
    reader = StreamReader("a", clip, Scheduler(interval_seconds=2), poll_seconds=1)
    start_time = time.monotonic()
    reader.start()
    try:
        wait_until(lambda: reader.snapshot.latest_frame and reader.snapshot.latest_frame.decoded.number >= 5)
        assert reader.snapshot.latest_frame.arrival_time - start_time >= 0.49
    finally:
        reader.stop()

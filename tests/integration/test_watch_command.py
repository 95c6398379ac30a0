"""`watch` and its service, in this process."""

import threading
from contextlib import closing

import numpy as np
import pytest

from benchmarks.streams import write_clip
from jaxcount.inference.calibration_file import save_calibration
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.correction import CALIBRATION_GRID, COMPONENTS, Correction
from jaxcount.models.serialization import load_model
from jaxcount.monitoring.config import CameraConfig, SiteConfig, load_site_config
from jaxcount.monitoring.service import MonitoringService
from tests.support.helpers import make_random_image


@pytest.mark.parametrize(
    ("camera_keys", "cause"),
    [
        ('sorce = "x"', "did you mean 'cameras.0.source'"),
        ('source = ["rtsp://me:secret@127.0.0.1"]', "must be a string"),
        ('source = "rstp://me:secret@127.0.0.1"', "start with rtsp://"),
        ('source = "me:secret/secret@127.0.0.1/a"', "start with rtsp://"),
        ('source = "rstp://me:${PASSWORD}@127.0.0.1/a"', "rstp://me:${PASSWORD}@127.0.0.1/a"),
        ('source = "me:${PASSWORD}@127.0.0.1/a"', "me:${PASSWORD}@127.0.0.1/a"),
        ('source = "127.0.0.1/a?pwd=${PASSWORD}"', "127.0.0.1/a?pwd=${PASSWORD}: is not an existing file"),
        ('source = "127.0.0.1/a?auth=secret"', "is not an existing file"),
        ('source = "${MISTYPED_URL}"', "${MISTYPED_URL}: is not an existing file"),
        ('source = "rtsp://me:${UNSET}@127.0.0.1"', "UNSET is not set"),
        ('source = "gone.mp4"', "gone.mp4: is not an existing file"),
        ('source = "site.toml", ca_file = "gone.pem"', "gone.pem"),
        ('source = "site.toml", ca_file = "site.toml"', "PEM"),
        ('source = "site.toml", zones = [{name = "z", polygon = [[0, 0], [9, 0], [9, 9]]}]', "size"),
        (
            'source = "site.toml", zones = [{name = "z", polygon = [[0, 0], [1, 1], [1, 0], [0, 1]]}]',
            "edges that cross",
        ),
    ],
)
def test_an_invalid_camera_is_rejected_before_anything_is_written(
    tiny_model_directory, tmp_path, run_cli, monkeypatch, camera_keys, cause
):
    monkeypatch.setenv("PASSWORD", "secret")
    monkeypatch.setenv("MISTYPED_URL", "rstp://me:secret@127.0.0.1")
    config_path = tmp_path / "site.toml"
    config_path.write_text(f'model = "{tiny_model_directory}"\ncameras = [{{name = "a", {camera_keys}}}]')

    result = run_cli("watch", "--config", config_path)

    assert result.exit_code == 2
    assert cause in result.stderr
    assert "secret" not in result.stderr
    assert list(tmp_path.iterdir()) == [config_path]


def test_a_cameras_scale_overrides_the_commands(tiny_model_directory, tmp_path):
    (tmp_path / "a.mp4").touch()
    cameras = 'cameras = [{name = "a", source = "a.mp4", scale = 0.25}, {name = "b", source = "a.mp4"}]'
    (tmp_path / "site.toml").write_text(f'model = "{tiny_model_directory}"\n{cameras}')
    service = MonitoringService(load_site_config(tmp_path / "site.toml"), 0.5)
    image = make_random_image((192, 256))
    with closing(service.history):
        assert service.count_image(image, "a").size == (48, 64)
        assert service.count_image(image, "b").size == (96, 128)


def test_the_default_model_is_loaded_once_for_calibrated_and_uncalibrated_cameras(tmp_path):
    source = tmp_path / "a.mp4"
    source.touch()
    calibration = tmp_path / "calibration"
    weights = np.ones((len(COMPONENTS), *CALIBRATION_GRID), np.float32)
    correction = Correction(weights, np.zeros(CALIBRATION_GRID, np.float32), interval_scale=1)
    context = CameraContext("a", (96, 128), correction=correction, input_scale=1)
    save_calibration(calibration, load_model("light"), [context], {})
    cameras = CameraConfig("a", str(source), str(calibration)), CameraConfig("b", str(source))
    service = MonitoringService(SiteConfig(cameras, history=str(tmp_path / "history")))
    with closing(service.history):
        assert service.cameras["a"].predictor is service.cameras["b"].predictor


def test_an_exception_in_a_counting_thread_ends_the_service(tiny_model_directory, tmp_path, monkeypatch):
    source = write_clip(tmp_path / "a.mp4", [make_random_image((48, 64))] * 3)
    site = SiteConfig((CameraConfig("a", str(source)),), model=str(tiny_model_directory), history=str(tmp_path / "h"))
    service = MonitoringService(site)
    monkeypatch.setattr("jaxcount.monitoring.service.count_cameras", lambda _: 1 / 0)
    with service.start(), pytest.raises(ZeroDivisionError):
        service.run(threading.Event())

import numpy as np
import pytest

from jaxcount import Zone
from jaxcount.data.sources import find_cameras
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import build_camera_context, resolve_zones
from jaxcount.inference.pipeline import count_image
from tests.support.counting import UNIT_SQUARE
from tests.support.helpers import write_camera

CALIBRATED_CONTEXT = CameraContext(size=(96, 128), zones=(Zone("door", UNIT_SQUARE), Zone("hall", UNIT_SQUARE)))


@pytest.fixture
def camera_directory(tmp_path):
    return write_camera(tmp_path / "lobby", {"0.png": [], "1.png": []}, (96, 128))


def count_first_frame(counter, camera_directory, zones=None):
    (camera,) = find_cameras([camera_directory], None)
    context = build_camera_context(counter.predictor, camera, zones=zones)
    return count_image(counter.predictor, context, camera.frames[0].path)


def test_zones_use_the_cameras_perspective_map(counter, camera_directory):
    np.save(camera_directory / "perspective.npy", np.full((96, 128), 16.0))
    estimate = count_first_frame(counter, camera_directory, [Zone("all", UNIT_SQUARE)])
    # From directly above at 16 pixels per metre, the frame covers 8 m by 6 m.
    assert estimate.zones["all"].density == pytest.approx(estimate.count / 48, rel=1e-4)


def test_perspective_map_is_not_read_without_zones(counter, camera_directory):
    expected = count_first_frame(counter, camera_directory)
    (camera_directory / "perspective.npy").write_text("corrupt")
    assert count_first_frame(counter, camera_directory).count == expected.count


def test_directory_zones_replace_the_calibrations_and_an_override_replaces_both(camera_directory):
    (camera_directory / "zones.csv").write_text("zone,x,y\nstairs,0,0\nstairs,64,0\nstairs,64,48\n")
    (camera,) = find_cameras([camera_directory], None)
    assert resolve_zones(CALIBRATED_CONTEXT, camera) == (Zone("stairs", [(0, 0), (0.5, 0), (0.5, 0.5)]),)
    assert resolve_zones(CALIBRATED_CONTEXT, camera, override=[]) == ()


def test_an_added_zone_replaces_the_zone_of_the_same_name():
    door = Zone("door", UNIT_SQUARE, area=2)
    assert resolve_zones(CALIBRATED_CONTEXT, additions=[door]) == (Zone("hall", UNIT_SQUARE), door)

import numpy as np
import pytest

from jaxcount import Zone, density_map
from jaxcount.inference.zone_statistics import ZoneAggregator, downsample_perspective
from tests.support.counting import UNIT_SQUARE

SIZE = (480, 640)
FOCAL_LENGTH = 0.71 * 640
CAMERA_HEIGHT = 6
TILT = np.radians(35)


def project_ground_points(points):
    """Return the pixels at which a pinhole camera images (lateral, forward) positions in metres."""
    lateral, forward = np.transpose(points)
    depth = forward * np.cos(TILT) + CAMERA_HEIGHT * np.sin(TILT)
    vertical = CAMERA_HEIGHT * np.cos(TILT) - forward * np.sin(TILT)
    return np.column_stack([320 + FOCAL_LENGTH * lateral / depth, 240 + FOCAL_LENGTH * vertical / depth])


def measure_zones(zones, pixels_per_metre_by_row, density, stride):
    perspective = downsample_perspective(np.tile(pixels_per_metre_by_row[:, None], SIZE[1]))
    return ZoneAggregator(zones, None, perspective, SIZE, SIZE, stride).measure_zones(density)


def test_densities_match_the_ground_of_a_pinhole_camera():
    pixels_per_metre = ((np.arange(480) + 0.5 - 240) * np.cos(TILT) + FOCAL_LENGTH * np.sin(TILT)) / CAMERA_HEIGHT
    zone = Zone.drawn("square", project_ground_points([(-3, 6), (3, 6), (3, 12), (-3, 12)]), SIZE)
    # One person in each of 36 square metres, and a cluster of 9 at (1, 8).
    uniform_crowd = np.mgrid[-2.5:3, 6.5:12].reshape(2, -1).T
    cluster = np.mgrid[0.8:1.3:0.2, 7.8:8.3:0.2].reshape(2, -1).T
    density = density_map(project_ground_points([*uniform_crowd, *cluster]), SIZE, 4, sigma=2)

    statistics = measure_zones([zone], pixels_per_metre, density, 4)["square"]

    assert statistics.count == pytest.approx(45, rel=0.03)
    assert statistics.density == pytest.approx(45 / 36, rel=0.03)
    assert statistics.peak == pytest.approx((9 + 4) / 4, rel=0.15)
    assert np.abs(statistics.spot - project_ground_points([(1, 8)])).max() < 15


def test_pixels_above_the_horizon_do_not_lower_the_density():
    zones = [Zone("all", UNIT_SQUARE), Zone("ground", [(0, 0.3), (1, 0.3), (1, 1), (0, 1)])]
    pixels_per_metre = np.maximum(np.arange(480.0) - 144, 1) / 3
    statistics = measure_zones(zones, pixels_per_metre, density_map([(300, 400)] * 20, SIZE, 8), 8)
    assert statistics["all"].density == pytest.approx(statistics["ground"].density, rel=0.1)

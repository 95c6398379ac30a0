import numpy as np
import pytest

from jaxcount import Estimate, Zone
from jaxcount.geometry import compute_grid_size
from jaxcount.inference.overlay import draw_overlay
from jaxcount.inference.zone_statistics import ZoneCount
from tests.support.counting import UNIT_SQUARE


@pytest.mark.parametrize(
    ("size", "expected_size_wh"),
    [((1, 5000), (2048, 1)), ((5000, 1), (1, 2048)), ((1, 1), (1, 1)), ((2, 70_000), (2048, 1))],
)
def test_an_image_of_any_aspect_ratio_has_an_overlay(size, expected_size_wh):
    estimate = Estimate(0, np.zeros(compute_grid_size(size, 8)), size, 8, zones={"all": ZoneCount(0)})
    overlay = draw_overlay(np.zeros((*size, 3), np.uint8), estimate, [Zone("all", UNIT_SQUARE)])
    assert overlay.size == expected_size_wh

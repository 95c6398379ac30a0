import io

import numpy as np

from jaxcount.inference.estimate import Estimate
from jaxcount.reporting.heat_map import HeatMapBuilder
from tests.support.counting import read_pixels

GREY_IMAGE = np.full((64, 64, 3), 100, np.uint8)


def make_estimate(row, column, side=64, flags=()):
    density = np.zeros((side // 8, side // 8))
    density[row, column] = 1
    return Estimate(1, density, (side, side), 8, flags=list(flags))


def test_heat_map_shows_reliable_frames_of_any_scale():
    builder = HeatMapBuilder()
    builder.add_frame(GREY_IMAGE, make_estimate(1, 6))
    builder.add_frame(GREY_IMAGE, make_estimate(12, 2, side=128))
    builder.add_frame(GREY_IMAGE, make_estimate(4, 4, flags=["too_dark"]))

    pixels = read_pixels(io.BytesIO(builder.build_heat_map(should_blur=False).jpeg))

    is_hot = pixels[4::8, 4::8, 0] > 180
    assert np.argwhere(is_hot).tolist() == [[1, 6], [6, 1]]

import numpy as np
import pytest

from jaxcount import InputError
from jaxcount.data.perspective import fit_perspective_to_heights, fit_perspective_to_neighbours, load_perspective_map


def test_fit_to_heights_is_linear_in_the_row(tmp_path):
    (tmp_path / "heights.csv").write_text("Head Y,Foot Y\n10,45\n110,215\n")

    perspective = fit_perspective_to_heights(tmp_path / "heights.csv", (240, 30))

    assert perspective[[10, 60, 110], 5] == pytest.approx([20, 40, 60])


def test_fit_to_neighbours_grows_with_their_spacing():
    frame_points = [np.array([(x * (y / 10), y) for x in range(30)]) for y in (100, 200, 300)]

    perspective = fit_perspective_to_neighbours(frame_points, (400, 900), c1=0.12, sigma=6)

    assert 0.12 * perspective[[100, 300], 0] == pytest.approx([0.3 * 10 * 4 / 3, 0.3 * 30 * 4 / 3], rel=0.02)


@pytest.mark.parametrize("dtype", ["bool", "complex128", "<U1"])
def test_map_of_a_non_numeric_dtype_is_rejected(tmp_path, dtype):
    np.save(tmp_path / "perspective.npy", np.ones((6, 8), dtype))

    with pytest.raises(InputError, match=f"perspective.npy.*dtype {dtype}"):
        load_perspective_map(tmp_path / "perspective.npy", (6, 8))

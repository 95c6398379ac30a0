import pytest
from scipy.io import savemat

from tests.support.datasets import read_points, write_image


@pytest.mark.parametrize("split_name", ["Train", "Test"])
def test_qnrf_splits_are_disjoint(tmp_path, split_name):
    for name in ("Train", "Test"):
        write_image(tmp_path / f"QNRF/{name}/img.{name}.jpg")
        savemat(tmp_path / f"QNRF/{name}/img.{name}_ann.mat", {"annPoints": [[4, 5], [21.5, 31]]})

    points = read_points(tmp_path, split_name.lower())

    assert points == {f"QNRF_{split_name}": {f"img.{split_name}": [[3, 4], [20.5, 30]]}}

import numpy as np
import pytest

from jaxcount.data.sources import find_cameras
from tests.support.datasets import read_points, write_files


@pytest.fixture
def root(tmp_path):
    files = {
        "images/1.jpg": None,
        "images/2.jpg": None,
        "gt/1.txt": "3 4 4 9 1 0\r\n20.5 30 0 0 3 1\r\n",
        "gt/2.txt": "",
    }
    for split in ("train", "val", "test"):
        write_files(tmp_path / "jhu" / split, files)
    return tmp_path / "jhu"


@pytest.mark.parametrize("split", ["train", "test"])
def test_requested_split_is_read_with_its_empty_images(root, split):
    assert read_points(root, split) == {f"jhu_{split}": {"1": [[3, 4], [20.5, 30]], "2": []}}


def test_split_directory_overrides_the_requested_split(root):
    assert list(read_points(root / "val", "test")) == ["jhu_val"]


def test_head_size_is_the_geometric_mean_of_the_box_sides(root):
    (camera,) = find_cameras([root], "train")

    np.testing.assert_equal(camera.frames[0].head_sizes, [6, np.nan])

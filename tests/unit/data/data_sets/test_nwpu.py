import numpy as np
import pytest
from scipy.io import savemat

from jaxcount.data.sources import find_cameras
from tests.support.datasets import read_points, write_files

pytestmark = pytest.mark.parametrize("label_format", ["mats", "jsons"])


def write_labels(root, label_format, stem, **arrays):
    """Write the 0-based `points` and, if given, `boxes`."""
    if label_format == "jsons":
        write_files(root, {f"jsons/{stem}.json": {"human_num": len(arrays["points"]), **arrays}})
        return
    (root / "mats").mkdir(exist_ok=True)
    savemat(root / f"mats/{stem}.mat", {f"ann{name.title()}": np.add(value, 1) for name, value in arrays.items()})


def test_splits_follow_the_lists(tmp_path, label_format):
    root = tmp_path / "nwpu"
    for number, split in enumerate(("train", "val", "test"), start=1):
        write_files(root, {f"images_part{number}/000{number}.jpg": None, f"{split}.txt": f"000{number} 1 2\n"})
    write_labels(root, label_format, "0001", points=[[3, 4], [20.5, 30]])
    write_labels(root, label_format, "0002", points=[])

    assert read_points(root, "train") == {"nwpu_train": {"0001": [[3, 4], [20.5, 30]]}}
    assert read_points(root, "test") == {"nwpu_val": {"0002": []}}


def test_head_size_comes_from_the_box_around_each_point(tmp_path, label_format):
    write_files(tmp_path, {"images/1.jpg": None})
    write_labels(tmp_path, label_format, "1", points=[[10, 12], [40, 30]], boxes=[[8, 8, 12, 17], [1, 1, 5, 5]])

    (camera,) = find_cameras([tmp_path], None)

    np.testing.assert_equal(camera.frames[0].head_sizes, [6, np.nan])

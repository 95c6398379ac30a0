import pytest

from jaxcount import InputError
from jaxcount.data.sources import find_cameras
from tests.support.matlab import write_shanghaitech


@pytest.mark.parametrize("label_directory_name", ["ground_truth", "ground-truth"])
def test_splits_are_read_as_photos_with_zero_based_points(tmp_path, label_directory_name):
    root = write_shanghaitech(tmp_path / "part_A", label_directory_name)

    (train_camera,) = find_cameras([root], "train")
    (test_camera,) = find_cameras([root], "test")

    assert not train_camera.fixed
    assert [frame.total for frame in train_camera.frames] == [1, 2, 3]
    assert train_camera.frames[0].points.tolist() == [[0, 10]]
    assert len(test_camera.frames) == 2


def test_truncated_label_file_is_named_in_the_error(tmp_path):
    root = write_shanghaitech(tmp_path / "part_A")
    path = root / "train_data/ground_truth/GT_IMG_2.mat"
    path.write_bytes(path.read_bytes()[:150])

    with pytest.raises(InputError, match=r"GT_IMG_2\.mat"):
        find_cameras([root], "train")

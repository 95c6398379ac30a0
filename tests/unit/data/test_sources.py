import pytest

from jaxcount import InputError
from jaxcount.data.sources import find_cameras
from tests.support.helpers import write_camera


def write_cameras(root, *relative_paths):
    for relative_path in relative_paths:
        write_camera(root / relative_path, {"1.jpg": [(1, 1)]})


def find_camera_names(root, split=None):
    return [camera.name for camera in find_cameras([root], split)]


def test_directory_without_cameras_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path}: no frames found"):
        find_cameras([tmp_path], "train")


def test_unknown_home_directory_is_a_missing_directory():
    with pytest.raises(InputError, match="~no-such-user/a: no such directory"):
        find_cameras(["~no-such-user/a"], None)


def test_duplicate_camera_names_are_rejected(tmp_path):
    write_cameras(tmp_path, "lobby", "annex/lobby")

    with pytest.raises(InputError, match="share a name"):
        find_cameras([tmp_path], "train")


@pytest.mark.parametrize("depth", [5, 30])
def test_deeply_nested_camera_is_found_beside_a_shallow_one(tmp_path, depth):
    write_cameras(tmp_path, "shallow", "d/" * (depth - 1) + "deep")

    assert find_camera_names(tmp_path) == ["deep", "shallow"]


def test_camera_inside_a_camera_is_reported(tmp_path, caplog):
    write_cameras(tmp_path, "outer", "outer/annex/inner")

    assert find_camera_names(tmp_path) == ["outer"]
    assert "inner: this camera is skipped" in caplog.text


@pytest.mark.parametrize(
    ("train_name", "val_name"), [("train", "valid"), ("train2017", "val2017"), ("obj_train_data", "obj_valid_data")]
)
@pytest.mark.parametrize(("split", "expected"), [("train", ["a"]), ("test", ["b"]), (None, ["a", "b"])])
def test_validation_split_replaces_a_missing_test_split(tmp_path, train_name, val_name, split, expected):
    write_cameras(tmp_path, f"{train_name}/a", f"{val_name}/b")

    assert find_camera_names(tmp_path, split) == expected


def test_camera_names_that_resemble_splits_are_not_splits(tmp_path):
    write_cameras(tmp_path, "test", "train_station")

    assert find_camera_names(tmp_path, "train") == ["test", "train_station"]

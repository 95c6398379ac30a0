"""The dataset readers on published files, against direct reads of the same files."""

import numpy as np
from scipy.io import loadmat

from jaxcount.data.sources import find_cameras
from tests.support.helpers import summarize_cameras


def find_training_camera(root, name):
    return next(camera for camera in find_cameras([root], "train") if camera.name == name)


def test_shanghaitech(real_data):
    (camera,) = find_cameras([real_data / "shanghaitech/part_B_final"], "train")
    locations = loadmat(camera.directory / "ground_truth/GT_IMG_10.mat")["image_info"][0, 0]["location"][0, 0]

    assert len(camera.labelled_frames) == 400
    np.testing.assert_allclose(camera.frames[9].points, np.clip(locations - 1, 0, (1023, 767)))


def test_camera_directories(real_data):
    cameras = find_cameras([real_data / "known"], "train")

    assert len(cameras) == 15
    assert sum(len(camera.labelled_frames) for camera in cameras) == 937


def test_mall(real_data):
    root = real_data / "native/mall_dataset"
    ground_truth = loadmat(root / "mall_gt.mat")
    mask = loadmat(root / "perspective_roi.mat")["roi"][0, 0]["mask"]

    (camera,) = find_cameras([root], "train")

    assert [len(frame.annotated_points) for frame in camera.frames] == ground_truth["count"][:5, 0].tolist()
    np.testing.assert_array_equal(camera.frames[3].annotated_points, ground_truth["frame"][0, 3]["loc"][0, 0] - 1)
    np.testing.assert_array_equal(camera.roi(camera.size), mask > 0)
    assert camera.fixed
    assert camera.perspective is None
    assert len(camera.missing_frames) == 1995


def test_mot(real_data):
    camera = find_training_camera(real_data / "native", "TUD-Stadtmitte")
    (reference,) = find_cameras([real_data / "known/tud_stadtmitte"], "train")

    np.testing.assert_allclose(camera.frames[0].points, reference.frames[0].points, atol=0.06)


def test_ucf_cc_50(real_data):
    assert find_training_camera(real_data / "native", "ucf_cc_50").frames[0].total == 4633


def test_beijing_brt(real_data):
    cameras = {camera.name: camera for camera in find_cameras([real_data / "native"], "train")}
    frame = cameras["beijing_brt_train"].frames[0]
    locations = loadmat(frame.path.parent.with_name("ground_truth") / f"{frame.path.stem}.mat")["loc"]

    np.testing.assert_array_equal(frame.annotated_points, locations - 1)
    assert "beijing_brt_test" not in cameras


def test_import_preserves_published_datasets(real_data, tmp_path, run_cli):
    assert run_cli("import", real_data / "native", "--out", tmp_path).exit_code == 0

    for split in ("train", "test"):
        expected = summarize_cameras(find_cameras([real_data / "native"], split))
        assert summarize_cameras(find_cameras([tmp_path], split)) == expected

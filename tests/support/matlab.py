"""Writers of datasets with MATLAB labels, in their published layouts."""

import h5py
import numpy as np
from scipy.io import savemat

from tests.support.datasets import write_image

WORLDEXPO_SIZE = (64, 80)
WORLDEXPO_CAMERAS = {"train": ("100156", "100400", "200247"), "test": ("104207", "500717")}


def save_mat_version_73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            matrix = np.atleast_2d(value)
            if matrix.size:
                file[name] = matrix.T
            else:
                file[name] = np.array(matrix.shape, np.uint64)
                file[name].attrs["MATLAB_empty"] = np.uint8(1)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def make_worldexpo_points(frame_index):
    """Return `frame_index % 4` 1-based points in the ROI, and if that is two or more, one point outside it."""
    head_count = frame_index % 4
    points = [(11 + 7 * head_index, 21 + 3 * frame_index) for head_index in range(head_count)]
    if head_count > 1:
        points.append((78, 5))
    return np.array(points, float)


def write_worldexpo(root):
    """Every second camera uses MAT 7.3 files."""
    for split, names in WORLDEXPO_CAMERAS.items():
        for index, name in enumerate(names):
            write_worldexpo_camera(root, split, name, save_mat_version_73 if index % 2 else savemat)
    return root


def write_worldexpo_camera(root, split, name, save_mat):
    image_directory = root / f"{split}_frame" / ("" if split == "train" else name)
    label_directory = root / f"{split}_label" / name
    perspective_directory = root / f"{split}_perspective"
    label_directory.mkdir(parents=True)
    perspective_directory.mkdir(exist_ok=True)
    roi_vertices = {
        "maskVerticesXCoordinates": [[1.0], [70], [70], [1]],
        "maskVerticesYCoordinates": [[1.0], [1], [60], [60]],
    }
    save_mat(label_directory / "roi.mat", roi_vertices)
    row_indices = np.indices(WORLDEXPO_SIZE)[0]
    save_mat(perspective_directory / f"{name}.mat", {"pMap": 20 + 0.5 * row_indices})
    for frame_index in range(8):
        stem = f"{name}_A02.IndiaWE-03-S20100626.080000_{frame_index}"
        write_image(image_directory / f"{stem}.jpg", int(name) + frame_index, WORLDEXPO_SIZE)
        # One frame is unlabelled, so that matching labels by order would fail.
        if frame_index != 1:
            save_mat(label_directory / f"{stem}.mat", {"point_position": make_worldexpo_points(frame_index)})


def write_shanghaitech(root, label_directory_name="ground_truth"):
    """Image n has n heads, all at the 1-based position (1, 11)."""
    for split_name, image_count in (("train_data", 3), ("test_data", 2)):
        label_directory = root / split_name / label_directory_name
        label_directory.mkdir(parents=True)
        for number in range(1, image_count + 1):
            write_image(root / split_name / f"images/IMG_{number}.jpg", number + image_count * 10, (40 + number, 50))
            cell = np.empty((1, 1), object)
            cell[0, 0] = {"location": np.full((number, 2), (1.0, 11.0)), "number": number}
            savemat(label_directory / f"GT_IMG_{number}.mat", {"image_info": cell})
    return root

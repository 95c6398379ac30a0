"""ShanghaiTech: train_data/ and test_data/, each with images/ and ground_truth/."""

from pathlib import Path

from jaxcount.data.cameras import Camera, Split
from jaxcount.data.data_sets.label_files import assemble_from_label_files, create_photo_camera, index_label_files
from jaxcount.data.data_sets.matfiles import read_points
from jaxcount.data.filesystem import find_directory, list_images
from jaxcount.geometry import Points


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read one split directory as unrelated photos."""
    image_directory = find_directory(directory, "images")
    label_directory = find_directory(directory, "ground_truth", "ground-truth")
    if not image_directory or not label_directory:
        return []
    camera = create_photo_camera(directory)
    label_files = index_label_files(label_directory, ".mat", prefix="GT_")
    return [assemble_from_label_files(camera, list_images(image_directory), label_files, _read_annotations)]


def _read_annotations(path: Path) -> Points:
    return read_points(path, "image_info", "location")

"""Beijing BRT: train/ and test/, each with frame/ and ground_truth/."""

from pathlib import Path

from jaxcount.data.cameras import Camera, Split
from jaxcount.data.data_sets.label_files import assemble_from_label_files, create_photo_camera, index_label_files
from jaxcount.data.data_sets.matfiles import read_points
from jaxcount.data.filesystem import find_directory, list_images
from jaxcount.geometry import Points


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read one split directory as unrelated photos, because it mixes several cameras."""
    image_directory = find_directory(directory, "frame")
    label_directory = find_directory(directory, "ground_truth")
    if not image_directory or not label_directory:
        return []
    camera = create_photo_camera(directory)
    label_files = index_label_files(label_directory, ".mat")
    return [assemble_from_label_files(camera, list_images(image_directory), label_files, _read_annotations)]


def _read_annotations(path: Path) -> Points:
    return read_points(path, "loc")

"""UCF_CC_50, and UCF-QNRF's Train/ and Test/: <name>_ann.mat beside each image."""

from pathlib import Path

from jaxcount.data.cameras import Camera, Split
from jaxcount.data.data_sets.label_files import assemble_from_label_files, create_photo_camera, index_label_files
from jaxcount.data.data_sets.matfiles import read_points
from jaxcount.data.filesystem import list_images
from jaxcount.geometry import Points


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read one directory as unrelated photos."""
    label_files = index_label_files(directory, "_ann.mat")
    if not label_files:
        return []
    camera = create_photo_camera(directory)
    return [assemble_from_label_files(camera, list_images(directory), label_files, _read_annotations)]


def _read_annotations(path: Path) -> Points:
    return read_points(path, "annPoints")

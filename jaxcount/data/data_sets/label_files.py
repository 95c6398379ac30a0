"""The layout that most datasets share: one label file per image, matched by stem."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxcount.data.cameras import Camera, assemble_camera
from jaxcount.data.dataset_splits import parse_split_name
from jaxcount.data.filesystem import list_files
from jaxcount.geometry import Annotations


def index_label_files(directory: Path, suffix: str, prefix: str = "") -> dict[str, Path]:
    """Map `stem` to its path, for each file in `directory` that is named `prefix + stem + suffix`."""
    return {path.name[: -len(suffix)].removeprefix(prefix): path for path in list_files(directory, suffix)}


def create_photo_camera(directory: Path) -> Camera:
    """Return a camera for unrelated photos, without frames. A split directory's name is prefixed with its parent's."""
    resolved = directory.resolve()
    name = f"{resolved.parent.name}_{resolved.name}" if parse_split_name(resolved.name) else resolved.name
    return Camera(name, directory, frames=(), fixed=False)


def assemble_from_label_files(
    camera: Camera,
    images: Sequence[Path],
    label_files: Mapping[str, Path],
    read_annotations: Callable[[Path], Annotations],
) -> Camera:
    """Add frames to a camera.

    Args:
        camera: A camera without frames.
        images: The image files, in frame order.
        label_files: Label files by image stem. An image without one is unlabelled.
        read_annotations: Parses one label file.

    Returns:
        The camera with its frames. Label files without an image are listed in `missing_frames`.
    """
    annotations = {path: read_annotations(label_files[path.stem]) for path in images if path.stem in label_files}
    missing_frames = sorted(label_files.keys() - {path.stem for path in images})
    return assemble_camera(camera, images, annotations, missing_frames=missing_frames)

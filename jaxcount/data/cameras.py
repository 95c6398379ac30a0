"""`Camera` and `Frame`, and the labelling rules that every reader shares. Pixels are loaded on demand."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from jaxcount import geometry, limits
from jaxcount.data.dataset_splits import Split
from jaxcount.data.images import ImageFile, load_image, read_image_size, resize_image
from jaxcount.data.zones import Zone
from jaxcount.errors import InputError
from jaxcount.geometry import Annotations, Points, Size

log = logging.getLogger(__name__)

# Loads a property of a camera, such as its ROI, for frames of the given size.
type Loader[T] = Callable[[Size], T]


# A head is an outlier if it is outside its image by more than this fraction of the image's longer side.
_OUTLIER_DISTANCE_FRACTION = 0.1
# Labels are rejected if the outliers exceed both of these.
_MAX_OUTLIER_COUNT = 2
_MAX_OUTLIER_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Frame:
    """One image and its ground truth.

    Attributes:
        path: The image file. `Counter.count` accepts it, whether it is on disk or embedded in a dataset.
        size: The size at which the frame is used, which for a fixed camera is that of its first frame.
        points: The heads inside the ROI, clamped to the image, at `size`. None if no point is annotated.
        total: The true count, or None if the frame is unlabelled.
        annotated_points: The heads as annotated, with a third column if any head size is known.
        head_sizes: One size per row of `points`, with NaN for an unknown one. None if none is known.
    """

    path: ImageFile
    size: Size
    points: Points | None = None
    total: float | None = None
    annotated_points: Annotations | None = None
    head_sizes: np.ndarray | None = None

    def load_image(self) -> Image.Image:
        """Decode the frame to upright RGB at `size`."""
        return resize_image(load_image(self.path), self.size)


@dataclass(frozen=True, eq=False)
class Camera:
    """The frames of one fixed camera, or a set of unrelated photos.

    Attributes:
        name: Identifies the camera in results and calibrations.
        directory: Where the camera was read from.
        frames: The frames, in time order.
        fixed: False for unrelated photos, which are never paired.
        roi: Loads the mask of the pixels in which people are counted.
        perspective: Loads the perspective map, in pixels per metre.
        zones: Loads the zones.
        split: The dataset split that contains the camera, if any.
        out_of_bounds_count: The number of heads annotated outside their images.
        missing_frames: Names of labelled frames whose images were not found.
    """

    name: str
    directory: Path
    frames: tuple[Frame, ...]
    fixed: bool = True
    roi: Loader[np.ndarray] | None = None
    perspective: Loader[np.ndarray] | None = None
    zones: Loader[tuple[Zone, ...]] | None = None
    split: Split | None = None
    out_of_bounds_count: int = 0
    missing_frames: tuple[str, ...] = ()

    @property
    def size(self) -> Size:
        """The size of the first frame."""
        return self.frames[0].size

    @property
    def labelled_frames(self) -> list[Frame]:
        """The frames that have a true count."""
        return [frame for frame in self.frames if frame.total is not None]

    def with_frames(self, frames: Sequence[Frame]) -> Self:
        """Return a copy that has `frames`."""
        return replace(self, frames=tuple(frames))


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced items, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def make_loader[T](load: Callable[[Path, Size], T], path: Path | None) -> Loader[T] | None:
    """Bind `load` to `path`, or return None if there is no such file."""
    return partial(load, path) if path else None


def validate_points(values: ArrayLike, source: object) -> Points:
    """Return `values` as an (n, 2) float array, or raise an `InputError` that names `source`."""
    points = np.asarray(values, float)
    if points.size and (points.shape[1:] != (2,) or not np.isfinite(points).all()):
        raise InputError(f"{source}: heads must be finite rows of (x, y); got an array of shape {points.shape}")
    return points.reshape(-1, 2)


def assemble_camera[File: ImageFile](
    camera: Camera,
    images: Sequence[File] | Mapping[File, Size],
    annotations: Mapping[File, Annotations],
    totals: Mapping[File, float] = {},
    missing_frames: Sequence[str] = (),
) -> Camera:
    """Validate a camera's labels and build its frames. Every reader calls this, so all follow the same rules.

    Args:
        camera: The camera, without frames.
        images: Its image files in time order, or a mapping from each to its size if the sizes are known.
        annotations: The heads of each annotated image, in that image's pixels.
        totals: The true counts of images that have no point annotations.
        missing_frames: Names of labelled frames whose images were not found.

    Returns:
        A copy of `camera` with its frames.

    Raises:
        InputError: There is no image, a fixed camera's frames differ in aspect ratio, or the heads do not fit.
    """
    image_sizes = images if isinstance(images, Mapping) else {path: read_image_size(path) for path in images}
    if not image_sizes:
        raise InputError(f"{camera.directory}: no frames found")
    first_size = next(iter(image_sizes.values()))
    is_single_view = bool(camera.fixed or camera.roi or camera.perspective or camera.zones)
    roi = camera.roi(first_size) if camera.roi else None
    for path, heads in annotations.items():
        limits.check_head_count(len(heads), path)
    out_of_bounds_count = _count_out_of_bounds_heads(camera, annotations, image_sizes)

    frames = []
    for path, image_size in image_sizes.items():
        frame_size = first_size if is_single_view else image_size
        if not geometry.has_same_aspect_ratio(image_size, frame_size):
            raise InputError(
                f"{path}: is {geometry.format_size(image_size)}, but the camera's first frame is "
                f"{geometry.format_size(first_size)}; put unrelated images in photos/"
            )
        if path in annotations:
            frames.append(_build_annotated_frame(path, annotations[path], image_size, frame_size, roi))
        else:
            frames.append(Frame(path, frame_size, total=totals.get(path)))

    if out_of_bounds_count:
        log.warning("%s: %d heads outside the image were moved to its edge", camera.directory, out_of_bounds_count)
    if missing_frames:
        log.warning(
            "%s: labels for %d missing frames, such as %s, are not used",
            camera.directory,
            len(missing_frames),
            missing_frames[0],
        )
    return replace(
        camera, frames=tuple(frames), out_of_bounds_count=out_of_bounds_count, missing_frames=tuple(missing_frames)
    )


def _build_annotated_frame(
    path: ImageFile, annotations: Annotations, image_size: Size, frame_size: Size, roi: np.ndarray | None
) -> Frame:
    points = geometry.rescale_points(annotations[:, :2], image_size, frame_size)
    is_counted = slice(None) if roi is None else geometry.get_pixel_values(roi, points)
    points = points[is_counted]
    total = float(len(points))
    if np.isnan(annotations[:, 2:]).all():
        return Frame(path, frame_size, points, total, annotations[:, :2])
    head_sizes = annotations[is_counted, 2] * frame_size[0] / image_size[0]
    return Frame(path, frame_size, points, total, annotations, head_sizes)


def _count_out_of_bounds_heads[File: ImageFile](
    camera: Camera, annotations: Mapping[File, Annotations], image_sizes: Mapping[File, Size]
) -> int:
    """Count the heads outside their images. Raise if so many are far outside that the labels cannot be right."""
    if not annotations:
        return 0
    points = np.concatenate([heads[:, :2] for heads in annotations.values()])
    head_counts = [len(heads) for heads in annotations.values()]
    sizes_wh = np.repeat([geometry.swap_axes(image_sizes[path]) for path in annotations], head_counts, axis=0)
    distances_outside = np.maximum(-points, points - sizes_wh + 1).max(axis=1)
    outlier_count = (distances_outside > _OUTLIER_DISTANCE_FRACTION * sizes_wh.max(axis=1)).sum()
    if outlier_count > max(_MAX_OUTLIER_COUNT, _MAX_OUTLIER_FRACTION * len(points)):
        raise InputError(
            f"{camera.directory}: {outlier_count} heads are far outside their images; "
            "were they annotated at another size, or are x and y swapped?"
        )
    return int(((points < 0) | (points >= sizes_wh)).any(axis=1).sum())

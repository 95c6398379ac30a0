"""The representation to which every export format is converted."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcount.geometry import Size


class Annotation(NamedTuple):
    """A box, or a point if `width` and `height` are 0. A shape that cannot be converted to a head has no position."""

    label: str
    left: float = np.nan
    top: float = np.nan
    width: float = 0
    height: float = 0
    # Clockwise about the top left corner, in radians.
    rotation: float = 0
    # Whether the format establishes that the box encloses a whole body.
    is_body: bool = False
    # Describes a shape without a position, for the error message.
    error: str = ""

    @classmethod
    def from_vertices(cls, label: str, vertices: Iterable[Sequence[float | str]]) -> "Annotation":
        """Return the bounding box of the (x, y) `vertices`."""
        points = np.array(list(vertices), float).reshape(-1, 2)
        return cls(label, *points.min(axis=0), *np.ptp(points, axis=0))


class FramePosition(NamedTuple):
    """The index of a frame in a CVAT task, whose tracks do not name their images."""

    frame_index: int
    # The number of frames in the task, or 0 if it is unknown.
    frame_count: int
    # CVAT names a video's frames by number. Images keep their own names.
    is_video: bool


class ImageAnnotations(NamedTuple):
    """The annotations of one image.

    Attributes:
        image_name: The image's name or path, as the export gives it.
        annotations: Its shapes, of all labels.
        size: The (height, width) to which the coordinates refer, or None for the image's own size.
        is_reviewed: Whether an annotator has seen the image. Most tools also list images that nobody opened.
        image_bytes: The encoded image, if the export embeds it.
        is_normalized: Whether the coordinates are fractions of `size`, which then fits any aspect ratio.
        is_upload: Whether Label Studio may have renamed the image.
        subset: The subset or split to which the export assigns the image.
        position: The image's position in its task, if it is annotated by tracks.
        image_path: The image's file, if the format determines it.
        label_file: The file that was parsed.
    """

    image_name: str
    annotations: list[Annotation]
    size: Size | None = None
    is_reviewed: bool = False
    image_bytes: bytes | None = None
    is_normalized: bool = False
    is_upload: bool = False
    subset: str = ""
    position: FramePosition | None = None
    image_path: Path | None = None
    label_file: Path = Path()


def parse_size(height: object, width: object) -> Size | None:
    """Return (height, width) from numbers or strings, or None if either is missing or 0."""
    size = (int(float(str(height or 0))), int(float(str(width or 0))))
    return size if min(size) > 0 else None

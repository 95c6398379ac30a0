"""Decodes an image and resizes it to the working resolution."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from jaxcount import geometry
from jaxcount.data.images import (
    EmbeddedImage,
    ImageFile,
    ImageInput,
    check_image_size,
    get_oriented_size,
    is_rgb_array,
    load_image,
    read_image_size,
    resize_image,
)
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.predictor import DensityPredictor, Pixels
from jaxcount.inference.quality import ImageStatistics, compute_image_statistics
from jaxcount.inference.scale_selection import get_initial_scale

type DecodedImage = Image.Image | Pixels

# A larger file is unlikely to be an image, so it is not read into memory.
_MAX_SNAPSHOT_FILE_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """An image that is ready for the network.

    Attributes:
        context: The image's camera.
        decoded: The image at its own resolution.
        input_size: The camera's frame size, or else the size of `decoded`.
        scale: The factor from `input_size` to `size`. If the scale is still to be selected, the first candidate.
        pixels: The image at the working resolution.
        roi_fractions: The fraction of each density cell that is inside the ROI; None without an ROI.
        difference_scale: See `References.compute_difference_scale`.
    """

    context: CameraContext
    decoded: DecodedImage
    input_size: Size
    scale: float
    pixels: Pixels
    roi_fractions: np.ndarray | None
    difference_scale: float

    @property
    def size(self) -> Size:
        """The working resolution."""
        return self.pixels.shape[:2]

    @cached_property
    def statistics(self) -> ImageStatistics:
        """The grey levels and noise inside the ROI."""
        # Upsampling smooths the noise, which would then be underestimated.
        is_upsampled = self.size > get_decoded_size(self.decoded)
        pixels = np.asarray(self.decoded) if is_upsampled else self.pixels
        return compute_image_statistics(pixels, self.roi_fractions)


def prepare_image(predictor: DensityPredictor, context: CameraContext, image: ImageInput) -> PreparedImage:
    """Decode `image`, and resize it to the working resolution.

    Args:
        predictor: The model that will count the image.
        context: The image's camera.
        image: A path, a PIL image or an array.

    Returns:
        The prepared image. It may share memory with `image`.

    Raises:
        InputError: `image` is unreadable, too large, or of another aspect ratio than the camera's frames.
    """
    decoded = decode_image(context, image)
    input_size = context.size or get_decoded_size(decoded)
    scale = get_input_scale(predictor, context, input_size)
    working_size = geometry.scale_size(input_size, scale)
    check_image_size(working_size, f"{_get_image_name(image)} at scale {scale:g}")
    pixels = resize_for_model(predictor, decoded, working_size)
    roi_fractions = context.masks.get_roi_fractions(working_size, predictor.stride)
    difference_scale = context.references.compute_difference_scale(pixels) if context.references else 1
    return PreparedImage(context, decoded, input_size, scale, pixels, roi_fractions, difference_scale)


def decode_image(context: CameraContext, image: ImageInput) -> DecodedImage:
    """Return `image` as 8-bit RGB. Raise `InputError` unless it has the aspect ratio of `context.size`."""
    decoded = image if is_rgb_array(image) else load_image(image)
    size = get_decoded_size(decoded)
    if context.size and size != context.working_size and not geometry.has_same_aspect_ratio(size, context.size):
        owner = f"the camera {context.name}" if context.name else "the frame that it is paired with"
        raise InputError(
            f"{_get_image_name(image)}: is {geometry.format_size(size)}, "
            f"another aspect ratio than the {geometry.format_size(context.size)} of {owner}"
        )
    return decoded


def snapshot_image(image: ImageInput) -> ImageInput:
    """Return an equivalent input that is unaffected if the caller overwrites or closes its buffer, image or file.

    An unreadable input is returned as it is, and reported when it is decoded.
    """
    with suppress(OSError, ValueError):
        if isinstance(image, str | os.PathLike):
            path = Path(image)
            if path.is_file() and path.stat().st_size <= _MAX_SNAPSHOT_FILE_BYTES:
                return EmbeddedImage.from_bytes(path, path.read_bytes())
        elif isinstance(image, Image.Image):
            return np.asarray(load_image(image))
        elif not isinstance(image, EmbeddedImage):
            return np.asarray(image).copy()
    return image


def needs_scale_selection(predictor: DensityPredictor, context: CameraContext) -> bool:
    """Return whether the scale is automatic, and the model predicts the head sizes that select it."""
    return context.input_scale is None and predictor.model.config.head_sizes


def get_input_scale(predictor: DensityPredictor, context: CameraContext, input_size: Size) -> float:
    """Return the scale factor for images of `input_size` or, if it is still to be selected, the first candidate."""
    if needs_scale_selection(predictor, context):
        return get_initial_scale(input_size)
    return context.input_scale or 1


def resize_for_model(predictor: DensityPredictor, decoded: DecodedImage, size: Size) -> Pixels:
    """Return `decoded` at `size`, resampled with the filter that the model requires."""
    if get_decoded_size(decoded) == size:
        return np.asarray(decoded)
    image = Image.fromarray(decoded) if isinstance(decoded, np.ndarray) else decoded
    if not predictor.model.config.head_sizes:
        # Stored calibrations of these models were fitted on bilinear resizes.
        return np.asarray(resize_image(image, size))
    # A smoother filter changes the count more.
    return np.asarray(image.resize(geometry.swap_axes(size), Image.Resampling.LANCZOS, reducing_gap=2))


def get_decoded_size(decoded: DecodedImage) -> Size:
    """Return (height, width)."""
    return decoded.shape[:2] if isinstance(decoded, np.ndarray) else get_oriented_size(decoded)


def read_first_image_size(image_paths: Sequence[ImageFile]) -> Size:
    """Return the size of the first readable image. If there is none, raise the last one's `InputError`."""
    for path in image_paths[:-1]:
        with suppress(InputError):
            return read_image_size(path)
    return read_image_size(image_paths[-1])


def _get_image_name(image: ImageInput) -> str:
    return str(image) if isinstance(image, str | os.PathLike | EmbeddedImage) else "the image"

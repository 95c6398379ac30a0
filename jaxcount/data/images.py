"""Decoding of image files, PIL images and arrays to upright 8-bit RGB."""

import io
import logging
import os
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jaxcount import limits
from jaxcount.data.pixel_ranges import convert_to_uint8, infer_bit_depth
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.geometry import Size, format_size, swap_axes

log = logging.getLogger(__name__)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
# The further images of a JPEG or a HEIF file are previews or depth maps, not frames.
_SINGLE_FRAME_FORMATS = ("MPO", "HEIF")
# The EXIF orientations that swap width and height.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class EmbeddedImage:
    """An encoded image that is not a file of its own, such as a dataset record or a request body.

    Attributes:
        path: Identifies the image in messages and comparisons. No file exists there.
        read_bytes: Returns the encoded image.
        byte_count: Length of the encoded image.
    """

    path: Path
    read_bytes: Callable[[], bytes] = field(compare=False, repr=False)
    byte_count: int

    @classmethod
    def from_bytes(cls, name: str | Path, content: bytes) -> Self:
        """Wrap an encoded image that is already in memory."""
        return cls(Path(name), partial(bytes, content), len(content))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def stem(self) -> str:
        return self.path.stem

    def __str__(self) -> str:
        return str(self.path)


type ImageFile = Path | EmbeddedImage
type ImageInput = str | os.PathLike[str] | EmbeddedImage | Image.Image | np.ndarray


def get_file_size(file: ImageFile) -> int:
    """Return the length of the encoded image, in bytes."""
    return file.byte_count if isinstance(file, EmbeddedImage) else file.stat().st_size


def check_image_size(size: Size, source: object) -> None:
    """Raise an `InputError` that names `source` if `size` is over the pixel limit."""
    if size[0] * size[1] > limits.MAX_PIXELS:
        raise InputError(f"{source}: {format_size(size)} is over the limit of {limits.MAX_PIXELS:,} pixels")


def get_oriented_size(image: Image.Image) -> Size:
    """Return the (height, width) of an image that is already upright."""
    return image.height, image.width


def read_image_size(file: ImageFile) -> Size:
    """Read an image's (height, width) after EXIF rotation from its header, without decoding it."""
    with _open_image(file) as image:
        size = get_oriented_size(image)
        # Pillow reports a TIFF's size already rotated.
        if image.format == "TIFF":
            return size
        # The PNG plugin's own `getexif` decodes the pixels to find metadata that follows them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        return swap_axes(size) if orientation in _TRANSPOSED_ORIENTATIONS else size


def read_exif_tags(file: ImageFile) -> dict[int, object]:
    """Read the tags of an image's main and Exif IFDs from its header, by tag number."""
    with _open_image(file) as image:
        exif = Image.Image.getexif(image)
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}


def is_animated(file: ImageFile) -> bool:
    """Return whether an image file has several frames. An unreadable one has not, and fails when it is loaded."""
    with suppress(InputError), _open_image(file) as image:
        return getattr(image, "is_animated", False)
    return False


def is_rgb_array(image: ImageInput) -> TypeGuard[np.ndarray]:
    """Return whether `image` is a non-empty (height, width, 3) uint8 array, which needs no conversion."""
    return isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size > 0


def load_image(source: ImageInput) -> Image.Image:
    """Decode or convert an image, and apply its EXIF rotation.

    Args:
        source: A path, an embedded image, a PIL image, or a greyscale, RGB or RGBA array.

    Returns:
        An 8-bit RGB image.

    Raises:
        InputError: The image is corrupt, over the pixel limit, or has an invalid shape or range of values.
    """
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        if filename and _has_16_bit_colour(source):
            return load_image(filename)
        with wrap_read_errors(filename or "the image", "an image"):
            return _convert_to_rgb(ImageOps.exif_transpose(source))
    if isinstance(source, str | os.PathLike | EmbeddedImage):
        file = source if isinstance(source, EmbeddedImage) else Path(source)
        with _open_image(file) as image:
            if getattr(image, "is_animated", False) and image.format not in _SINGLE_FRAME_FORMATS:
                log.warning("%s: has several frames or pages, of which only the first is used", file)
            return _decode_upright(image, file)
    return _convert_array(np.asarray(source))


def load_mask(file: ImageFile) -> np.ndarray:
    """Load an image as a boolean array that is true where it is white and opaque."""
    with _open_image(file) as image:
        grey = np.asarray(_decode_upright(image, file).convert("L"))
        if image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
            grey = grey * (alpha > 127)
    # A mask saved from an array may contain only 0 and 1.
    threshold = 127 if grey.max() > 1 else 0
    return grey > threshold


def resize_image(image: Image.Image, size: Size) -> Image.Image:
    """Resize `image` to (height, width) with antialiased bilinear interpolation."""
    return image if get_oriented_size(image) == size else image.resize(swap_axes(size), Image.Resampling.BILINEAR)


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Resize `mask` to (height, width) with nearest-neighbour interpolation."""
    return np.asarray(Image.fromarray(mask).resize(swap_axes(size), Image.Resampling.NEAREST))


def compute_brightness(file: ImageFile) -> float:
    """Return an image's mean grey level, from 0 to 255. A JPEG is decoded at a reduced size."""
    with _open_image(file) as image:
        image.draft("RGB", (32, 32))
        return float(np.asarray(_decode_upright(image, file).convert("L")).mean())


def encode_jpeg(image: Image.Image, quality: int) -> bytes:
    """Encode `image` as a JPEG, with `quality` from 0 to 100."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


@contextmanager
def _open_image(file: ImageFile) -> Generator[Image.Image]:
    """Open an image lazily. Errors in the block, where it is decoded, are reported as errors of `file`."""
    with wrap_read_errors(str(file), "an image"):
        source = io.BytesIO(file.read_bytes()) if isinstance(file, EmbeddedImage) else file
        try:
            image = Image.open(source, formats=_FORMATS)
        except UnidentifiedImageError:
            image = _open_heif(source)
        with image:
            check_image_size(get_oriented_size(image), file)
            yield image


def _open_heif(source: Path | io.BytesIO) -> Image.Image:
    # Registering the plugin instead would change what `Image.open` accepts in the whole process.
    from pillow_heif import HeifImageFile

    try:
        return HeifImageFile(source)
    except SyntaxError:
        raise ValueError("it is not a complete JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF or HEIF file") from None


def _decode_upright(image: Image.Image, file: ImageFile) -> Image.Image:
    """Decode an image that was just opened from `file` to upright RGB."""
    is_16_bit = _has_16_bit_colour(image)
    ImageOps.exif_transpose(image, in_place=True)
    rgb_image = _convert_to_rgb(image)
    if not is_16_bit or infer_bit_depth(int(np.asarray(rgb_image).max()) << 8) == 16:
        return rgb_image
    # Pillow keeps only the high byte of 16-bit colour, which discards most of 10-bit or 12-bit data.
    import cv2

    pixels = cv2.imdecode(np.frombuffer(file.read_bytes(), np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    return Image.fromarray(convert_to_uint8(np.asarray(pixels)))


def _has_16_bit_colour(image: Image.Image) -> bool:
    """Return whether an image that is not yet decoded has several channels of 16 bits."""
    tiles = getattr(image, "tile", None)
    return bool(
        tiles and image.format in ("PNG", "TIFF") and image.mode.startswith("RGB") and ";16" in str(tiles[0].args)
    )


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's conversion clips 16-bit and 32-bit values at 255 instead of scaling them.
        pixels = np.asarray(image)
        if image.mode == "I" and pixels.min() >= 0 and pixels.max() <= np.iinfo(np.uint16).max:
            pixels = pixels.astype(np.uint16)
        image = Image.fromarray(convert_to_uint8(pixels))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _convert_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype.kind not in "uif":
        raise InputError(
            f"an image must be a path, a PIL image, or an array of integers or floats; got dtype {pixels.dtype}"
        )
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(f"an image array must have shape (height, width, 3), got {pixels.shape}")
    if pixels.ndim == 3:
        # An alpha channel may have another range than the colours.
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    try:
        return _convert_to_rgb(Image.fromarray(convert_to_uint8(pixels)))
    except ValueError as error:
        raise InputError(f"the array cannot be read as an image: {error}") from None

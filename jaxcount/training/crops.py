"""The geometry of one training crop, applied to an image and to the maps on its grid."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from jaxcount.data.cameras import Camera, Frame
from jaxcount.geometry import Size

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Crop(NamedTuple):
    """A frame that is resized, rotated, cropped and flipped, in that order.

    Attributes:
        batch_index: The (group, frame) position in the batch.
        camera_index: The index of `camera` among the training cameras.
        camera: The frame's camera.
        frame: The source frame.
        scaled_size: The (height, width) of the resized frame.
        origin: The (row, column) of the crop's first cell.
        is_flipped: Whether the crop is mirrored horizontally.
        rotation: The homogeneous matrix from the resized frame to the rotated one, in cells; None for no rotation.
    """

    batch_index: tuple[int, int]
    camera_index: int
    camera: Camera
    frame: Frame
    scaled_size: Size
    origin: Size
    is_flipped: bool
    rotation: np.ndarray | None


def make_rotation_matrix(angle: float, scaled_size: Size, origin: Size, grid_size: Size, stride: int) -> np.ndarray:
    """Return `Crop.rotation` for `angle` radians about the centre of the crop's overlap with the frame."""
    end = np.minimum(np.add(origin, grid_size), np.divide(scaled_size, stride))
    pivot_y, pivot_x = ((origin + end) / 2).tolist()
    affine_matrix = cv2.getRotationMatrix2D((pivot_x, pivot_y), math.degrees(angle), 1)
    return np.vstack([affine_matrix, (0, 0, 1)])


def warp_crop(pixels: np.ndarray, crop: Crop, stride: int, output: np.ndarray) -> None:
    """Resize, rotate, crop and flip an image with one affine warp.

    Args:
        pixels: The decoded frame.
        crop: The geometry to apply.
        stride: The side of a cell in pixels.
        output: The crop's image in the batch. Pixels beyond the resized frame are not written.
    """
    scaled_height, scaled_width = crop.scaled_size
    if 2 * scaled_height < crop.frame.size[0]:
        # Bilinear interpolation alone would alias.
        pixels = cv2.resize(pixels, (scaled_width, scaled_height), interpolation=cv2.INTER_AREA)
    top = crop.origin[0] * stride
    left = crop.origin[1] * stride
    height = min(output.shape[0], scaled_height - top)
    width = min(output.shape[1], scaled_width - left)
    if crop.is_flipped:
        output_to_scaled = np.array([[-1, 0, left + width - 0.5], [0, 1, top + 0.5], [0, 0, 1]])
        output_region = output[:height, -width:]
    else:
        output_to_scaled = np.array([[1, 0, left + 0.5], [0, 1, top + 0.5], [0, 0, 1]])
        output_region = output[:height, :width]

    border_mode = cv2.BORDER_REPLICATE
    if crop.rotation is not None:
        scaled_to_cells = np.diag([1 / stride, 1 / stride, 1])
        output_to_scaled = np.linalg.inv(crop.rotation @ scaled_to_cells) @ scaled_to_cells @ output_to_scaled
        border_mode = cv2.BORDER_CONSTANT
    scale_y = pixels.shape[0] / scaled_height
    scale_x = pixels.shape[1] / scaled_width
    output_to_source = np.array([[scale_x, 0, -0.5], [0, scale_y, -0.5]]) @ output_to_scaled
    cv2.warpAffine(pixels, output_to_source, (width, height), output_region, _WARP_FLAGS, border_mode)


def rotate_map(frame_map: np.ndarray, crop: Crop) -> np.ndarray:
    """Return `frame_map`, which is on the resized frame's grid, rotated by `crop.rotation`."""
    if crop.rotation is None:
        return frame_map
    # OpenCV puts cell centres at integer coordinates, and `crop.rotation` at half-integer ones.
    to_half_integers = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    to_integers = np.array([[1, 0, -0.5], [0, 1, -0.5]])
    row_count, column_count = frame_map.shape
    return cv2.warpAffine(frame_map, to_integers @ crop.rotation @ to_half_integers, (column_count, row_count))


def crop_map(frame_map: np.ndarray, crop: Crop, batch_maps: np.ndarray) -> None:
    """Crop and flip `frame_map`, which is on the rotated frame's grid, into `batch_maps[crop.batch_index]`."""
    output = batch_maps[crop.batch_index]
    if crop.is_flipped:
        output = output[:, ::-1]
    top, left = crop.origin
    region = frame_map[top : top + output.shape[0], left : left + output.shape[1]]
    output[: region.shape[0], : region.shape[1]] = region

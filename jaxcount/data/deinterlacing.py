"""Single-frame deinterlacing, applied only where the two fields differ, so static regions keep their resolution."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, UInt8

from jaxcount.geometry import ceil_div, crop_or_pad

if TYPE_CHECKING:
    import av

type Plane = UInt8[np.ndarray, "height width"]

# Frames in any other pixel format are converted to the first of these.
_PLANAR_FORMATS = ("yuv444p", "yuv422p", "yuv420p", "yuvj444p", "yuvj422p", "yuvj420p", "gray")
# A pixel is combed if it starts this many row-to-row differences that alternate in sign and exceed the minimum.
_COMB_RUN_LENGTH = 5
_MIN_COMB_DIFFERENCE = 3
# Progressive footage is below 0.01, and one pixel of motion between the fields raises it to 0.06 or more.
_MIN_COMBED_FRAME_FRACTION = 0.015
_DETECTION_STRIDE = 4
_BLOCK_SIDE = 8
_MIN_COMBED_PIXELS_PER_BLOCK = 6
# Smaller fields do not fit the patches and the pyramid of DIS optical flow.
_MIN_FLOW_SIDE = 32


def deinterlace_frame(frame: "av.VideoFrame", is_interlaced: bool) -> "av.VideoFrame":
    """Deinterlace each plane of a frame that is declared interlaced, or that is combed although it is not.

    Args:
        frame: A decoded frame, which is not modified.
        is_interlaced: Whether the codec or the container declares it interlaced.

    Returns:
        A progressive frame, which is `frame` itself if that is progressive.
    """
    import av

    planar_frame = frame if frame.format.name in _PLANAR_FORMATS else frame.reformat(format=_PLANAR_FORMATS[0])
    planes = _get_plane_arrays(planar_frame)
    if not is_interlaced and not has_combing(planes[0]):
        return frame
    result = av.VideoFrame(frame.width, frame.height, planar_frame.format.name)
    result.colorspace = planar_frame.colorspace
    result.color_range = planar_frame.color_range
    for source, destination in zip(planes, _get_plane_arrays(result), strict=True):
        destination[:] = deinterlace_plane(source)
    return result


def has_combing(luma: Plane) -> bool:
    """Return whether a luma plane has the comb artefacts of motion between its fields."""
    vertical_fraction = _find_combed_pixels(luma[:, ::_DETECTION_STRIDE]).mean()
    if vertical_fraction < _MIN_COMBED_FRAME_FRACTION:
        return False
    # Noise and fine texture alternate along both axes, and combing only vertically.
    horizontal_fraction = _find_combed_pixels(luma[::_DETECTION_STRIDE].T).mean()
    return bool(vertical_fraction - horizontal_fraction >= _MIN_COMBED_FRAME_FRACTION)


def deinterlace_plane(plane: Plane) -> Plane:
    """Reconstruct a plane at the time of its top field.

    In combed regions, the bottom field is aligned with the top field by optical flow. Where combing remains, as at
    occlusions, it is replaced by a linear interpolation of the top field.

    Args:
        plane: Luma or chroma, with its rows as stored.

    Returns:
        A plane of the same shape.
    """
    is_combed = _find_combed_regions(plane)[1::2]
    if not is_combed.any():
        return plane
    result = plane.copy()
    bottom_field = result[1::2]
    row_count = len(bottom_field)
    top_field = np.pad(plane[::2], ((0, 1), (0, 0)), "edge").astype(np.uint16)
    interpolated = ((top_field[:row_count] + top_field[1 : row_count + 1] + 1) // 2).astype(np.uint8)
    if min(bottom_field.shape) >= _MIN_FLOW_SIDE:
        np.copyto(bottom_field, _align_field(bottom_field.copy(), interpolated), where=is_combed)
        is_combed &= _find_combed_regions(result)[1::2]
    np.copyto(bottom_field, interpolated, where=is_combed)
    return result


def _get_plane_arrays(frame: "av.VideoFrame") -> list[Plane]:
    """Return views of an 8-bit planar frame's planes, without their row padding."""
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1)) for plane in frame.planes
    ]


def _align_field(field: Plane, target: Plane) -> Plane:
    """Warp `field` onto `target` with dense optical flow."""
    # OpenCV is slow to import, and progressive video does not need it.
    import cv2

    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow = estimator.calc(target, field, None)  # ty: ignore[no-matching-overload]
    flow[..., 0] += np.arange(field.shape[1])
    flow[..., 1] += np.arange(field.shape[0])[:, None]
    return cv2.remap(field, flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _find_combed_pixels(plane: Plane) -> Bool[np.ndarray, "height width"]:
    differences = np.diff(plane.astype(np.int16), axis=0)
    # After negating every other row, an alternating run has a constant sign.
    differences[1::2] *= -1
    is_combed = np.zeros(plane.shape, bool)
    if len(differences) >= _COMB_RUN_LENGTH:
        run_count = len(differences) - _COMB_RUN_LENGTH + 1
        for has_sign in (differences > _MIN_COMB_DIFFERENCE, differences < -_MIN_COMB_DIFFERENCE):
            shifted = [has_sign[offset : offset + run_count] for offset in range(_COMB_RUN_LENGTH)]
            is_combed[:run_count] |= np.logical_and.reduce(shifted)
    return is_combed


def _find_combed_regions(plane: Plane) -> Bool[np.ndarray, "height width"]:
    """Return a mask of the combed blocks, dilated by one block."""
    height, width = plane.shape
    rows = ceil_div(height, _BLOCK_SIDE)
    columns = ceil_div(width, _BLOCK_SIDE)
    is_combed = crop_or_pad(_find_combed_pixels(plane), (rows * _BLOCK_SIDE, columns * _BLOCK_SIDE))
    combed_counts = is_combed.reshape(rows, _BLOCK_SIDE, columns, _BLOCK_SIDE).sum(axis=(1, 3))
    blocks = np.pad(combed_counts >= _MIN_COMBED_PIXELS_PER_BLOCK, 1)
    dilated = np.lib.stride_tricks.sliding_window_view(blocks, (3, 3)).any(axis=(2, 3))
    return dilated.repeat(_BLOCK_SIDE, axis=0).repeat(_BLOCK_SIDE, axis=1)[:height, :width]

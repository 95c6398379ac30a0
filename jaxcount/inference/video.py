"""Counts the frames of a video file."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxcount.data.video import DecodedFrame, open_video
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import SCALE_SELECTION_FRAME_COUNT, select_camera_scale
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.pipeline import count_pairs
from jaxcount.inference.predictor import DensityPredictor, Pixels
from jaxcount.inference.preprocessing import needs_scale_selection
from jaxcount.inference.references import compute_checksum


class CountedFrame(NamedTuple):
    """A video frame, its RGB pixels and its estimate."""

    frame: DecodedFrame
    pixels: Pixels
    estimate: Estimate


def count_video(
    predictor: DensityPredictor, context: CameraContext, path: Path, frame_rate: float | None
) -> Iterator[CountedFrame]:
    """Count a video in constant memory.

    Args:
        predictor: The model.
        context: The video's camera. An automatic scale is selected once for each frame size.
        path: The video file.
        frame_rate: The number of frames to count per second; None counts all.

    Yields:
        The frames in order. If decoding fails, its error is raised after the frames before the failure.
    """
    contexts_by_size: dict[Size, CameraContext] = {}
    pending_frames: deque[tuple[DecodedFrame, Pixels]] = deque()
    deferred_error = None

    def get_context(pixels: Pixels) -> CameraContext:
        size = pixels.shape[:2]
        if needs_scale_selection(predictor, context) and size not in contexts_by_size:
            selection = select_camera_scale(predictor, context, _read_keyframes(path, pixels, context.size))
            contexts_by_size[size] = context.with_input_scale(selection.scale)
        return contexts_by_size.get(size, context)

    def read_frames() -> Iterator[tuple[CameraContext, Pixels]]:
        nonlocal deferred_error
        try:
            with open_video(path) as video:
                for frame in video.decode_frames(frame_rate):
                    pixels = frame.to_rgb_array(context.size)
                    pending_frames.append((frame, pixels))
                    yield get_context(pixels), pixels
        except Exception as error:
            deferred_error = error

    for result in count_pairs(predictor, read_frames()):
        if isinstance(result, InputError):
            raise InputError(f"{path}: {result}")
        frame, pixels = pending_frames.popleft()
        yield CountedFrame(frame, pixels, result)
    if deferred_error:
        raise deferred_error


def _read_keyframes(path: Path, first_frame: Pixels, camera_size: Size | None) -> list[Pixels]:
    """Return `first_frame`, and distinct keyframes of its size from across the video."""
    frames = {compute_checksum(first_frame): first_frame}
    # An unseekable or truncated file gives fewer frames. Its errors are reported when it is counted.
    with suppress(InputError), open_video(path, use_threads=False) as video:
        for frame in video.seek_keyframes(SCALE_SELECTION_FRAME_COUNT if video.duration_seconds else 0):
            pixels = frame.to_rgb_array(camera_size)
            if pixels.shape == first_frame.shape:
                frames.setdefault(compute_checksum(pixels), pixels)
    return list(frames.values())

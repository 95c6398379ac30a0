"""Sampling of candidate frames, and selection of a diverse subset to label."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcount.data.camera_directory import describe_camera
from jaxcount.data.cameras import sample_evenly
from jaxcount.data.filesystem import list_images
from jaxcount.data.images import ImageFile, compute_brightness
from jaxcount.errors import InputError
from jaxcount.inference.counter import Counter
from jaxcount.labelling.video_sampling import sample_video
from jaxcount.progress import track_progress
from jaxcount.urls import SecretUrl

log = logging.getLogger(__name__)

_MIN_BRIGHTNESS = 16
# One unit of feature distance: this fraction of the mean count, or this many grey levels.
_COUNT_UNIT_FRACTION = 0.25
_BRIGHTNESS_UNIT = 40
# The distance from the first frame to the last. Time only separates frames that are otherwise similar.
_TIME_WEIGHT = 0.5


def sample_candidates(source: SecretUrl | Path, duration_seconds: float, max_count: int) -> list[ImageFile]:
    """Sample frames evenly in time.

    Args:
        source: A stream, a video, an image directory or a camera directory.
        duration_seconds: How long to sample a live stream.
        max_count: The maximum number of frames.

    Returns:
        The frames, in time order.
    """
    if isinstance(source, Path) and source.is_dir():
        description = describe_camera(source)
        image_paths = description[1] if description else list_images(source)
        if not image_paths:
            raise InputError(f"{source}: contains no images")
        return list(sample_evenly(image_paths, max_count))
    return sample_video(source, duration_seconds, max_count)


def select_frames(counter: Counter, candidates: Sequence[ImageFile], frame_count: int) -> list[ImageFile]:
    """Select frames by farthest-point sampling on (count, brightness, time), starting from the highest count.

    Args:
        counter: Counts the candidates.
        candidates: Frames in time order. Dark and unreadable ones are skipped.
        frame_count: The maximum number of frames to select.

    Returns:
        The selected frames, in time order.
    """
    usable_frames = []
    counts = []
    brightnesses = []
    results = track_progress(counter.count_many(candidates), len(candidates), "selecting frames")
    for frame, result in zip(candidates, results, strict=True):
        if isinstance(result, InputError):
            log.warning("%s", result)
            continue
        brightness = compute_brightness(frame)
        if brightness > _MIN_BRIGHTNESS:
            usable_frames.append(frame)
            counts.append(result.count)
            brightnesses.append(brightness)
    if not usable_frames:
        raise InputError("every frame is dark or unreadable")

    count_unit = max(1, _COUNT_UNIT_FRACTION * np.mean(counts))
    times = np.linspace(0, _TIME_WEIGHT, len(usable_frames))
    features = np.column_stack([np.divide(counts, count_unit), np.divide(brightnesses, _BRIGHTNESS_UNIT), times])
    selected_indices = [np.argmax(counts)]
    while len(selected_indices) < min(frame_count, len(usable_frames)):
        distances = np.linalg.norm(features[:, None] - features[selected_indices], axis=2)
        selected_indices.append(distances.min(axis=1).argmax())
    return [usable_frames[index] for index in sorted(selected_indices)]

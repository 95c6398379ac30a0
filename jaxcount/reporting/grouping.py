"""Decides which recordings are from the same camera."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from jaxcount.data.scene_matching import EdgeDescriptor, compute_edge_descriptor, is_same_scene
from jaxcount.data.video import open_video
from jaxcount.errors import InputError
from jaxcount.geometry import has_same_aspect_ratio
from jaxcount.reporting.capture_times import get_name_label
from jaxcount.reporting.recordings import Recording

_DESCRIPTOR_CACHE_SIZE = 64


def group_recordings(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Group recordings by camera.

    A camera directory is one camera. Another recording continues a camera of its aspect ratio if it shows the same
    scene, or else if it is not concurrent with that camera's last recording and is from the same directory.

    Args:
        recordings: Recordings with their final times.

    Returns:
        Each camera's recordings, in time order.
    """
    # Bounded, because a day may have a file per minute.
    get_descriptor = lru_cache(_DESCRIPTOR_CACHE_SIZE)(_compute_descriptor)

    def shows_same_scene(previous: Recording, recording: Recording) -> bool:
        try:
            descriptor = get_descriptor(recording)
            if is_same_scene(get_descriptor(previous), descriptor):
                return True
            # Light and crowds change a scene, but two frames of one instant are alike.
            offset_seconds = recording.period.start - previous.period.start
            return previous.is_concurrent_with(recording) and is_same_scene(
                _compute_descriptor(previous, offset_seconds), descriptor
            )
        except InputError:
            # It is reported when the file is counted.
            return False

    def score_match(previous: Recording, recording: Recording) -> tuple[bool, ...] | None:
        if previous.camera or recording.camera:
            return () if previous.camera is recording.camera else None
        if not has_same_aspect_ratio(previous.size, recording.size):
            return None
        has_same_scene = shows_same_scene(previous, recording)
        # Digits are ignored, as in a directory for each day.
        has_same_directory = _remove_digits(previous.directory) == _remove_digits(recording.directory)
        if not has_same_scene and (previous.is_concurrent_with(recording) or not has_same_directory):
            return None
        has_same_label = get_name_label(previous.files[0]) == get_name_label(recording.files[0])
        return has_same_scene, has_same_label, previous.directory == recording.directory

    groups: list[list[Recording]] = []
    for recording in sorted(recordings, key=lambda recording: recording.period.start):
        scores = {}
        for index, group in enumerate(groups):
            score = score_match(max(group, key=lambda member: member.period.end), recording)
            if score is not None:
                scores[index] = score
        if scores:
            groups[max(scores, key=scores.__getitem__)].append(recording)
        else:
            groups.append([recording])
    return groups


def name_groups(groups: Sequence[Sequence[Recording]]) -> list[str]:
    """Return a distinct name for each group: that of its camera directory, only video, file label or directory."""
    names = [_get_group_name(group) for group in groups]
    return [
        f"{name} ({names[: index + 1].count(name)})" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def _get_group_name(group: Sequence[Recording]) -> str:
    first = group[0]
    if first.camera:
        return first.camera.name
    if first.is_video and len(group) == 1:
        return first.files[0].stem
    labels = {get_name_label(path) for recording in group for path in recording.files}
    return (labels.pop() if len(labels) == 1 else "") or first.directory.name


def _remove_digits(path: object) -> str:
    return re.sub(r"\d", "", str(path))


def _compute_descriptor(recording: Recording, offset_seconds: float = 0) -> EdgeDescriptor:
    """Describe the first frame that is at least `offset_seconds` after the recording's start."""
    if not recording.is_video:
        index = bisect_left(recording.times, recording.period.start + offset_seconds, hi=len(recording.times) - 1)
        return compute_edge_descriptor(recording.files[index])
    with open_video(recording.files[0], use_threads=False) as video:
        frames = video.decode_frames(1 / offset_seconds if offset_seconds else None)
        frame = next(frames)
        return compute_edge_descriptor((next(frames, frame) if offset_seconds else frame).to_rgb_array())

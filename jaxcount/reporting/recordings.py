"""Videos and image sequences, placed on the clock."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import Self

from jaxcount.data.cameras import Camera
from jaxcount.data.filesystem import get_natural_sort_key
from jaxcount.data.images import read_image_size
from jaxcount.data.video import open_video
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.monitoring.periods import Period
from jaxcount.reporting.capture_times import (
    METADATA_ORIGIN,
    NAME_ORIGIN,
    CaptureTime,
    get_name_label,
    has_ambiguous_name,
    localize_times,
    parse_name_time,
    parse_video_time,
    read_image_time,
)

log = logging.getLogger(__name__)

# Recorders repeat a few seconds at the start of each file, and round its start time.
_MAX_SEGMENT_OVERLAP_SECONDS = 60
_MAX_SEGMENT_OVERLAP_FRACTION = 0.25
_MAX_TIME_DISAGREEMENT_SECONDS = 60
_MAX_START_TIME = datetime(3000, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True, eq=False)
class Recording:
    """One video, or one camera's images from one directory.

    Attributes:
        files: The video, or the images in time order.
        times: The Unix time at which each file starts. Without an `origin`, the seconds since the first frame.
        origin: Where the times were read, such as "EXIF"; "" if the clock time is unknown.
        duration_seconds: The time from the start of the first file to the end of the last.
        size: The first frame's (height, width).
        frame_rate: A video's frames per second; None for images.
        camera: The camera directory that contains the images, if any.
        timezone: The UTC offset of the camera's clock, if the first file states it.
        image_interval_seconds: The time between images, if the user stated it; otherwise NaN.
    """

    files: list[Path]
    times: list[float]
    origin: str
    duration_seconds: float
    size: Size
    frame_rate: float | None = None
    camera: Camera | None = None
    timezone: tzinfo | None = None
    image_interval_seconds: float = math.nan

    @property
    def is_video(self) -> bool:
        return self.frame_rate is not None

    @property
    def period(self) -> Period:
        return Period(self.times[0], self.times[0] + self.duration_seconds)

    @property
    def directory(self) -> Path:
        """The absolute path of the directory that contains the files."""
        return _get_directory(self.files[0])

    @property
    def name(self) -> str:
        """The only file's name, or the first and the last."""
        return " to ".join(dict.fromkeys([self.files[0].name, self.files[-1].name]))

    def move_to(self, start: float, origin: str, timezone: tzinfo | None = None) -> Self:
        """Return a copy whose first file starts at the Unix time `start`."""
        times = [start + (time - self.times[0]) for time in self.times]
        return replace(self, times=times, origin=origin, timezone=timezone)

    def is_concurrent_with(self, other: Self) -> bool:
        """Return whether two recordings overlap by more than consecutive files of one recorder do."""
        overlap_seconds = min(self.period.end, other.period.end) - max(self.period.start, other.period.start)
        shorter_seconds = min(self.duration_seconds, other.duration_seconds)
        return overlap_seconds > min(_MAX_SEGMENT_OVERLAP_SECONDS, _MAX_SEGMENT_OVERLAP_FRACTION * shorter_seconds)


def probe_videos(paths: Iterable[Path], timezone: tzinfo) -> Iterator[Recording | InputError]:
    """Read each video's start time, duration and size.

    Args:
        paths: The videos.
        timezone: The time zone of a time that has no UTC offset.

    Yields:
        Each video's recording, or its error, in order.
    """
    previous_moments: dict[tuple[Path, str], list[datetime]] = defaultdict(list)
    for path in paths:
        try:
            recording, capture_time = _probe_video(path, timezone)
        except InputError as error:
            yield error
            continue
        if capture_time:
            moments = previous_moments[recording.directory, get_name_label(path)]
            start = localize_times([*moments[-2:], capture_time.moment], timezone)[-1]
            moments.append(datetime.fromtimestamp(start, UTC))
            recording = recording.move_to(start, capture_time.origin, capture_time.stated_timezone)
        yield recording


def probe_images(
    paths: Iterable[Path], camera: Camera | None, timezone: tzinfo, interval_seconds: float | None
) -> Iterator[Recording | InputError]:
    """Read the images' times, and split them into sequences by directory and by the label in their names.

    Args:
        paths: The images.
        camera: Their camera directory, if any.
        timezone: The time zone of a time that has no UTC offset.
        interval_seconds: The time between images that have no time. Images that have one are thinned to it.

    Yields:
        The sequences, and an error for the images that are unreadable or have no time.
    """
    paths_by_directory = defaultdict(list)
    for path in paths:
        paths_by_directory[_get_directory(path)].append(path)
    for directory_paths in paths_by_directory.values():
        directory_paths.sort(key=get_natural_sort_key)
        capture_times = {}
        for path in directory_paths:
            try:
                capture_times[path] = read_image_time(path)
            except InputError as error:
                yield error
        timed_images = {path: capture_time for path, capture_time in capture_times.items() if capture_time}
        if all(time.origin == NAME_ORIGIN and has_ambiguous_name(path) for path, time in timed_images.items()):
            timed_images = {}
        untimed_paths = [path for path in capture_times if path not in timed_images]
        if untimed_paths and interval_seconds and not timed_images:
            # An unreadable image keeps its index, so that the later ones keep their times.
            times = {path: index * interval_seconds for index, path in enumerate(directory_paths)}
            sequence = _make_sequence({path: times[path] for path in untimed_paths}, "", camera)
            duration_seconds = sequence.duration_seconds + interval_seconds
            yield replace(sequence, duration_seconds=duration_seconds, image_interval_seconds=interval_seconds)
        elif untimed_paths:
            yield _make_untimed_error(untimed_paths, can_use_interval=not timed_images)
        for images in _split_by_label(timed_images):
            moments = [capture_time.moment for capture_time in images.values()]
            times = dict(zip(images, localize_times(moments, timezone), strict=True))
            origin = ", ".join(sorted({capture_time.origin for capture_time in images.values()}))
            sequence = _make_sequence(_thin_images(times, interval_seconds), origin, camera)
            yield replace(sequence, timezone=images[sequence.files[0]].stated_timezone)


def assign_start_times(recordings: Sequence[Recording], starts: Sequence[float]) -> list[Recording]:
    """Apply the values of --start.

    Args:
        recordings: The recordings, in the order in which they were given.
        starts: No Unix time, one for all recordings, or one for each.

    Returns:
        The recordings, in the same order. With one start, they keep their spacing if each has a time of its own and
        no videos are concurrent by their metadata. Otherwise, and if no time is known, they follow each other.

    Raises:
        InputError: `starts` has a wrong length or year, or is empty while only some recordings have a time.
    """
    if not all(0 <= start < _MAX_START_TIME for start in starts):
        raise InputError("--start must be in the years 1970 to 2999")
    if len(starts) == len(recordings):
        return [recording.move_to(start, "--start") for recording, start in zip(recordings, starts, strict=True)]
    if len(starts) > 1:
        raise InputError(f"--start must be given once, or once per recording ({len(recordings)}), got {len(starts)}")
    untimed_recordings = [recording for recording in recordings if not recording.origin]
    if starts:
        if untimed_recordings or _has_export_times(recordings):
            return _concatenate(recordings, starts[0], "--start")
        shift_seconds = starts[0] - min(recording.period.start for recording in recordings)
        return [recording.move_to(recording.period.start + shift_seconds, "--start") for recording in recordings]
    if len(untimed_recordings) == len(recordings):
        return _concatenate(recordings, 0, "")
    if untimed_recordings:
        raise InputError(
            f"{untimed_recordings[0].files[0]}: has no time in its metadata or name, unlike the other recordings; "
            "pass --start once per recording"
        )
    return list(recordings)


def _get_directory(path: Path) -> Path:
    # Not `resolve`: the directory of a symbolic link names the camera, not that of its target.
    return Path(os.path.abspath(path)).parent  # noqa: PTH100


def _probe_video(path: Path, timezone: tzinfo) -> tuple[Recording, CaptureTime | None]:
    with open_video(path, use_threads=False) as video:
        frames = video.decode_frames()
        size = next(frames).size
        duration_seconds = video.duration_seconds
        if not duration_seconds:
            # A raw stream declares no duration. Its errors are reported when it is counted.
            with suppress(InputError):
                for frame in frames:
                    duration_seconds = frame.seconds
            duration_seconds += 1 / video.frame_rate
        recording = Recording([path], [0], "", duration_seconds, size, video.frame_rate)
        metadata_time = parse_video_time(video.metadata)
    name_time = parse_name_time(path)
    if metadata_time and name_time:
        (metadata_seconds,) = localize_times([metadata_time.moment], timezone)
        (name_seconds,) = localize_times([name_time.moment], timezone)
        if abs(metadata_seconds - name_seconds) > _MAX_TIME_DISAGREEMENT_SECONDS:
            log.warning(
                "%s: its metadata says %s and its name %s; the metadata is used unless --start is given",
                path,
                metadata_time.moment.isoformat(),
                name_time.moment.isoformat(),
            )
    return recording, metadata_time or name_time


def _make_untimed_error(paths: Sequence[Path], can_use_interval: bool) -> InputError:
    message = f"{paths[0]}: has no time in its EXIF data or name"
    if len(paths) > 1:
        message += f" ({len(paths):,} such images in its directory)"
    if can_use_interval:
        message += "; pass the time between images, as in --interval 30s, and --start"
    return InputError(message)


def _split_by_label(images: dict[Path, CaptureTime]) -> list[dict[Path, CaptureTime]]:
    """Separate door_TIME.jpg from yard_TIME.jpg. A label that few images share is a sequence number."""
    groups: dict[str, dict[Path, CaptureTime]] = defaultdict(dict)
    for path, capture_time in images.items():
        groups[get_name_label(path)][path] = capture_time
    return list(groups.values()) if 2 * len(groups) <= len(images) else [images]


def _thin_images(times: dict[Path, float], interval_seconds: float | None) -> dict[Path, float]:
    """Keep the first image of each interval."""
    if not interval_seconds:
        return times
    start = min(times.values())
    first_paths: dict[float, Path] = {}
    for path in sorted(times, key=times.__getitem__):
        first_paths.setdefault(round((times[path] - start) / interval_seconds, 3) // 1, path)
    return {path: times[path] for path in first_paths.values()}


def _make_sequence(times: dict[Path, float], origin: str, camera: Camera | None) -> Recording:
    paths = sorted(times, key=times.__getitem__)
    sorted_times = [times[path] for path in paths]
    return Recording(
        paths, sorted_times, origin, sorted_times[-1] - sorted_times[0], read_image_size(paths[0]), camera=camera
    )


def _concatenate(recordings: Sequence[Recording], start: float, origin: str) -> list[Recording]:
    """Make each recording follow the previous one. A camera directory is another camera, so it begins at `start`."""
    if (chained_count := sum(not recording.camera for recording in recordings)) > 1:
        log.info("%d recordings are taken to follow each other directly, in the order given", chained_count)
    moved_recordings = []
    next_start = start
    for recording in recordings:
        moved_recordings.append(recording.move_to(start if recording.camera else next_start, origin))
        if not recording.camera:
            next_start += recording.duration_seconds
    return moved_recordings


def _has_export_times(recordings: Sequence[Recording]) -> bool:
    """Return whether videos are concurrent by their metadata, as when it has the time of an export."""
    videos = sorted((video for video in recordings if video.origin == METADATA_ORIGIN), key=lambda video: video.period)
    return any(first.is_concurrent_with(second) for first, second in pairwise(videos))

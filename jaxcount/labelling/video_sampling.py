"""Sampling of frames from a stream or a recording. A failure of the source keeps the frames sampled before it."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from PIL import Image

from jaxcount.data.images import EmbeddedImage, ImageFile, encode_jpeg
from jaxcount.data.video import DecodedFrame, is_stream, open_video
from jaxcount.errors import InputError
from jaxcount.monitoring.backoff import Backoff
from jaxcount.progress import track_progress
from jaxcount.urls import SecretUrl

log = logging.getLogger(__name__)

JPEG_QUALITY = 95
# An outage ends the sampling once it has lasted this long and the requested duration has elapsed.
OUTAGE_TIMEOUT_SECONDS = 20.0
_MAX_BACKOFF_SECONDS = 2.0
_MIN_POLL_SECONDS = 0.1
_MIN_READABLE_FRACTION = 0.8


@dataclass
class _RecordingSample:
    """One pass over a recording. `end_seconds` is when the frame after the last of `images` was due."""

    images: list[ImageFile] = field(default_factory=list)
    declared_seconds: float = 0.0
    end_seconds: float = 0.0
    error: InputError | None = None


def sample_video(source: SecretUrl | Path, duration_seconds: float, max_count: int) -> list[ImageFile]:
    """Sample frames evenly in time.

    Args:
        source: A live stream, a snapshot URL or a recording.
        duration_seconds: How long to sample a live source. Each outage extends it.
        max_count: The maximum number of frames.

    Returns:
        The frames as JPEG images, in time order.

    Raises:
        InputError: The source yields no frame.
    """
    if is_stream(source):
        with closing(_read_stream(source, duration_seconds, max_count)) as frames:
            images = [_encode_frame(frame, number) for number, frame in enumerate(_track_frames(frames, max_count), 1)]
        if images:
            return images
    return _sample_recording(source, max_count)


def _encode_frame(frame: DecodedFrame, number: int) -> ImageFile:
    content = encode_jpeg(Image.fromarray(frame.to_rgb_array()), JPEG_QUALITY)
    return EmbeddedImage.from_bytes(f"frame{number:03}.jpg", content)


def _track_frames(frames: Iterator[DecodedFrame], max_count: int) -> Iterator[DecodedFrame]:
    return track_progress(islice(frames, max_count), max_count, "sampling frames")


def _read_stream(source: SecretUrl | Path, duration_seconds: float, max_count: int) -> Generator[DecodedFrame]:
    """Yield one frame per interval, and reconnect after a failure. Yield nothing if `source` is a recording."""
    interval_seconds = duration_seconds / max_count
    backoff = Backoff(_MAX_BACKOFF_SECONDS)
    due_time = time.monotonic()
    end_time = due_time + duration_seconds
    frame_count = 0
    outage_start_time = None
    while True:
        try:
            with open_video(source) as video:
                if video.is_recorded and not frame_count:
                    return
                for frame in video.decode_frames():
                    now = time.monotonic()
                    outage_start_time = None
                    if now >= due_time:
                        # The intervals that an outage skipped are not made up with a burst of consecutive frames.
                        due_time = max(due_time + interval_seconds, now + interval_seconds / 2)
                        frame_count += 1
                        yield frame
        except InputError as error:
            if not frame_count:
                raise
            now = time.monotonic()
            if outage_start_time is None:
                log.warning("%s; reconnecting", error)
                outage_start_time = now
                backoff.reset()
            if now >= max(end_time, outage_start_time + OUTAGE_TIMEOUT_SECONDS):
                log.warning("%s: is still unavailable, so the %d frames sampled so far are used", source, frame_count)
                return
            time.sleep(backoff.get_next_delay())
        else:
            # The stream ended, as a snapshot URL does after each frame.
            time.sleep(max(_MIN_POLL_SECONDS, due_time - time.monotonic()))


def _sample_recording(source: SecretUrl | Path, max_count: int) -> list[ImageFile]:
    """Sample a recording. If it ends long before its declared duration, sample its readable part again."""
    sample = _read_recording(source, max_count)
    if not sample.images:
        raise sample.error or InputError(f"{source}: contains no frame that can be decoded")
    ends_early = sample.end_seconds < _MIN_READABLE_FRACTION * sample.declared_seconds
    if sample.error:
        log.warning("%s; the frames before that are used", sample.error)
    elif ends_early:
        log.warning(
            "%s: has no keyframe after %.0f of %.0f seconds, so it may be truncated; the frames before that are used",
            source,
            sample.end_seconds,
            sample.declared_seconds,
        )
    if not ends_early:
        return sample.images
    return max(sample.images, _read_recording(source, max_count, sample.end_seconds).images, key=len)


def _read_recording(source: SecretUrl | Path, max_count: int, span_seconds: float | None = None) -> _RecordingSample:
    """Sample a recording's first `span_seconds`, or its declared duration, until the end or the first error."""
    sample = _RecordingSample()
    previous_pts = None
    try:
        with open_video(source) as video:
            sample.declared_seconds = video.duration_seconds
            video.duration_seconds = span_seconds or video.duration_seconds
            interval_seconds = max(video.duration_seconds / max_count, 1 / video.frame_rate)
            for frame in _track_frames(video.sample_frames(max_count), max_count):
                # A seek past the end of the data returns the last keyframe again.
                if previous_pts is not None and frame.frame.pts == previous_pts:
                    continue
                previous_pts = frame.frame.pts
                sample.images.append(_encode_frame(frame, len(sample.images) + 1))
                sample.end_seconds = frame.seconds + interval_seconds
    except InputError as error:
        sample.error = error
    return sample

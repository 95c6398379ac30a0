"""Decoding of video files and network streams with PyAV, which is imported on first use."""

import errno
import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from jaxcount import geometry
from jaxcount.data import video_sources
from jaxcount.data.deinterlacing import deinterlace_frame
from jaxcount.data.gop_skipping import find_unused_gops
from jaxcount.data.images import check_image_size, is_animated
from jaxcount.data.video_sources import VideoSource, is_stream
from jaxcount.errors import InputError, require_extra
from jaxcount.geometry import Size
from jaxcount.urls import redact_urls

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".3gpp", ".f4v", ".mkv", ".webm", ".avi", ".divx", ".flv"),
    *(".mpg", ".mpeg", ".mpe", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".wmv", ".asf", ".ogv", ".mxf", ".dav", ".dv"),
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg", ".ivf", ".y4m"),
)
_DEFAULT_FRAME_RATE = 25
_MIN_SEEK_INTERVAL_SECONDS = 10
_MAX_DEFERRED_PACKETS = 100
# At higher sampling rates, almost every GOP contains a sampled frame.
_MAX_GOP_SKIPPING_RATE = 0.5
# How long a stream may deliver packets of which none decodes, as before its first keyframe.
_KEYFRAME_TIMEOUT_SECONDS = 60
# These containers store no presentation times, and those that FFmpeg derives are out of order with B-frames.
_DTS_ONLY_FORMATS = ("avi", "asf")
# FFmpeg's values for an unknown and a progressive field order.
_PROGRESSIVE_FIELD_ORDERS = (0, 1)
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"


class DecodedFrame(NamedTuple):
    """A decoded frame, which is converted to RGB only on request.

    Attributes:
        number: The frame's index in the video.
        seconds: Its time since the first frame. It strictly increases.
        frame: The decoder's output.
        keyframe: The decoder's most recent keyframe, which may be `frame` or one that was not yielded.
        pixel_aspect_ratio: A stored pixel's width divided by its height.
        is_interlaced: Whether the codec or the container declares the frame interlaced.
    """

    number: int
    seconds: float
    frame: "av.VideoFrame"
    keyframe: "av.VideoFrame | None" = None
    pixel_aspect_ratio: float = 1.0
    is_interlaced: bool = False

    @property
    def stored_size(self) -> Size:
        """The upright size in stored pixels, which may not be square."""
        return self._rotate_size((self.frame.height, self.frame.width))

    @property
    def size(self) -> Size:
        """The upright size as players display it: the longer side of a pixel is stretched to make it square."""
        height = round(self.frame.height / min(self.pixel_aspect_ratio, 1))
        width = round(self.frame.width * max(self.pixel_aspect_ratio, 1))
        return self._rotate_size((height, width))

    def to_rgb_array(self, camera_size: Size | None = None) -> np.ndarray:
        """Convert the frame to upright, deinterlaced RGB with square pixels.

        Args:
            camera_size: The size at which the camera was labelled or calibrated, if any. If it has the aspect ratio
                of `stored_size`, the pixels are not stretched, so that the labels and the calibration apply.

        Returns:
            A contiguous array of `size`, or of `stored_size`.
        """
        pixels = deinterlace_frame(self.frame, self.is_interlaced).to_ndarray(format="rgb24")
        pixels = np.ascontiguousarray(np.rot90(pixels, self._quarter_turns))
        if self.size == self.stored_size or (
            camera_size and geometry.has_same_aspect_ratio(camera_size, self.stored_size)
        ):
            return pixels
        return np.array(Image.fromarray(pixels).resize(geometry.swap_axes(self.size), Image.Resampling.BICUBIC))

    @property
    def _quarter_turns(self) -> int:
        return round(self.frame.rotation / 90)

    def _rotate_size(self, size: Size) -> Size:
        return geometry.swap_axes(size) if self._quarter_turns % 2 else size


def is_video(path: Path) -> bool:
    """Return whether `path` has a video's suffix, or is an animated GIF."""
    name = path.name.lower()
    return name.endswith(VIDEO_SUFFIXES) or (name.endswith(".gif") and is_animated(path))


def _get_interval_index(seconds: float, rate: float) -> int:
    """Return the index of the interval of `1 / rate` seconds that contains `seconds`."""
    # The tolerance, of at most a millisecond, absorbs the rounding of timestamps.
    return math.floor(seconds * rate + 1e-3 * min(rate, 1))


class _Timeline:
    """Converts a stream's timestamps, which may be missing or step back, to strictly increasing seconds."""

    def __init__(self) -> None:
        self.first_timestamp: float | None = None
        self.has_discontinuity = False
        # When the next frame is expected.
        self.end_seconds = 0.0
        self._previous_seconds = -math.inf
        self._origin: float | None = None

    def add_frame(self, timestamp: float | None, duration_seconds: float) -> float:
        """Return a frame's time. One without a usable timestamp follows directly after the previous frame."""
        seconds = self.end_seconds
        if timestamp is not None:
            if self._origin is None:
                self.first_timestamp = timestamp - seconds
                self._origin = timestamp - seconds
            elif timestamp - self._origin <= self._previous_seconds:
                self.has_discontinuity = True
                self._origin = timestamp - seconds
            seconds = timestamp - self._origin
        self._previous_seconds = seconds
        self.end_seconds = seconds + duration_seconds
        return seconds


class Video:
    """The first video stream of an open file or network source. `open_video` creates it.

    Attributes:
        name: What messages call the source. It contains no password.
        frame_rate: The nominal number of frames per second.
        duration_seconds: The length, or 0 if it is unknown.
        is_recorded: Whether the source delivers frames faster than real time, unlike a live stream or a snapshot.
        is_intra_only: Whether every frame is a keyframe, as in MJPEG.
        metadata: The tags of the stream and of its container, such as `creation_time`.
    """

    def __init__(self, container: "InputContainer", source: VideoSource, name: str, use_threads: bool) -> None:
        import av

        if not container.streams.video:
            raise InputError(f"{name}: contains no video stream")
        stream = container.streams.video[0]
        if stream.cctx is None:
            raise InputError(f"{name}: there is no decoder for its video codec")
        check_image_size((stream.cctx.height, stream.cctx.width), name)
        stream.cctx.thread_type = "AUTO" if use_threads else "NONE"
        self._container = container
        self._stream = stream
        self._source = source
        self._is_remote = is_stream(source)
        self._use_threads = use_threads
        format_name = container.format.name
        self._is_snapshot = format_name == "image2" or format_name.endswith("_pipe")
        self._is_raw = bool(container.format.flags & av.format.Flags.no_timestamps.value)
        # A container's aspect ratio overrides the codec's, which may change from frame to frame.
        overrides_codec = stream.sample_aspect_ratio != stream.cctx.sample_aspect_ratio
        self._container_aspect_ratio = stream.sample_aspect_ratio if overrides_codec else None
        self._keyframe: av.VideoFrame | None = None
        self._timeline = _Timeline()
        self._frame_count = 0
        self._corrupt_count = 0
        self._last_frame_time = time.monotonic()

        self.name = name
        # A raw stream's `average_rate` is the demuxer's default.
        declared_rate = stream.cctx.framerate if self._is_raw else stream.average_rate
        self.frame_rate = float(declared_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE)
        if stream.duration and stream.time_base:
            self.duration_seconds = float(stream.duration * stream.time_base)
            self._expected_seconds = self.duration_seconds
        else:
            self.duration_seconds = (container.duration or 0) / av.time_base
            # The container's duration may be that of a longer audio stream.
            self._expected_seconds = self.duration_seconds if len(container.streams) == 1 else 0
        self.is_recorded = (bool(self.duration_seconds) or format_name == "hls") and not self._is_snapshot
        self.is_intra_only = stream.cctx.codec.intra_only
        self.metadata = {**stream.metadata, **container.metadata}

    def decode_frames(
        self, rate: float | None = None, can_defer: Callable[[], bool] | None = None
    ) -> Iterator[DecodedFrame]:
        """Decode the frames in order. Corrupt packets are skipped, and counted in one warning at the end.

        Args:
            rate: Yield only the first frame of each interval of `1 / rate` seconds. None yields every frame.
            can_defer: Called once per packet. While it returns True, packets are buffered and not decoded. When it
                returns False, only the newest frame is yielded.

        Yields:
            The frames.

        Raises:
            InputError: No frame decodes, or the file is truncated. The frames before the error are still yielded.
        """
        if self._is_raw and not self._is_remote and not self._stream.cctx.framerate:
            log.warning("%s: declares no frame rate, so its times assume %g per second", self.name, self.frame_rate)
        next_interval = 0
        for frame in self._decode_on_demand(can_defer) if can_defer else self._decode_all(rate):
            if rate is not None:
                interval = _get_interval_index(frame.seconds, rate)
                if interval < next_interval:
                    continue
                next_interval = interval + 1
            yield frame
        self._check_completeness()

    def sample_frames(self, max_count: int) -> Iterator[DecodedFrame]:
        """Yield about `max_count` frames spread over a recording. In a long one they are keyframes."""
        if self.duration_seconds >= _MIN_SEEK_INTERVAL_SECONDS * max_count:
            return self.seek_keyframes(max_count)
        return self.decode_frames(max_count / self.duration_seconds if self.duration_seconds else 1)

    def seek_keyframes(self, count: int) -> Iterator[DecodedFrame]:
        """Yield the keyframe before each of `count` evenly spaced times. In a short recording they may repeat."""
        import av

        for number, seconds in enumerate(np.linspace(0, self.duration_seconds, count, endpoint=False).tolist()):
            self._container.seek((self._container.start_time or 0) + round(seconds * av.time_base))
            if frame := next(self._decode_all(), None):
                yield frame._replace(number=number, seconds=seconds)

    def _decode_all(self, rate: float | None = None) -> Iterator[DecodedFrame]:
        """Decode every frame, or at least those that are sampled at `rate`."""
        packets = self._read_packets()
        if rate is not None and rate <= _MAX_GOP_SKIPPING_RATE and not self._is_remote and not self._is_raw:
            packets = self._skip_unused_gops(packets, rate)
        max_packet_pts = -math.inf
        max_frame_pts = -math.inf
        previous_corrupt_count = 0
        for packet in packets:
            previous_corrupt_count = self._corrupt_count
            if packet and packet.pts is not None:
                max_packet_pts = max(max_packet_pts, packet.pts)
            for decoded in self._decode_packet(packet):
                if decoded.frame.pts is not None:
                    max_frame_pts = max(max_frame_pts, decoded.frame.pts)
                yield decoded
        can_seek = not self._is_remote and not self._is_raw and not self._timeline.has_discontinuity
        if self._use_threads and can_seek and max_frame_pts < max_packet_pts:
            yield from self._recover_final_frames(max_frame_pts, self._corrupt_count > previous_corrupt_count)

    def _skip_unused_gops(self, packets: "Iterator[av.Packet | None]", rate: float) -> "Iterator[av.Packet | None]":
        """Yield `packets` without the GOPs that are unused at `rate`. None, which drains the decoder, replaces them."""

        def get_interval_index(pts: int) -> int:
            seconds = float(pts * self._stream.time_base) - (self._timeline.first_timestamp or 0)
            return _get_interval_index(seconds, rate)

        is_drained = False
        for gop, is_unused in find_unused_gops(packets, get_interval_index):
            if not (is_unused and self._can_skip_gops()):
                is_drained = False
                yield from gop
                continue
            if not is_drained:
                yield None
                self._stream.cctx.flush_buffers()
                is_drained = True
            self._frame_count += len(gop)
        # This raises the demuxer's error, if any.
        yield from packets

    def _can_skip_gops(self) -> bool:
        """Return whether the frames so far show that a packet is a frame, and that decoding can resume at keyframes."""
        from av.video.frame import PictureType

        keyframe = self._keyframe
        return bool(
            keyframe
            # With intra refresh, only the first keyframe is an I-frame.
            and keyframe.pict_type == PictureType.I
            and self._get_timestamp(keyframe) != self._timeline.first_timestamp
            and not keyframe.interlaced_frame
            and not self._timeline.has_discontinuity
            and self._container.format.name not in _DTS_ONLY_FORMATS
        )

    def _recover_final_frames(self, last_pts: float, is_error_counted: bool) -> Iterator[DecodedFrame]:
        """Decode the frames after `last_pts` again without threads.

        PyAV stops draining a threaded decoder at a corrupt packet, and discards the frames that follow it.
        `is_error_counted` is True if it raised that packet's error, which it does only if no frame was drained first.
        """
        with open_video(self._source, use_threads=False) as video:
            if math.isfinite(last_pts):
                video._container.seek(int(last_pts), stream=video._stream)
            is_first_frame = True
            for decoded in video._decode_all():
                if decoded.frame.pts is None or decoded.frame.pts <= last_pts:
                    continue
                if is_first_frame and not is_error_counted:
                    self._skip_packet()
                is_first_frame = False
                yield self._wrap_frame(decoded.frame)
            self._corrupt_count = max(self._corrupt_count, video._corrupt_count)

    def _decode_on_demand(self, can_defer: Callable[[], bool]) -> Iterator[DecodedFrame]:
        """Buffer packets while `can_defer()`. Those that precede a later keyframe are never decoded."""
        deferred_packets = []
        for packet in self._read_packets():
            if deferred_packets and packet and packet.is_keyframe:
                deferred_packets.clear()
                # Frames after a keyframe may refer to dropped ones. After a flush, the decoder omits such frames.
                self._stream.cctx.flush_buffers()
            deferred_packets.append(packet)
            if can_defer() and packet and len(deferred_packets) < _MAX_DEFERRED_PACKETS:
                continue
            newest_frames = []
            for deferred_packet in deferred_packets:
                newest_frames = self._decode_packet(deferred_packet)[-1:] or newest_frames
            deferred_packets.clear()
            yield from newest_frames

    def _read_packets(self) -> "Iterator[av.Packet | None]":
        """Yield the stream's packets, and then None to drain the decoder."""
        import av

        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    yield packet
        except av.FFmpegError as error:
            # FFmpeg reports an I/O error at the end of an HTTP response that has no Content-Length.
            if not (self._is_remote and error.errno == errno.EIO):
                yield None
                raise
        yield None

    def _decode_packet(self, packet: "av.Packet | None") -> list[DecodedFrame]:
        import av

        try:
            frames = None if self._is_truncated_jpeg(packet) else self._stream.decode(packet)
        except av.FFmpegError:
            frames = None
        if frames is None:
            self._skip_packet()
            return []
        if packet and packet.is_corrupt:
            self._corrupt_count += 1
        return [self._wrap_frame(frame) for frame in frames]

    def _is_truncated_jpeg(self, packet: "av.Packet | None") -> bool:
        """Return whether a snapshot ends early. FFmpeg would fill in the missing rows without an error."""
        if not (packet and self._is_snapshot and self._stream.cctx.name == "mjpeg"):
            return False
        content = bytes(packet)
        return content.rfind(_JPEG_END_OF_IMAGE) < content.rfind(_JPEG_START_OF_SCAN)

    def _skip_packet(self) -> None:
        if self._is_remote and time.monotonic() - self._last_frame_time > _KEYFRAME_TIMEOUT_SECONDS:
            raise InputError(f"{self.name}: no frame could be decoded in {_KEYFRAME_TIMEOUT_SECONDS} seconds")
        if self._frame_count:
            self._frame_count += 1
            self._timeline.end_seconds += 1 / self.frame_rate
        # A stream that is joined between keyframes starts with packets that cannot be decoded.
        if self._frame_count or not self._is_remote:
            self._corrupt_count += 1

    def _wrap_frame(self, frame: "av.VideoFrame") -> DecodedFrame:
        codec_context = self._stream.cctx
        timestamp = self._get_timestamp(frame)
        if self._corrupt_count and not self._frame_count and timestamp and self._stream.start_time is not None:
            # The file's first frames are corrupt, and they still count towards times and numbers.
            self._timeline.end_seconds = max(0, timestamp - float(self._stream.start_time * self._stream.time_base))
            self._frame_count = round(self._timeline.end_seconds * self.frame_rate)
        if frame.key_frame:
            self._keyframe = frame
        if frame.is_corrupt:
            self._corrupt_count += 1
        decoded = DecodedFrame(
            number=self._frame_count,
            seconds=self._timeline.add_frame(timestamp, self._get_frame_duration(frame)),
            frame=frame,
            keyframe=self._keyframe,
            pixel_aspect_ratio=float(self._container_aspect_ratio or codec_context.sample_aspect_ratio or 1),
            is_interlaced=frame.interlaced_frame or codec_context.field_order not in _PROGRESSIVE_FIELD_ORDERS,
        )
        check_image_size(decoded.size, self.name)
        self._frame_count += 1
        self._last_frame_time = time.monotonic()
        return decoded

    def _get_timestamp(self, frame: "av.VideoFrame") -> float | None:
        ticks = frame.dts if self._container.format.name in _DTS_ONLY_FORMATS else frame.best_effort_timestamp
        return None if ticks is None else float(ticks * self._stream.time_base)

    def _get_frame_duration(self, frame: "av.VideoFrame") -> float:
        if self._is_raw:
            return 1 / float(self._stream.cctx.framerate or self.frame_rate)
        return float((frame.duration or 0) * self._stream.time_base) or 1 / self.frame_rate

    def _check_completeness(self) -> None:
        if not self._frame_count:
            raise InputError(f"{self.name}: contains no frame that can be decoded")
        if self._corrupt_count:
            log.warning(
                "%s: corrupt frames were skipped or concealed (errors: %d), which affects counts until a keyframe",
                self.name,
                self._corrupt_count,
            )
        timeline = self._timeline
        # Some containers measure their duration from zero, not from the first frame.
        end_timestamp = timeline.end_seconds + max(timeline.first_timestamp or 0, 0)
        tolerance_seconds = max(0.5, 0.01 * self._expected_seconds)
        if end_timestamp < self._expected_seconds - tolerance_seconds and not timeline.has_discontinuity:
            raise InputError(
                f"{self.name}: is truncated at {timeline.end_seconds:.1f} of {self._expected_seconds:.1f} seconds"
            )


@contextmanager
def open_video(source: VideoSource, use_threads: bool = True, ca_file: Path | None = None) -> Generator[Video]:
    """Open a video file or a network stream. A stream whose connection drops ends as a file does.

    Args:
        source: A path or a URL.
        use_threads: Decode faster, at a latency of several frames.
        ca_file: The PEM certificates to trust for https and rtsps, in place of `SSL_CERT_FILE` or the system's.

    Yields:
        The video.

    Raises:
        InputError: The source cannot be opened, or fails inside the block. The message contains no password.
    """
    require_extra("video", "av")
    import av

    name = str(source)
    if not os.path.exists(name):  # noqa: PTH110
        name = redact_urls(name)
    try:
        with av.open(**video_sources.build_open_arguments(source, name, ca_file)) as container:
            yield Video(container, source, name, use_threads)
    except av.FFmpegError as error:
        # The error's own text contains the URL with its password.
        cause = error.strerror
        if isinstance(error, av.ExitError):
            cause = f"no response in {video_sources.TIMEOUT_SECONDS} seconds"
        elif error.errno == errno.EIO and video_sources.uses_tls(source):
            cause = video_sources.TLS_FAILURE_MESSAGE
        raise InputError(f"{name}: cannot be read as video: {cause}") from None

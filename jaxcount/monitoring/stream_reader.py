"""Reads one source continuously on its own thread, and publishes only the latest frame."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcount.data.video import DecodedFrame, open_video
from jaxcount.errors import InputError
from jaxcount.monitoring.backoff import Backoff
from jaxcount.monitoring.scheduler import Scheduler
from jaxcount.urls import SecretUrl

_MAX_BACKOFF_SECONDS = 15.0
# A connection that lasted this long resets the backoff.
_STABLE_CONNECTION_SECONDS = 30.0
# Per packet, for the running maximum of the gaps between packets.
_PACKET_GAP_DECAY = 0.98


@dataclass(frozen=True)
class ReceivedFrame:
    """A frame and its arrival.

    Attributes:
        decoded: The frame.
        arrival_time: On the monotonic clock.
        timestamp: The same moment, in seconds since the epoch.
        is_intra_only: Whether the source's codec encodes each frame alone, as JPEG does.
    """

    decoded: DecodedFrame
    arrival_time: float
    timestamp: float
    is_intra_only: bool = False


@dataclass(frozen=True)
class ReaderSnapshot:
    """A reader's state at one moment.

    Attributes:
        latest_frame: None while there is no connection.
        connection_time: The arrival time of the current connection's first frame.
        is_deferring: Whether newer packets wait to be decoded, so that `latest_frame` is out of date.
        last_error: Why the previous connection failed or ended.
        reconnection_count: The number of connections that failed or ended.
    """

    latest_frame: ReceivedFrame | None = None
    connection_time: float = 0.0
    is_deferring: bool = False
    last_error: str = "connecting"
    reconnection_count: int = 0


class StreamReader:
    """Keeps one camera's source open, and reconnects with exponential backoff.

    A live stream is decoded only from just before the camera's due time. Only the reader's thread replaces `snapshot`,
    and any thread may read it.

    Args:
        camera_name: The camera's name in `scheduler`.
        source: A stream or snapshot URL, or a file, which is played in a loop.
        scheduler: Gives the camera's due time.
        poll_seconds: The pause before a snapshot is fetched again.
        ca_file: The certificates to trust for TLS, if not the system's.
    """

    def __init__(
        self,
        camera_name: str,
        source: SecretUrl | Path,
        scheduler: Scheduler,
        poll_seconds: float,
        ca_file: Path | None = None,
    ) -> None:
        self.snapshot = ReaderSnapshot()
        self._camera_name = camera_name
        self._source = source
        self._scheduler = scheduler
        self._poll_seconds = poll_seconds
        self._ca_file = ca_file
        self._last_packet_time = 0.0
        self._max_packet_gap = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_connection_loop, daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """Ask the thread to end, without waiting for it."""
        self._stop_event.set()

    def join(self, deadline: float) -> None:
        """Wait for the thread to end, until `deadline` on the monotonic clock at the latest."""
        self._thread.join(max(0, deadline - time.monotonic()))

    def _run_connection_loop(self) -> None:
        backoff = Backoff(_MAX_BACKOFF_SECONDS)
        while not self._stop_event.is_set():
            start_time = time.monotonic()
            error_message = self._try_read_source()
            if error_message is None:
                backoff.reset()
                continue
            reconnection_count = self.snapshot.reconnection_count + 1
            self.snapshot = ReaderSnapshot(last_error=error_message, reconnection_count=reconnection_count)
            if time.monotonic() - start_time > _STABLE_CONNECTION_SECONDS:
                backoff.reset()
            self._stop_event.wait(backoff.get_next_delay())
            # A camera is offline until its next count, so that count is not delayed.
            self._scheduler.reset_due_time(self._camera_name)

    def _try_read_source(self) -> str | None:
        """Read one connection. Return an error message, or None if a recording or a snapshot reached its end."""
        try:
            return None if self._read_source() else "the stream ended"
        except InputError as error:
            return str(error)
        except Exception as error:
            # A library's message may contain the URL with its password.
            return f"reading failed with {type(error).__name__}"

    def _read_source(self) -> bool:
        """Publish frames until the source ends, and return whether that end was expected."""
        frame_count = 0
        with open_video(self._source, use_threads=False, ca_file=self._ca_file) as video:
            start_time = time.monotonic()
            self._last_packet_time = start_time
            for decoded in video.decode_frames(can_defer=None if video.is_recorded else self._can_defer_packet):
                # A recording is paced by its timestamps. Pacing a live stream would accumulate latency.
                delay = start_time + decoded.seconds - time.monotonic() if video.is_recorded else 0
                if self._stop_event.wait(delay):
                    return True
                self._publish_frame(ReceivedFrame(decoded, time.monotonic(), time.time(), video.is_intra_only))
                frame_count += 1
        is_snapshot = frame_count == 1
        if is_snapshot:
            self._stop_event.wait(self._poll_seconds)
        return is_snapshot or video.is_recorded

    def _publish_frame(self, frame: ReceivedFrame) -> None:
        snapshot = self.snapshot
        connection_time = snapshot.connection_time if snapshot.latest_frame else frame.arrival_time
        self.snapshot = replace(snapshot, latest_frame=frame, connection_time=connection_time, is_deferring=False)

    def _can_defer_packet(self) -> bool:
        """Return whether another packet should arrive before the due time, judging by the recent gaps."""
        now = time.monotonic()
        self._max_packet_gap = max(now - self._last_packet_time, _PACKET_GAP_DECAY * self._max_packet_gap)
        self._last_packet_time = now
        due_time = self._scheduler.get_due_time(self._camera_name)
        can_defer = now + self._max_packet_gap < due_time and not self._stop_event.is_set()
        if can_defer and not self.snapshot.is_deferring:
            self.snapshot = replace(self.snapshot, is_deferring=True)
        return can_defer

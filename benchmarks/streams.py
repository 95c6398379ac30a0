"""Real RTSP streams on loopback: MediaMTX is the server, and clips are published to it in a loop."""

import itertools
import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

FRAME_RATE = 10
USERNAME = "viewer"
PASSWORD = "s3cr3t-Pa55"


def find_free_port() -> int:
    """Return a TCP port that is unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until[T](condition: Callable[[], T], timeout_seconds: float = 90) -> T:
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout_seconds} seconds")
        time.sleep(0.05)
    return result


@contextmanager
def run_server(command: list[object], port: int) -> Generator[None]:
    """Run `command` until the block ends. The block starts once the process listens on `port`."""

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield
        finally:
            process.kill()


@contextmanager
def run_rtsp_server(directory: Path, **overrides: object) -> Generator[str]:
    """Run MediaMTX, with `overrides` in its config, and yield its URL with the credentials that it requires."""
    port = find_free_port()
    permissions = [{"action": "publish"}, {"action": "read"}]
    config = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "paths": {"all_others": {}},
        "authInternalUsers": [{"user": USERNAME, "pass": PASSWORD, "permissions": permissions}],
        "readTimeout": "120s",
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        **overrides,
    }
    config_path = directory / "mediamtx.yml"
    config_path.write_text(json.dumps(config))
    with run_server(["mediamtx", config_path], port):
        yield f"rtsp://{USERNAME}:{PASSWORD}@127.0.0.1:{port}"


def write_clip(path: Path, frames: Iterable[np.ndarray], quality: int = 20, **muxer_options: str) -> Path:
    """Write H.264 at FRAME_RATE, with one keyframe per second. `quality` is the quantiser, and 0 is lossless."""
    encoder_options = {"qp": str(quality), "g": str(FRAME_RATE), "bf": "0", "preset": "veryfast"}
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream("libx264", FRAME_RATE, encoder_options)
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


class RtspPublisher:
    """A simulated camera, which publishes a clip to `url` in a loop.

    While `is_stalled` is true, it stays connected and sends nothing.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.is_stalled = False
        self._thread: threading.Thread | None = None
        self._stop_event = threading.Event()

    def play(self, clip: Path, skipped_packet_count: int = 0) -> None:
        """Connect anew, and publish `clip` until `stop` is called, starting after `skipped_packet_count` packets."""
        self.stop()
        self._stop_event.clear()
        self._thread = threading.Thread(target=self._publish_clip, args=(clip, skipped_packet_count), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Disconnect."""
        self._stop_event.set()
        if self._thread:
            self._thread.join()

    def _publish_clip(self, clip: Path, skipped_packet_count: int) -> None:
        with suppress(av.FFmpegError), av.open(clip) as source:
            packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
            with av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
                stream = output.add_stream_from_template(source.streams.video[0])
                start_time = time.monotonic()
                looped_packets = itertools.islice(itertools.cycle(packets), skipped_packet_count, None)
                for index, (payload, is_keyframe) in enumerate(looped_packets):
                    if self._stop_event.wait(start_time + index / FRAME_RATE - time.monotonic()):
                        return
                    if self.is_stalled:
                        continue
                    packet = av.Packet(payload)
                    packet.stream = stream
                    packet.time_base = Fraction(1, FRAME_RATE)
                    packet.is_keyframe = is_keyframe
                    packet.pts = index
                    packet.dts = index
                    output.mux(packet)

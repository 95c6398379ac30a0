"""Readers and commands on a real RTSP server."""

import time

import pytest

from benchmarks.streams import PASSWORD, RtspPublisher, find_free_port, wait_until, write_clip
from jaxcount.monitoring.scheduler import Scheduler
from jaxcount.monitoring.stream_reader import StreamReader
from jaxcount.urls import SecretUrl
from tests.support.helpers import make_random_image


def test_a_camera_that_reconnects_is_due_at_once(rtsp_url, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [make_random_image((48, 64))] * 10)
    publisher = RtspPublisher(f"{rtsp_url}/reconnecting")
    scheduler = Scheduler(interval_seconds=600)
    reader = StreamReader("a", SecretUrl(publisher.url), scheduler, poll_seconds=300)
    reader.start()
    try:
        for _ in range(2):
            publisher.play(clip)
            wait_until(lambda: reader.snapshot.latest_frame)
            assert scheduler.acquire_cameras(["a"], time.monotonic(), 1) == ["a"]
            scheduler.release_cameras(["a"])
            wait_until(lambda: reader.snapshot.is_deferring)
            publisher.stop()
            wait_until(lambda: reader.snapshot.latest_frame is None)
    finally:
        publisher.stop()
        reader.stop()


@pytest.mark.parametrize("command", ["label", "count"])
@pytest.mark.parametrize("is_listening", [True, False])
def test_a_failed_connection_shows_the_host_and_no_password(
    tiny_model_directory, rtsp_url, tmp_path, run_cli, command, is_listening
):
    url = rtsp_url.replace(PASSWORD, "wrong@pw")
    if not is_listening:
        url = f"rtsp://me:wrong/pw@127.0.0.1:{find_free_port()}/a?pw=wrong"
    options = ["--out", tmp_path / "a"] if command == "label" else []
    result = run_cli(command, f"{url}/x", *options, "--model", tiny_model_directory)
    assert result.exit_code == 2
    assert "127.0.0.1" in result.stderr
    assert "wrong" not in result.stdout + result.stderr

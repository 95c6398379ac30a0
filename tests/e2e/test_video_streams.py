"""`open_video` against real HTTP, HTTPS and RTSP servers on the loopback interface."""

import socket
import ssl
import subprocess
import threading
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest
from PIL import Image

from benchmarks.streams import PASSWORD, USERNAME, RtspPublisher, find_free_port, run_rtsp_server, write_clip
from jaxcount import InputError
from jaxcount.data.video import open_video
from tests.support.helpers import require_executable, wait_until
from tests.support.video_files import QUIET_X265, compute_mean_error, make_moving_frames, read_video_frames, write_video

FRAMES = make_moving_frames(100)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1. Its key has the suffix .key."""
    path = tmp_path_factory.mktemp("tls") / "camera.pem"
    command = [require_executable("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=camera"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", path, "-keyout", path.with_suffix(".key")], check=True, capture_output=True)
    return path


@contextmanager
def serve_directory(directory, certificate=None):
    """Yield the URL of a server that sends no Content-Length, and ends each response by closing the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = directory / self.path.partition("?")[0].lstrip("/")
            self.send_response(200 if path.exists() else 404)
            self.end_headers()
            if path.exists():
                self.wfile.write(path.read_bytes())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://{USERNAME}:{PASSWORD}@127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def https_url(certificate, tmp_path_factory):
    directory = tmp_path_factory.mktemp("https")
    Image.fromarray(FRAMES[0]).save(directory / "a.jpg")
    write_clip(directory / "a.m3u8", FRAMES[:30], hls_time="1")
    with serve_directory(directory, certificate) as url:
        yield url


@pytest.fixture(scope="module")
def rtsps_url(certificate, tmp_path_factory):
    require_executable("mediamtx")
    directory = tmp_path_factory.mktemp("rtsps")
    address = f"127.0.0.1:{find_free_port()}"
    tls_config = {
        "rtspEncryption": "optional",
        "rtspsAddress": address,
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(certificate.with_suffix(".key")),
    }
    with run_rtsp_server(directory, **tls_config) as server_url:
        publisher = RtspPublisher(f"{server_url}/a")
        publisher.play(write_clip(directory / "a.mp4", FRAMES[:10]))
        try:
            wait_until(lambda: is_published(f"{server_url}/a"))
            yield f"rtsps://{USERNAME}:{PASSWORD}@{address}/a"
        finally:
            publisher.stop()


@pytest.fixture(params=["snapshot", "hls", "rtsps"])
def tls_url(request):
    if request.param == "rtsps":
        return request.getfixturevalue("rtsps_url")
    return request.getfixturevalue("https_url") + ("/a.jpg" if request.param == "snapshot" else "/a.m3u8")


def read_first_size(url, **arguments):
    with open_video(url, **arguments) as video:
        return next(video.decode_frames()).size


def is_published(url):
    with suppress(InputError):
        return bool(read_first_size(url))
    return False


def test_ca_file_is_trusted(tls_url, certificate):
    assert read_first_size(tls_url, ca_file=certificate) == (48, 64)


def test_ssl_cert_file_is_trusted(tls_url, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    assert read_first_size(tls_url) == (48, 64)


def test_system_certificates_are_trusted(tls_url, certificate, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr("jaxcount.data.video_sources.SYSTEM_CA_FILES", ("/nonexistent.pem", str(certificate)))

    assert read_first_size(tls_url) == (48, 64)


def test_untrusted_certificate_is_rejected_without_the_password(tls_url):
    with pytest.raises(InputError, match=r"TLS connection failed.*ca_file") as error:
        read_first_size(tls_url)

    assert PASSWORD not in "".join(traceback.format_exception(error.value))


def test_certificate_of_another_host_is_rejected(tls_url, certificate):
    with pytest.raises(InputError, match="TLS connection failed"):
        read_first_size(tls_url.replace("127.0.0.1", "localhost"), ca_file=certificate)


def test_missing_ca_file_is_named(https_url, tmp_path):
    with pytest.raises(InputError, match=r"missing\.pem cannot be read"):
        read_first_size(f"{https_url}/a.jpg", ca_file=tmp_path / "missing.pem")


def test_every_hls_segment_is_decoded_over_https(https_url, certificate):
    assert len(read_video_frames(f"{https_url}/a.m3u8", ca_file=certificate)) == 30


@pytest.mark.parametrize("name", ["missing.jpg", "missing.m3u8"])
def test_http_error_is_named_without_the_password(https_url, certificate, name):
    with pytest.raises(InputError, match="404") as error:
        read_first_size(f"{https_url}/{name}?token={PASSWORD}", ca_file=certificate)

    assert PASSWORD not in str(error.value)


@pytest.mark.parametrize("scheme", ["rtsp", "RTSPS", "rtmp", "http", "https"])
def test_refused_connection_is_reported_without_the_password(scheme):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="refused") as error:
            read_first_size(f"{scheme}://{USERNAME}:{PASSWORD}@127.0.0.1:{closed_port.getsockname()[1]}/a")

    assert PASSWORD not in str(error.value)


@pytest.mark.parametrize("can_defer", [None, lambda: True])
@pytest.mark.parametrize("use_threads", [False, True])
@pytest.mark.parametrize(("name", "image_format"), [("a.jpg", "JPEG"), ("a.cgi", "JPEG"), ("a.png", "PNG")])
def test_snapshot_without_content_length_is_one_frame(tmp_path, name, image_format, use_threads, can_defer):
    Image.fromarray(FRAMES[0]).save(tmp_path / name, image_format, quality=95, subsampling=0)

    with serve_directory(tmp_path) as url, open_video(f"{url}/{name}", use_threads) as video:
        (frame,) = video.decode_frames(can_defer=can_defer)

    assert not video.is_recorded
    assert compute_mean_error(frame.to_rgb_array(), FRAMES[0]) < 4


def test_truncated_snapshot_is_rejected(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(FRAMES[0]).save(path, quality=95)
    path.write_bytes(path.read_bytes()[:-500])

    with serve_directory(tmp_path) as url, pytest.raises(InputError, match="no frame that can be decoded"):
        read_video_frames(f"{url}/a.jpg")


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"sc_threshold": "0"}),
        ("libx265", {"x265-params": f"{QUIET_X265['x265-params']}:scenecut=0:open-gop=0"}),
        ("mpeg2video", {}),
    ],
)
def test_stream_joined_four_seconds_before_a_keyframe_is_decoded(tmp_path, caplog, codec, options):
    path = write_video(tmp_path / "a.ts", FRAMES, codec, {"g": "50", "bf": "0"} | options)
    with av.open(path) as container:
        join_offset = list(container.demux(video=0))[10].pos
    path.write_bytes(path.read_bytes()[join_offset:])

    with serve_directory(tmp_path) as url:
        frames = read_video_frames(f"{url}/a.ts", use_threads=False)

    assert [frame.size for frame in frames] == [(48, 64)] * 50
    assert "corrupt" not in caplog.text


def test_rtsp_stream_joined_between_keyframes_is_decoded(rtsp_url, tmp_path):
    clip = write_video(tmp_path / "a.mp4", FRAMES[:50], options={"g": "50", "bf": "0", "sc_threshold": "0"})
    publisher = RtspPublisher(f"{rtsp_url}/long_keyframe_interval")
    publisher.play(clip)
    try:
        wait_until(lambda: is_published(publisher.url))
        # The probe returned just after a keyframe, so the next is seconds away.
        assert read_first_size(publisher.url, use_threads=False) == (48, 64)
    finally:
        publisher.stop()

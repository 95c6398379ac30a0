"""One `watch` process, with one camera for each scenario, on real RTSP, RTSPS, HTTP and HTTPS servers."""

import json
import sqlite3
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import numpy as np
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.streams import PASSWORD, USERNAME, RtspPublisher, find_free_port, run_rtsp_server, wait_until
from jaxcount import Counter
from jaxcount.cli import main
from jaxcount.data.images import encode_jpeg
from tests.support.helpers import require_executable, start_command
from tests.support.live_cameras import add_sensor_noise, encode_footage, generate_footage

FROZEN_AFTER_SECONDS = 2
ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "g": "10"}
ZONES = """[{name = "left", polygon = [[0, 0], [64, 0], [64, 96], [0, 96]]},
            {name = "right", polygon = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], area = 10}]"""


def create_certificate(directory, name):
    """Write a self-signed certificate for 127.0.0.1, and return its path and its key's."""
    certificate_path = directory / f"{name}.pem"
    key_path = directory / f"{name}.key"
    command = [require_executable("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate_path, "-keyout", key_path]
    subprocess.run(command, check=True, capture_output=True)
    return certificate_path, key_path


@contextmanager
def serve_snapshots(scene, certificate=None):
    """Yield the URL of a camera that answers each request with a new JPEG, and no Content-Length."""
    seeds = count()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "image/jpeg")
            self.end_headers()
            self.wfile.write(encode_jpeg(Image.fromarray(add_sensor_noise(scene, 1, next(seeds))), 95))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}/snapshot"
        server.shutdown()


class RunningSite:
    """The service under test, its publishers and its files."""

    def __init__(self, directory, url, publishers, expected_count):
        self.directory = directory
        self.url = url
        self.publishers = publishers
        self.expected_count = expected_count

    def get_route(self, route):
        return requests.get(self.url + route, timeout=60)

    def get_camera(self, name):
        return next(camera for camera in self.get_route("api/status").json()["cameras"] if camera["name"] == name)

    def get_states(self, name):
        """Return the states in the camera's history, oldest first."""
        with closing(sqlite3.connect(self.directory / "history.sqlite")) as history:
            query = "SELECT state FROM readings WHERE camera = ? AND zone = '' ORDER BY time"
            return [row[0] for row in history.execute(query, (name,))]

    def get_events(self, name, kind):
        events = self.get_route("api/events").json()
        return [event["event"] for event in events if event["camera"] == name and event["kind"] == kind]

    def wait_for_camera(self, name, condition):
        def get_matching_camera():
            camera = self.get_camera(name)
            return condition(camera) and camera

        return wait_until(get_matching_camera)

    def wait_for_state(self, name, state):
        return self.wait_for_camera(name, lambda camera: camera["state"] == state)

    def wait_for_readings(self, name, state, reading_count):
        """Wait until the history has `reading_count` more readings of this state."""
        initial_count = self.get_states(name).count(state)
        wait_until(lambda: self.get_states(name).count(state) >= initial_count + reading_count)

    def switch_clip(self, name, clip_name):
        self.publishers[name].stop()
        self.wait_for_state(name, "offline")
        self.publishers[name].play(self.directory / f"{clip_name}.mp4")


def write_clips(directory, scene):
    scenes = {
        "lobby": scene,
        "wide": np.asarray(Image.fromarray(scene).resize((320, 180))),
        "shifted": np.roll(scene, 20, axis=1),
        "dim": scene * (52 / np.quantile(scene, 0.97)),
    }
    for name, pixels in scenes.items():
        encode_footage(directory / f"{name}.mp4", generate_footage(pixels, 3, 1), ENCODER_OPTIONS | {"qp": "10"})
    other_clips = {
        "unlit": (generate_footage(scene * (22 / scene.mean()), 3, 5), {}),
        "frozen": (generate_footage(scene, 30, has_clock=True), {"b": "100k"}),
        "still": (generate_footage(scene, 30, 1, has_clock=True), {"crf": "35"}),
        "long_gop": (generate_footage(scene, 12, 1), {"g": "60", "qp": "10"}),
    }
    for name, (frames, options) in other_clips.items():
        encode_footage(directory / f"{name}.mp4", frames, ENCODER_OPTIONS | options)


@pytest.fixture(scope="module")
def site(tiny_model_directory, dataset_directory, tmp_path_factory):
    require_executable("mediamtx")
    directory = tmp_path_factory.mktemp("watch")
    lobby = dataset_directory / "new/lobby"
    assert main(["calibrate", str(lobby), f"--model={tiny_model_directory}", f"--out={directory}/calibration"]) == 0
    counter = Counter.load(tiny_model_directory, directory / "calibration")
    frames = [np.asarray(Image.open(path)) for path in sorted((lobby / "frames").iterdir())]
    scene = max(frames, key=lambda frame: counter.count(frame).count)
    expected_count = counter.count(scene).count
    write_clips(directory, scene)
    camera_certificate = create_certificate(directory, "camera")
    system_certificate = create_certificate(directory, "system")
    rtsps_port = find_free_port()
    tls_settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{rtsps_port}",
        "rtspServerCert": str(camera_certificate[0]),
        "rtspServerKey": str(camera_certificate[1]),
    }

    with ExitStack() as stack:
        rtsp_url = stack.enter_context(run_rtsp_server(directory, **tls_settings))
        initial_clips = dict.fromkeys(("lobby", "resized", "stalled", "unlit", "dim", "shifted"), "lobby")
        initial_clips |= {"frozen": "frozen", "still": "still"}
        publishers = {name: RtspPublisher(f"{rtsp_url}/{name}") for name in (*initial_clips, "long_gop")}
        for publisher in publishers.values():
            stack.callback(publisher.stop)
        for name, clip_name in initial_clips.items():
            publishers[name].play(directory / f"{clip_name}.mp4")

        rtsp_template = rtsp_url.replace(PASSWORD, "${CAMERA_PASSWORD}")
        rtsps_template = f"rtsps://{USERNAME}:${{CAMERA_PASSWORD}}@127.0.0.1:{rtsps_port}/lobby"
        https_url = stack.enter_context(serve_snapshots(scene, camera_certificate))
        sources = {name: f"{rtsp_template}/{name}?key={PASSWORD}" for name in publishers} | {
            "file": "lobby.mp4",
            "wrong_password": rtsp_url.replace(PASSWORD, f"wrong@{PASSWORD}") + "/lobby",
            "http": stack.enter_context(serve_snapshots(scene)),
            "https_system": stack.enter_context(serve_snapshots(scene, system_certificate)),
            "https_ca_file": https_url,
            "https_untrusted": https_url,
            "rtsps_ca_file": rtsps_template,
            "rtsps_untrusted": rtsps_template,
        }
        tables = [f'model = "{tiny_model_directory}"\nport = 0\nevery = 0.4\nstale_after = 3']
        tables += [f"frozen_after = {FROZEN_AFTER_SECONDS}\nreport_after = 3600"]
        for name, source in sources.items():
            tables += [f'[[cameras]]\nname = "{name}"\nsource = {json.dumps(source)}']
            tables += [f'calibration = "calibration"\nzones = {ZONES}']
            if name.endswith("ca_file"):
                tables += ['ca_file = "camera.pem"']
        for name in ("unlit", "dim"):
            tables += [f'[[alerts]]\ncamera = "{name}"\ncount = {0.8 * expected_count}\nhold = 0\nclear_at = 0.9']
        (directory / "site.toml").write_text("\n".join(tables))

        variables = {"CAMERA_PASSWORD": PASSWORD, "SSL_CERT_FILE": str(system_certificate[0])}
        process = stack.enter_context(
            start_command("watch", "--config", directory / "site.toml", errors=directory / "errors", **variables)
        )
        url = process.stdout.readline().strip()
        assert url, (directory / "errors").read_text()
        yield RunningSite(directory, url, publishers, expected_count)
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize("name", ["lobby", "file", "http", "https_system", "https_ca_file", "rtsps_ca_file"])
def test_each_kind_of_source_gives_the_count_of_its_scene(site, name):
    assert site.wait_for_state(name, "live")["count"] == pytest.approx(site.expected_count, rel=0.15)


@pytest.mark.parametrize("name", ["https_untrusted", "rtsps_untrusted"])
def test_an_untrusted_certificate_is_rejected_with_its_cause(site, name):
    camera = site.wait_for_camera(name, lambda camera: "certificate" in camera["detail"])
    assert camera["state"] == "offline"
    assert "live" not in site.get_states(name)


def test_a_wrong_password_is_reported(site):
    camera = site.wait_for_camera("wrong_password", lambda camera: "401" in camera["detail"])
    assert camera["state"] == "offline"
    assert "127.0.0.1" in camera["detail"]


def test_zones_fit_a_camera_that_returns_at_another_aspect_ratio(site):
    before = site.wait_for_state("resized", "live")
    site.switch_clip("resized", "wide")
    after = site.wait_for_state("resized", "live")
    right_zone = after["zones"]["right"]
    assert after["zones"]["left"]["count"] + right_zone["count"] == pytest.approx(after["count"])
    expected_fraction = before["zones"]["right"]["count"] / before["count"]
    assert right_zone["count"] / after["count"] == pytest.approx(expected_fraction, abs=0.1)
    assert right_zone["density"] == pytest.approx(right_zone["count"] / 10)


def test_a_stalled_stream_is_stale_and_has_no_count(site):
    site.wait_for_state("stalled", "live")
    site.publishers["stalled"].is_stalled = True
    camera = site.wait_for_camera("stalled", lambda camera: camera["detail"] == "no new frame has arrived")
    site.publishers["stalled"].is_stalled = False
    assert camera["state"] == "stale"
    assert camera["count"] is None
    site.wait_for_state("stalled", "live")
    assert "stale" in site.get_states("stalled")


def test_an_unlit_room_is_dark_and_its_crowd_alert_stays_active(site):
    wait_until(lambda: site.get_events("unlit", "count"))
    site.switch_clip("unlit", "unlit")
    assert site.wait_for_state("unlit", "dark")["count"] is None
    site.wait_for_readings("lobby", "live", 5)
    states = site.get_states("unlit")
    assert set(states[states.index("dark") :]) <= {"dark", "stale"}
    assert site.get_events("unlit", "count") == ["alert"]


def test_a_dim_room_is_flagged_and_its_crowd_alert_stays_active(site):
    wait_until(lambda: site.get_events("dim", "count"))
    site.switch_clip("dim", "dim")
    site.wait_for_state("dim", "live")
    site.wait_for_readings("dim", "live", 3)
    camera = site.wait_for_state("dim", "live")
    assert "too_dark" in camera["flags"]
    assert camera["count"] < 0.7 * site.expected_count
    assert site.get_events("dim", "count") == ["alert"]


def test_a_shifted_view_is_moved_and_has_no_metric(site):
    site.switch_clip("shifted", "shifted")
    assert site.wait_for_state("shifted", "moved")["count"] is None
    families = text_string_to_metric_families(site.get_route("metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == "jaxcount_people"]
    assert "shifted" not in {sample.labels["camera"] for sample in samples}
    wait_until(lambda: "moved" in site.get_states("shifted"))


def test_a_stream_that_is_joined_long_before_its_keyframe_is_counted(site):
    publisher = site.publishers["long_gop"]
    # The first keyframe is lost, and the next comes after 6 seconds.
    publisher.play(site.directory / "long_gop.mp4", skipped_packet_count=1)
    assert site.wait_for_state("long_gop", "live")["count"] == pytest.approx(site.expected_count, rel=0.15)


def test_a_reencoded_frame_with_a_running_clock_is_frozen(site):
    assert site.wait_for_state("frozen", "frozen")["count"] is None
    wait_until(lambda: "frozen" in site.get_states("frozen"))


def test_a_still_room_at_a_low_bit_rate_stays_live(site):
    # 25 counts take five times `frozen_after`.
    wait_until(lambda: site.get_states("still").count("live") >= 25)
    assert "frozen" not in site.get_states("still")


def test_no_output_has_the_password(site):
    site.wait_for_camera("wrong_password", lambda camera: "401" in camera["detail"])
    outputs = [site.get_route(route).text for route in ("api/status", "api/events", "api/history.csv", "metrics")]
    with closing(sqlite3.connect(site.directory / "history.sqlite")) as history:
        outputs += history.iterdump()
    outputs.append((site.directory / "errors").read_text())
    assert PASSWORD not in "".join(outputs)


def test_the_service_stays_healthy_and_stores_no_image(site):
    assert site.get_route("healthz").status_code == 200
    assert "Traceback" not in (site.directory / "errors").read_text()
    assert not [path for path in site.directory.rglob("*") if path.suffix in (".jpg", ".png")]

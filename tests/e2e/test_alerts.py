"""Alerts, the history and the status page, from `watch` as a process with real servers and a real browser."""

import csv
import io
import json
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.streams import PASSWORD, RtspPublisher, find_free_port, write_clip
from jaxcount import Counter, web
from jaxcount.monitoring.config import load_site_config
from jaxcount.monitoring.server import create_status_app
from jaxcount.monitoring.service import MonitoringService
from tests.support.helpers import start_command, wait_until
from tests.support.receivers import run_amqtt, run_http_server, run_mosquitto, run_webhook, subscribe_to_broker

MARKUP_NAME = """=<img src=x onerror=alert(1)>'); DROP "a"/#+"""


class WatchClient:
    """A running `watch` process."""

    def __init__(self, process, directory):
        self.process = process
        self.directory = directory
        self.url = process.stdout.readline().strip()
        assert self.url, self.read_log()

    def read_log(self):
        return (self.directory / "stderr").read_text()

    def get_route(self, route, **query):
        return requests.get(self.url + route, query)

    def get_camera(self, name):
        return next(camera for camera in self.get_route("api/status").json()["cameras"] if camera["name"] == name)

    def get_events(self, camera_name, kind):
        return filter_events(self.get_route("api/events").json()[::-1], camera_name, kind)

    def get_metric(self, name):
        """Return the metric's values, by their first label."""
        families = text_string_to_metric_families(self.get_route("metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return {next(iter(sample.labels.values())): sample.value for sample in samples}


@contextmanager
def start_watch(directory, config_text):
    (directory / "site.toml").write_text(config_text)
    with start_command("watch", "--config", directory / "site.toml", errors=directory / "stderr") as process:
        yield WatchClient(process, directory)


def filter_events(events, camera_name, kind):
    """Return the matching events, without repeated deliveries."""
    matching = {event["id"]: event for event in events if event["camera"] == camera_name and event["kind"] == kind}
    return list(matching.values())


def get_event_types(events):
    return [event["event"] for event in events]


def encode_image(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def scenes(tiny_model_directory, dataset_directory):
    """Frames of one camera, a threshold between their counts, and the site's common settings."""
    counter = Counter.load(tiny_model_directory)
    frames = [np.asarray(Image.open(path)) for path in (dataset_directory / "new/lobby/frames").iterdir()]
    frames.sort(key=lambda frame: counter.count(frame).count)
    quiet = frames[0]
    busy = frames[-1]
    threshold = (counter.count(quiet).count + counter.count(busy).count) / 2
    dim = (quiet * (52 / np.quantile(quiet.mean(axis=2), 0.97))).astype(np.uint8)
    assert counter.count(dim).count < 0.9 * threshold
    dark = np.random.default_rng(0).normal(22, 3, quiet.shape).astype(np.uint8)
    settings = f'model = "{tiny_model_directory}"\nport = 0\nevery = 0.2\nstale_after = 60\nfrozen_after = 3600\n'
    return SimpleNamespace(quiet=quiet, busy=busy, dim=dim, dark=dark, threshold=threshold, settings=settings)


@pytest.fixture(scope="module")
def snapshot_server(scenes):
    """An HTTP camera. `frames` has the frame of each path that does not show the crowd."""
    frames = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = encode_image(frames.get(self.path.strip("/"), scenes.busy))
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with run_http_server(Handler) as port:
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", frames=frames)


def test_restart_restores_alerts_and_clears_removed_rule(scenes, snapshot_server, tmp_path):
    webhook_port = find_free_port()
    with (
        run_mosquitto(tmp_path) as broker_port,
        subscribe_to_broker(broker_port, topic="jaxcount/+") as messages,
        subscribe_to_broker(broker_port, bytes.decode, topic="jaxcount/+/+") as count_messages,
    ):
        config_text = f"""{scenes.settings}
            report_after = 3600
            cameras = [{{name = "door", source = "{snapshot_server.url}/door"}}]
            receivers = [
                {{url = "http://127.0.0.1:{webhook_port}"}},
                {{url = "mqtt://127.0.0.1:{broker_port}", counts = true}},
            ]
            [[alerts]]
            count = {scenes.threshold}
            hold = 0
            clear_at = 0.95
        """
        # The process is killed while both alerts are active, and the webhook is down.
        with start_watch(tmp_path, f"{config_text}[[alerts]]\ncount = 0.5\nhold = 0") as watch:
            wait_until(lambda: len(messages) == 2)
            earlier_csv = watch.get_route("api/history.csv").text
            wait_until(lambda: ("jaxcount/door/availability", "online") in count_messages)
        wait_until(lambda: ("jaxcount/watch/status", "offline") in count_messages)

        with run_webhook(webhook_port) as webhook, start_watch(tmp_path, config_text) as watch:
            wait_until(lambda: watch.get_camera("door")["state"] == "live")
            snapshot_server.frames["door"] = scenes.quiet
            wait_until(lambda: len(webhook.events) >= 4)
            wait_until(lambda: webhook.events[-1] in [event for _, event in messages])
            assert watch.get_route("api/history.csv").text.startswith(earlier_csv)
            watch.process.terminate()
            assert watch.process.wait(60) == 0

    assert [(event["event"], event["threshold"]) for event in webhook.events] == [
        ("alert", scenes.threshold),
        ("alert", 0.5),
        ("clear", 0.5),
        ("clear", scenes.threshold),
    ]
    assert filter_events([event for _, event in messages], "door", "count") == webhook.events


def test_replaced_history_makes_service_unhealthy(scenes, snapshot_server, tmp_path):
    config_path = tmp_path / "site.toml"
    config_path.write_text(f'{scenes.settings}cameras = [{{name = "gate", source = "{snapshot_server.url}/gate"}}]')
    replacement_path = tmp_path / "replacement"
    replacement_path.write_text("not a database")
    service = MonitoringService(load_site_config(config_path))

    with service.start(), web.serve_app(create_status_app(service, ""), "127.0.0.1", 0) as url:
        replacement_path.replace(tmp_path / "history.sqlite")
        response = requests.get(f"{url}healthz")

    assert response.status_code == 503
    assert "history.sqlite was replaced" in response.json()["problem"]


@pytest.fixture(scope="module")
def site(scenes, snapshot_server, rtsp_url, tmp_path_factory):
    """One process for several tests, each of which changes only its own camera."""
    directory = tmp_path_factory.mktemp("watch")
    publisher = RtspPublisher(f"{rtsp_url}/flapping")
    publisher.play(write_clip(directory / "flapping.mp4", [scenes.busy] * 14 + [0 * scenes.busy] * 6, 0))
    offline_port = find_free_port()
    with ExitStack() as stack:
        stack.callback(publisher.stop)
        webhook = stack.enter_context(run_webhook())
        rejecting_webhook = stack.enter_context(
            run_webhook(get_status_code=lambda event: 400 if event["camera"] == MARKUP_NAME else 200)
        )
        broker_port = stack.enter_context(run_amqtt(directory))
        messages = stack.enter_context(subscribe_to_broker(broker_port))
        config_text = f"""{scenes.settings}
            report_after = 3
            alerts = [{{count = {scenes.threshold}, hold = 2, clear_at = 0.95}}]
            receivers = [
                {{url = "http://me:{PASSWORD}€@127.0.0.1:{webhook.port}"}},
                {{url = "http://127.0.0.1:{rejecting_webhook.port}"}},
                {{url = "http://me:{PASSWORD}@127.0.0.1:{offline_port}/{PASSWORD}"}},
                {{url = "mqtt://127.0.0.1:{broker_port}/site"}},
            ]
            [[cameras]]
            name = {json.dumps(MARKUP_NAME)}
            source = "{snapshot_server.url}/markup"
            zones = [{{name = "<b>left", polygon = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], area = 10}}]
            [[cameras]]
            name = "dark"
            source = "{snapshot_server.url}/dark"
            [[cameras]]
            name = "dim"
            source = "{snapshot_server.url}/dim"
            [[cameras]]
            name = "flapping"
            source = "{publisher.url}"
        """
        watch = stack.enter_context(start_watch(directory, config_text))
        for name in (MARKUP_NAME, "dark", "dim"):
            wait_until(lambda name=name: watch.get_events(name, "count"))
        yield SimpleNamespace(watch=watch, webhook=webhook, messages=messages, offline_port=offline_port)


def wait_for_camera_alert(site, camera_name, text):
    def find_alert():
        return [event for event in filter_events(site.webhook.events, camera_name, "camera") if text in event["text"]]

    return wait_until(find_alert)[0]


def wait_for_healthy_camera(site, camera_name):
    """Wait for the clear of any camera alert from a slow start."""
    wait_until(lambda: get_event_types(site.watch.get_events(camera_name, "camera"))[-1:] != ["alert"])


def test_mqtt_311_broker_receives_alert(site):
    topic = """site/=<img src=x onerror=alert(1)>'); DROP "a"%2F%23%2B"""
    (event,) = site.watch.get_events(MARKUP_NAME, "count")
    wait_until(lambda: (topic, event) in site.messages)


def test_dark_camera_keeps_crowd_alert_until_it_sees_low_count(site, scenes, snapshot_server):
    wait_for_healthy_camera(site, "dark")
    snapshot_server.frames["dark"] = scenes.dark
    wait_for_camera_alert(site, "dark", "dark is dark")
    assert get_event_types(site.watch.get_events("dark", "count")) == ["alert"]
    assert "dark" not in site.watch.get_metric("jaxcount_people")
    assert site.watch.get_metric("jaxcount_alerts")["dark"] == 2

    snapshot_server.frames["dark"] = scenes.quiet
    wait_until(lambda: get_event_types(filter_events(site.webhook.events, "dark", "count")) == ["alert", "clear"])


def test_lasting_flag_is_shown_and_raises_camera_alert(site, scenes, snapshot_server, page):
    wait_for_healthy_camera(site, "dim")
    snapshot_server.frames["dim"] = scenes.dim
    page.goto(site.watch.url)
    expect(page.locator("article .flags").nth(2)).to_contain_text("Unreliable count: too dark")
    expect(page.locator("article .flags").nth(2)).to_be_visible()
    expect(page.locator("article .flags").first).to_be_hidden()

    assert wait_for_camera_alert(site, "dim", "unreliable: too_dark")["state"] == "live"
    assert get_event_types(site.watch.get_events("dim", "count")) == ["alert"]
    assert "too_dark" in site.watch.get_route("api/history.csv", camera="dim", flags=1).text


def test_flapping_stream_raises_crowd_alert_and_camera_alert(site):
    """Each period of the crowd is shorter than `hold`, and each black one is shorter than `report_after`."""
    for kind in ("count", "camera"):
        events = wait_until(lambda kind=kind: filter_events(site.webhook.events, "flapping", kind))
        assert events[0]["event"] == "alert"
    assert get_event_types(site.watch.get_events("flapping", "count")) == ["alert"]


def test_page_shows_names_as_text_and_reports_receivers(site, page):
    page.goto(site.watch.url)
    card = page.locator("article.alert").first
    expect(card.locator("h2")).to_have_text(MARKUP_NAME)
    expect(card.locator(".zones")).to_contain_text("<b>left")
    expect(card.locator("img")).to_have_js_property("naturalWidth", 128)
    expect(page.locator("#problems")).to_contain_text(f"http://127.0.0.1:{site.offline_port}: ConnectionError")
    expect(page.locator("#problems")).to_contain_text("dropped; the last: HTTP status 400")
    assert PASSWORD not in page.content()

    page.context.set_offline(True)
    expect(page.locator("article .count").first).to_have_text("No count")


def test_dropped_event_is_logged_and_counted(site):
    (event,) = site.watch.get_events(MARKUP_NAME, "count")
    wait_until(lambda: f"dropped event {event['id']}: HTTP status 400" in site.watch.read_log())
    dropped_counts = site.watch.get_metric("jaxcount_dropped_events_total")
    assert dropped_counts["0"] == 0
    assert dropped_counts["1"] >= 1


def test_metrics_give_count_of_live_camera(site):
    expected_count = site.watch.get_camera(MARKUP_NAME)["count"]
    assert site.watch.get_metric("jaxcount_people")[MARKUP_NAME] == pytest.approx(expected_count, rel=0.01)


def test_posted_image_is_counted(site, scenes, tiny_model_directory):
    response = requests.post(f"{site.watch.url}api/count", encode_image(scenes.busy))
    expected_count = Counter.load(tiny_model_directory).count(scenes.busy).count
    assert response.json()["count"] == pytest.approx(expected_count, rel=1e-4)


@pytest.mark.parametrize(("route", "expected_status_code"), [("api/count", 400), ("api/count?camera=unknown", 404)])
def test_invalid_post_is_rejected(site, route, expected_status_code):
    assert requests.post(site.watch.url + route, b"text").status_code == expected_status_code


def test_no_output_has_password_traceback_or_frame(site):
    routes = ("api/status", "api/events", "api/history.csv", "metrics")
    outputs = [site.watch.read_log(), *(site.watch.get_route(route).text for route in routes)]
    with closing(sqlite3.connect(site.watch.directory / "history.sqlite")) as connection:
        outputs += connection.iterdump()
    assert PASSWORD not in "".join(outputs)
    assert "Traceback" not in site.watch.read_log()
    assert [path for path in site.watch.directory.rglob("*") if path.suffix in (".jpg", ".png")] == []


def test_moved_history_is_restored_without_loss(site, run_cli):
    def read_rows():
        result = run_cli("history", "--config", site.watch.directory / "site.toml", f"--camera={MARKUP_NAME}")
        return list(csv.DictReader(io.StringIO(result.stdout)))

    earlier_rows = read_rows()
    (site.watch.directory / "history.sqlite").rename(site.watch.directory / "moved.sqlite")

    wait_until(lambda: len(read_rows()) > len(earlier_rows) + 4)
    assert read_rows()[: len(earlier_rows)] == earlier_rows
    assert {row["camera"] for row in earlier_rows} == {f"'{MARKUP_NAME}"}
    assert site.watch.get_route("healthz").status_code == 200

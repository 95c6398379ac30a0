"""Delivery to real webhook servers and MQTT brokers."""

import base64
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest

from benchmarks.streams import find_free_port
from jaxcount.monitoring.history import History
from jaxcount.monitoring.outbox import Outbox
from tests.support.alerts import make_event
from tests.support.helpers import require_executable, wait_until
from tests.support.receivers import run_amqtt, run_mosquitto, run_webhook, subscribe_to_broker


@pytest.fixture
def history(tmp_path):
    with closing(History(tmp_path / "history.sqlite")) as history:
        yield history


@pytest.fixture
def start_outbox(history):
    """A function that stores events for a receiver, and returns the outbox that delivers them."""
    with ExitStack() as stack:

        def start(url, *events):
            outbox = Outbox(url)
            for event in events:
                history.add_event(event, True, [outbox.key])
            outbox.start(history)
            stack.callback(outbox.stop)
            return outbox

        yield start


def test_webhook_receives_queue_in_order_after_outage(start_outbox, history):
    port = find_free_port()
    events = [make_event() for _ in range(3)]
    outbox = start_outbox(f"http://127.0.0.1:{port}/hook", *events)
    wait_until(lambda: outbox.last_error == "ConnectionError")

    with run_webhook(port) as webhook:
        wait_until(lambda: outbox.pending_count == 0)

    assert webhook.events == events
    assert outbox.last_error == ""
    assert history.get_undelivered_events(outbox.key) == []


@pytest.mark.parametrize("status_code", [302, 401, 503])
def test_webhook_failure_keeps_event_queued(start_outbox, history, status_code):
    event = make_event()
    with run_webhook(get_status_code=lambda _: status_code) as webhook:
        outbox = start_outbox(f"http://127.0.0.1:{webhook.port}", event)
        wait_until(lambda: len(webhook.events) >= 2)
        assert outbox.last_error == f"HTTP status {status_code}"
    assert history.get_undelivered_events(outbox.key) == [event]


@pytest.mark.parametrize("status_code", [400, 413, 422])
def test_rejected_event_does_not_block_later_events(start_outbox, status_code):
    events = [make_event(text="rejected"), make_event(text="accepted")]
    with run_webhook(get_status_code=lambda event: status_code if event["text"] == "rejected" else 200) as webhook:
        outbox = start_outbox(f"http://127.0.0.1:{webhook.port}", *events)
        wait_until(lambda: outbox.pending_count == 0)
    assert webhook.events == events
    assert outbox.dropped_count == 1
    assert outbox.last_drop == f'HTTP status {status_code} for the alert "rejected"'


@pytest.mark.parametrize("password", ["пароль€🔑", "pässword", "a/b@c:%41 #"])
def test_webhook_password_is_sent_as_utf8(start_outbox, monkeypatch, password):
    monkeypatch.setenv("HOOK_PASSWORD", password)
    with run_webhook() as webhook:
        start_outbox(f"http://管理:${{HOOK_PASSWORD}}@127.0.0.1:{webhook.port}", make_event())
        wait_until(lambda: webhook.events)
    assert webhook.authorizations == ["Basic " + base64.b64encode(f"管理:{password}".encode()).decode()]


def test_webhook_certificate_is_verified_against_ssl_cert_file(start_outbox, tmp_path, monkeypatch):
    certificate_path = tmp_path / "certificate.pem"
    key_path = tmp_path / "key.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    command = [require_executable("openssl"), *options, "-keyout", key_path, "-out", certificate_path]
    subprocess.run(command, check=True, capture_output=True)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate_path, key_path)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)

    with run_webhook(ssl_context=ssl_context) as webhook:
        outbox = start_outbox(f"https://127.0.0.1:{webhook.port}/untrusted", make_event(text="untrusted"))
        assert wait_until(lambda: outbox.last_error) == "SSLError"
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        start_outbox(f"https://127.0.0.1:{webhook.port}/trusted", make_event(text="trusted"))
        wait_until(lambda: webhook.events)

    assert [event["text"] for event in webhook.events] == ["trusted"]


def test_mqtt_311_broker_receives_events(start_outbox, tmp_path):
    events = [make_event(), make_event()]
    with run_amqtt(tmp_path) as port, subscribe_to_broker(port) as messages:
        start_outbox(f"mqtt://127.0.0.1:{port}/site", *events)
        wait_until(lambda: len(messages) == 2)
    assert messages == [("site/door", event) for event in events]


def test_mqtt_topic_escapes_reserved_characters(start_outbox, tmp_path):
    event = make_event("a/b #+% é")
    with run_mosquitto(tmp_path) as port, subscribe_to_broker(port) as messages:
        start_outbox(f"mqtt://127.0.0.1:{port}", event)
        wait_until(lambda: messages)
    assert messages == [("jaxcount/a%2Fb %23%2B%25 é", event)]


def test_mqtt_authentication_failure_keeps_event_queued(start_outbox, tmp_path):
    with run_mosquitto(tmp_path, allow_anonymous=False) as port:
        outbox = start_outbox(f"mqtt://me:wrong@127.0.0.1:{port}", make_event())
        assert "Not authorized" in wait_until(lambda: outbox.last_error)
    assert outbox.pending_count == 1

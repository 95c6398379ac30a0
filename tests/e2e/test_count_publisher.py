"""Counts, availability and Home Assistant discovery, on a real broker."""

import json
import re
import time
from contextlib import ExitStack
from types import SimpleNamespace

import jinja2
import pytest

from benchmarks.streams import find_free_port
from jaxcount.errors import InputError
from jaxcount.inference.zone_statistics import ZoneCount
from jaxcount.monitoring.config import ReceiverConfig
from jaxcount.monitoring.count_publisher import CountPublisher
from jaxcount.monitoring.events import AlertLabels
from tests.support.alerts import make_status
from tests.support.helpers import wait_until
from tests.support.receivers import run_mosquitto, subscribe_to_broker

ZONE_NAME = """é"] }} {{ 7 * 7 }}"""
CONTEXTS = {"door/1": SimpleNamespace(zones=[SimpleNamespace(name=ZONE_NAME, area=10)], perspective=None)}
LIVE_STATUS = make_status(12.5, zones={ZONE_NAME: ZoneCount(4, 0.4, 1, (0, 0))})
SERVICE_TOPIC = "site/watch/status"


def create_publisher(port, **settings):
    return CountPublisher(ReceiverConfig(f"mqtt://127.0.0.1:{port}/site", **settings), CONTEXTS)


def publish_until(publisher, status, condition, active_alerts=()):
    def publish_and_check():
        publisher.publish_statuses({"door/1": status}, active_alerts, time.monotonic())
        return condition()

    wait_until(publish_and_check)


def get_entity_states(messages):
    """Return each discovered entity's state, by the rules of Home Assistant's MQTT integration."""
    payloads = dict(messages)
    states = {}
    for topic, payload in payloads.items():
        if not re.fullmatch(r"homeassistant/(binary_)?sensor/[a-zA-Z0-9_-]+/config", topic):
            continue
        config = json.loads(payload)
        states[config["name"]] = "unavailable"
        if all(payloads.get(source["topic"]) == "online" for source in config["availability"]):
            template = jinja2.Template(config["value_template"], undefined=jinja2.StrictUndefined)
            states[config["name"]] = template.render(value_json=json.loads(payloads[config["state_topic"]]))
    return states


@pytest.fixture
def broker(tmp_path):
    with run_mosquitto(tmp_path) as port, subscribe_to_broker(port, bytes.decode) as messages:
        yield SimpleNamespace(port=port, messages=messages)


def test_discovered_entities_follow_camera(broker):
    publisher = create_publisher(broker.port, home_assistant=True)
    crowd_alert = AlertLabels("count", "door/1", None, 10)
    with publisher.start():
        publish_until(publisher, LIVE_STATUS, lambda: SERVICE_TOPIC in dict(broker.messages), [crowd_alert])
        assert get_entity_states(broker.messages) == {
            "People": "12.5",
            f"{ZONE_NAME} people": "4",
            f"{ZONE_NAME} density": "0.4",
            "State": "live",
            "Crowd alert": "ON",
            "Camera alert": "OFF",
        }
        publish_until(
            publisher, make_status(None), lambda: get_entity_states(broker.messages)["People"] == "unavailable"
        )
        assert get_entity_states(broker.messages)["State"] == "dark"

    with subscribe_to_broker(broker.port, bytes.decode) as retained_messages:
        wait_until(lambda: len(retained_messages) == 8)
    assert list(get_entity_states(retained_messages).values()) == 6 * ["unavailable"]


def test_counts_alone_send_no_discovery(broker):
    publisher = create_publisher(broker.port, counts=True)
    with publisher.start():
        publish_until(publisher, LIVE_STATUS, lambda: SERVICE_TOPIC in dict(broker.messages))
    assert set(dict(broker.messages)) == {"site/door%2F1/state", "site/door%2F1/availability", SERVICE_TOPIC}


def test_late_broker_is_reported_and_then_used(tmp_path):
    port = find_free_port()
    publisher = create_publisher(port, counts=True)
    with ExitStack() as stack, publisher.start():
        wait_until(lambda: publisher.last_error == "cannot connect")
        stack.enter_context(run_mosquitto(tmp_path, port=port))
        messages = stack.enter_context(subscribe_to_broker(port, bytes.decode))
        publish_until(publisher, LIVE_STATUS, lambda: (SERVICE_TOPIC, "online") in messages)
        assert publisher.last_error == ""


@pytest.mark.parametrize(
    ("url", "expected_message"), [("http://127.0.0.1/", "require an mqtt"), ("mqtt://127.0.0.1/a/+", r"\+ or #")]
)
def test_invalid_url_is_rejected(url, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CountPublisher(ReceiverConfig(url, counts=True), CONTEXTS)

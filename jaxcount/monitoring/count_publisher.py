"""Publication of current counts and availability to an MQTT broker. Unlike events, they are never queued."""

import json
import logging
import threading
from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from jaxcount.errors import InputError
from jaxcount.inference.camera_context import CameraContext
from jaxcount.monitoring.camera_monitor import CameraStatus
from jaxcount.monitoring.config import ReceiverConfig
from jaxcount.monitoring.events import AlertLabels, format_timestamp
from jaxcount.monitoring.receivers import parse_receiver_url
from jaxcount.monitoring.receivers.home_assistant import create_discovery_messages
from jaxcount.monitoring.receivers.mqtt import DEFAULT_PORTS, MqttTopics, create_client
from jaxcount.urls import SecretUrl

log = logging.getLogger(__name__)

# Unchanged messages are repeated, for new subscribers, and to overwrite the late will of a previous connection.
_REPEAT_SECONDS = 10
_KEEPALIVE_SECONDS = 15
_MAX_BACKOFF_SECONDS = 30
_SHUTDOWN_TIMEOUT_SECONDS = 2


class CountPublisher:
    """One persistent connection, whose last will marks the service as offline.

    Args:
        receiver: The broker, and its discovery settings.
        contexts: Each camera's context, by name.

    Attributes:
        name: The broker's scheme and host, for display.
        last_error: Why there is no connection, or "".

    Raises:
        InputError: The URL is not that of an MQTT broker, or a topic prefix is invalid.
    """

    def __init__(self, receiver: ReceiverConfig, contexts: Mapping[str, CameraContext]) -> None:
        secret_url = SecretUrl(receiver.url)
        self._url = parse_receiver_url(secret_url)
        self.name = secret_url.get_origin()
        self.last_error = ""
        if self._url.scheme not in DEFAULT_PORTS:
            raise InputError(f"receivers.counts and home_assistant require an mqtt or mqtts URL, got {self.name}")
        self._topics = MqttTopics.from_url(self._url)
        discovery_prefix = receiver.discovery_prefix.strip("/")
        if not discovery_prefix or set("+#\0") & set(self._topics.prefix + discovery_prefix):
            raise InputError("receivers.discovery_prefix must not be empty; neither it nor the URL's path takes + or #")
        self._zone_names = {name: [zone.name for zone in context.zones] for name, context in contexts.items()}
        self._discovery_messages: dict[str, str] = {}
        if receiver.home_assistant:
            for name, context in contexts.items():
                has_density = {zone.name: bool(zone.area) or context.perspective is not None for zone in context.zones}
                self._discovery_messages |= create_discovery_messages(discovery_prefix, self._topics, name, has_density)
        # Every broker supports 3.1.1, and these messages need nothing from version 5.
        self._client = create_client(self._url, MQTTProtocolVersion.MQTTv311, reconnect_on_failure=True)
        self._new_connection_event = threading.Event()
        self._published_payloads: dict[str, str] = {}
        self._repeat_due_time = 0.0

    @contextmanager
    def start(self) -> Generator[None]:
        """Keep a connection, with exponential backoff, until the block ends. Then mark everything as offline."""
        client = self._client
        client.will_set(self._topics.get_service_topic(), "offline", qos=1, retain=True)
        client.reconnect_delay_set(max_delay=_MAX_BACKOFF_SECONDS)
        client.on_connect = lambda _client, _userdata, _flags, code, _properties: self._record_connection(code)
        client.on_connect_fail = lambda *_: self._record_failure("cannot connect")
        client.on_disconnect = lambda *_: self._record_failure(self.last_error or "the connection was closed")
        port = self._url.port or DEFAULT_PORTS[self._url.scheme]
        client.connect_async(self._url.hostname or "", port, _KEEPALIVE_SECONDS)
        client.loop_start()
        try:
            yield
        finally:
            client.on_disconnect = None
            for camera_name in self._zone_names:
                client.publish(self._topics.get_availability_topic(camera_name), "offline", qos=1, retain=True)
            # This raises `RuntimeError` if there is no connection, and then the will has been published.
            with suppress(RuntimeError):
                message = client.publish(self._topics.get_service_topic(), "offline", qos=1, retain=True)
                message.wait_for_publish(_SHUTDOWN_TIMEOUT_SECONDS)
            client.disconnect()

    def publish_statuses(
        self, statuses: Mapping[str, CameraStatus], active_alerts: Collection[AlertLabels], now: float
    ) -> None:
        """Publish what has changed, without blocking. Calls must not overlap.

        Args:
            statuses: Each camera's current status, by name.
            active_alerts: The active alerts of all cameras.
            now: The monotonic time, in seconds.
        """
        if not self._client.is_connected():
            return
        if self._new_connection_event.is_set():
            self._new_connection_event.clear()
            self._repeat_due_time = now
            for topic, payload in self._discovery_messages.items():
                self._client.publish(topic, payload, retain=True)
        if now >= self._repeat_due_time:
            self._repeat_due_time = now + _REPEAT_SECONDS
            self._published_payloads.clear()
        for name, status in statuses.items():
            alert_kinds = {labels.kind for labels in active_alerts if labels.camera == name}
            state = _encode_state(status, self._zone_names[name], alert_kinds)
            self._publish_change(self._topics.get_state_topic(name), json.dumps(state), retain=False)
            availability = "online" if status.estimate else "offline"
            self._publish_change(self._topics.get_availability_topic(name), availability, retain=True)
        self._publish_change(self._topics.get_service_topic(), "online", retain=True)

    def _publish_change(self, topic: str, payload: str, retain: bool) -> None:
        if self._published_payloads.get(topic) != payload:
            self._published_payloads[topic] = payload
            self._client.publish(topic, payload, retain=retain)

    def _record_connection(self, reason_code: ReasonCode) -> None:
        if reason_code.is_failure:
            self._record_failure(f"rejected by the broker: {reason_code}")
            return
        self.last_error = ""
        self._new_connection_event.set()

    def _record_failure(self, cause: str) -> None:
        if cause != self.last_error:
            log.warning("%s: counts are not being published: %s", self.name, cause)
        self.last_error = cause


def _encode_state(status: CameraStatus, zone_names: list[str], alert_kinds: Collection[str]) -> dict[str, Any]:
    """Return a state message. It always has every key, with null for a value that is unknown."""
    estimate = status.estimate
    zones: dict[str, dict[str, float | None]] = {name: {"count": None, "density": None} for name in zone_names}
    if estimate:
        for name, zone in estimate.zones.items():
            density = None if zone.density is None else round(zone.density, 3)
            zones[name] = {"count": round(zone.count, 2), "density": density}
    return {
        "time": format_timestamp(status.time) if estimate else None,
        "state": status.state,
        "count": round(estimate.count, 2) if estimate else None,
        "flags": estimate.flags if estimate else [],
        "zones": zones,
        "crowd_alert": "count" in alert_kinds or "density" in alert_kinds,
        "camera_alert": "camera" in alert_kinds,
    }

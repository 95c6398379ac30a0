"""Delivery of events by MQTT."""

import json
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import SplitResult, quote, unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from jaxcount.monitoring.events import Event
from jaxcount.monitoring.receivers.errors import TIMEOUT_SECONDS, DeliveryError

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_DEFAULT_TOPIC_PREFIX = "jaxcount"
# The level separator, the wildcards, the escape character and control characters.
_RESERVED_CHARACTER = re.compile(r"[/+#%\x00-\x1f\x7f-\x9f]")
_POLL_SECONDS = 0.2


class MqttTopics(NamedTuple):
    """A site's topics. Only those of events are directly below `prefix`, so `<prefix>/+` matches nothing else."""

    prefix: str

    @classmethod
    def from_url(cls, url: SplitResult) -> Self:
        return cls(unquote(url.path).strip("/") or _DEFAULT_TOPIC_PREFIX)

    def get_event_topic(self, camera_name: str) -> str:
        topic_level = _RESERVED_CHARACTER.sub(lambda match: quote(match[0], safe=""), camera_name)
        return f"{self.prefix}/{topic_level}"

    def get_state_topic(self, camera_name: str) -> str:
        return f"{self.get_event_topic(camera_name)}/state"

    def get_availability_topic(self, camera_name: str) -> str:
        return f"{self.get_event_topic(camera_name)}/availability"

    def get_service_topic(self) -> str:
        return f"{self.prefix}/watch/status"


class MqttReceiver:
    """Publishes each event as JSON, at QoS 1, on the topic `<the path of url, or jaxcount>/<camera>`."""

    def __init__(self, url: SplitResult) -> None:
        self._url = url
        self._topics = MqttTopics.from_url(url)
        self._is_version_3_broker = False

    def send_event(self, event: Event) -> None:
        """Publish `event` on a new connection, and raise unless the broker acknowledges it."""
        topic = self._topics.get_event_topic(event["camera"])
        client = self._negotiate_connection()
        try:
            _run_request(client, lambda: client.publish(topic, json.dumps(event), 1))
        finally:
            client.disconnect()

    def _negotiate_connection(self) -> Client:
        """Prefer MQTT 5, because an MQTT 3.1.1 broker acknowledges even a message that its ACL discards."""
        if not self._is_version_3_broker:
            # Older brokers fail in different ways: with a return code, by disconnecting, or by not answering.
            with suppress(DeliveryError):
                return self._connect(MQTTProtocolVersion.MQTTv5)
        self._is_version_3_broker = False
        client = self._connect(MQTTProtocolVersion.MQTTv311)
        self._is_version_3_broker = True
        return client

    def _connect(self, protocol: MQTTProtocolVersion) -> Client:
        url = self._url
        client = create_client(url, protocol, reconnect_on_failure=False)
        try:
            _run_request(client, lambda: client.connect(url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]))
        except DeliveryError:
            client.disconnect()
            raise
        return client


def create_client(url: SplitResult, protocol: MQTTProtocolVersion, reconnect_on_failure: bool) -> Client:
    """Return an unconnected client with the credentials of `url`, and with TLS if its scheme is mqtts."""
    # An MQTT 3.1.1 broker may reject a client ID that is empty, or is not 23 letters and digits at most.
    client_id = f"jaxcount{secrets.token_hex(7)}"
    client = Client(
        CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=reconnect_on_failure
    )
    if url.username:
        client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
    if url.scheme == "mqtts":
        client.tls_set()
    return client


def _run_request(client: Client, send_request: Callable[[], object]) -> None:
    """Send a CONNECT or a PUBLISH, and run the network loop until the broker acknowledges it."""
    reason_codes: list[ReasonCode] = []

    def record_reason_code(_client: Client, _userdata: object, _detail: object, code: ReasonCode, _: object) -> None:
        reason_codes.append(code)

    client.on_connect = record_reason_code
    client.on_publish = record_reason_code
    send_request()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not reason_codes and time.monotonic() < deadline:
        if client.loop(_POLL_SECONDS) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            break
    if not reason_codes:
        raise DeliveryError("no acknowledgement from the broker")
    if reason_codes[0].is_failure:
        raise DeliveryError(f"rejected by the broker: {reason_codes[0]}")

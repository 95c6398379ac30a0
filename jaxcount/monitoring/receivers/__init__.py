"""The protocols by which events are delivered."""

from urllib.parse import SplitResult, urlsplit

from jaxcount.errors import InputError, format_suggestion
from jaxcount.monitoring.receivers.mqtt import MqttReceiver
from jaxcount.monitoring.receivers.webhook import WebhookReceiver
from jaxcount.urls import SecretUrl

_RECEIVER_TYPES = {"http": WebhookReceiver, "https": WebhookReceiver, "mqtt": MqttReceiver, "mqtts": MqttReceiver}


def parse_receiver_url(secret_url: SecretUrl) -> SplitResult:
    """Expand and validate a receiver's URL.

    Args:
        secret_url: The value of `receivers.url`.

    Returns:
        The URL's components, which include its credentials.

    Raises:
        InputError: The URL is malformed, or its scheme is not supported.
    """
    expanded_url = secret_url.get_secret_value()
    try:
        url = urlsplit(expanded_url)
        is_well_formed = bool(url.hostname) and url.port != 0
    except ValueError:
        is_well_formed = False
    if not is_well_formed:
        raise InputError("receivers.url must be scheme://host[:port]/path, with any password percent-encoded")
    if url.scheme not in _RECEIVER_TYPES:
        suggestion = format_suggestion(url.scheme, _RECEIVER_TYPES)
        raise InputError(f"receivers.url cannot start with {url.scheme}; {suggestion}")
    return url


def create_receiver(url: SplitResult) -> WebhookReceiver | MqttReceiver:
    """Return the receiver for a URL from `parse_receiver_url`. Its `send_event` raises unless delivery is confirmed."""
    return _RECEIVER_TYPES[url.scheme](url)

"""Delivery of events by HTTP."""

import os
import ssl
from http import HTTPStatus
from urllib.parse import SplitResult, unquote_to_bytes

import requests

from jaxcount.monitoring.events import Event
from jaxcount.monitoring.receivers.errors import TIMEOUT_SECONDS, DeliveryError

# These reject the request's body, so a retry cannot succeed.
_PERMANENT_STATUS_CODES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class WebhookReceiver:
    """Sends each event as the JSON body of a POST. Credentials in `url` are sent as basic authentication."""

    def __init__(self, url: SplitResult) -> None:
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        self._credentials = (_decode_credential(url.username), _decode_credential(url.password))
        # By default, `requests` ignores the system's certificates and SSL_CERT_FILE.
        self._ca_file = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile

    def send_event(self, event: Event) -> None:
        """Send `event`, and raise unless the status code is 2xx."""
        # A redirect would turn the POST into a GET, and lose the event.
        with requests.post(
            self._url,
            json=event,
            auth=self._credentials if any(self._credentials) else None,
            verify=self._ca_file or True,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status_code = response.status_code
        if not 200 <= status_code < 300:
            raise DeliveryError(f"HTTP status {status_code}", is_permanent=status_code in _PERMANENT_STATUS_CODES)


def _decode_credential(encoded_text: str | None) -> str:
    """Return one character for each UTF-8 byte (RFC 7617), because `requests` encodes credentials as Latin-1."""
    return unquote_to_bytes(encoded_text or "").decode("latin-1")

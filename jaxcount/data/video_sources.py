"""The arguments with which PyAV opens a file or a stream, including the TLS trust store."""

import io
import os
import ssl
from functools import partial
from pathlib import Path
from typing import Any

from jaxcount.data.filesystem import IMAGE_SUFFIXES
from jaxcount.errors import InputError, require_extra
from jaxcount.urls import STREAM_SCHEMES, SecretUrl

type VideoSource = SecretUrl | str | Path

TIMEOUT_SECONDS = 10
_TLS_SCHEMES = ("https://", "rtsps://")
# Debian, Ubuntu, Alpine and Arch; Fedora and Red Hat; openSUSE; macOS and the BSDs.
SYSTEM_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
TLS_FAILURE_MESSAGE = (
    "the TLS connection failed; if the certificate is valid for this host but self-signed, "
    "trust it with the camera's ca_file or with SSL_CERT_FILE"
)


def is_stream(source: VideoSource) -> bool:
    """Return whether `source` is the URL of a network stream."""
    return isinstance(source, SecretUrl) or str(source).lower().startswith(STREAM_SCHEMES)


def uses_tls(source: VideoSource) -> bool:
    """Return whether `source` is an https or rtsps URL."""
    return is_stream(source) and _get_url(source).startswith(_TLS_SCHEMES)


def build_open_arguments(source: VideoSource, name: str, ca_file: Path | None) -> dict[str, Any]:
    """Build the keyword arguments of `av.open`. They may contain a password.

    Args:
        source: A file or a stream.
        name: What errors call the source.
        ca_file: The certificates to trust, or None for those of `SSL_CERT_FILE` or else the system.

    Returns:
        The keyword arguments.
    """
    # Without this, FFmpeg reads an MPEG-TS timestamp that steps back as a wrap-around, 26 hours ahead.
    options = {"correct_ts_overflow": "0"}
    if not is_stream(source):
        # A playlist with a video's suffix must not reach the network.
        options["protocol_whitelist"] = "file"
        return {"file": f"file:{source}", "options": options, "timeout": TIMEOUT_SECONDS}
    url = _get_url(source)
    if url.startswith("http") and url.lower().endswith(IMAGE_SUFFIXES):
        # FFmpeg selects a demuxer by the suffix that requires a Content-Length. It does not send the fragment.
        url += "#"
    options |= {"rtsp_transport": "tcp", "analyzeduration": "1000000"}
    arguments = {"file": url, "options": options, "timeout": TIMEOUT_SECONDS}
    # This is set for http too, which may redirect to https.
    if trusted_file := ca_file or _find_default_ca_file():
        options["ca_file"] = str(trusted_file)
    if uses_tls(source):
        if trusted_file and not os.access(trusted_file, os.R_OK):
            raise InputError(f"{name}: the CA file {trusted_file} cannot be read")
        if url.partition("?")[0].lower().endswith(".m3u8"):
            # FFmpeg's HLS demuxer does not pass `ca_file` on to the requests for segments.
            options |= {"http_persistent": "0", "http_multiple": "0"}
            arguments["io_open"] = partial(_download_hls_resource, name, options.get("ca_file"))
    return arguments


def _get_url(source: VideoSource) -> str:
    """Return the URL with its credentials, and its scheme in lower case as FFmpeg requires."""
    url = source.get_secret_value() if isinstance(source, SecretUrl) else str(source)
    scheme, separator, remainder = url.partition("://")
    return scheme.lower() + separator + remainder


def _find_default_ca_file() -> str | None:
    """Return the system's CA bundle. The GnuTLS in PyAV's wheel knows only Red Hat's path, and no variable."""
    if path := os.environ.get("SSL_CERT_FILE"):
        return path
    return next(filter(os.path.isfile, SYSTEM_CA_FILES), ssl.get_default_verify_paths().cafile)


def _download_hls_resource(
    name: str, ca_file: str | None, url: str, _flags: int, options: dict[str, str]
) -> io.BytesIO:
    """Fetch a playlist or a segment, as the `io_open` callback of PyAV."""
    require_extra("live", "requests")
    import requests

    headers = {}
    if "end_offset" in options:
        headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    # The messages of these exceptions contain the URL.
    try:
        response = requests.get(url, headers=headers, verify=ca_file or True, timeout=TIMEOUT_SECONDS)
    except requests.exceptions.SSLError:
        raise InputError(f"{name}: cannot be read as video: {TLS_FAILURE_MESSAGE}") from None
    except requests.RequestException as error:
        raise InputError(f"{name}: cannot be read as video: {type(error).__name__}") from None
    if not response.ok:
        raise InputError(f"{name}: cannot be read as video: the server returned {response.status_code}")
    return io.BytesIO(response.content)

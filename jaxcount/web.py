"""Access control, request limits and serving, for the status page and the labelling page."""

import hmac
import ipaddress
import logging
import socket
import threading
from collections.abc import Generator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import waitress
from flask import Flask, Response, abort, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from jaxcount import limits
from jaxcount.errors import InputError

TOKEN_VARIABLE = "JAXCOUNT_TOKEN"
_MIN_TOKEN_LENGTH = 16
_COOKIE_MAX_AGE_SECONDS = 365 * 86400
_SIGN_IN_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in - jaxcount</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/sign-in.css">
<form method="post">
  <h1>Sign in to jaxcount</h1>
  <label>Access token <input name="token" type="password" autocomplete="current-password" required autofocus></label>
  <p role="alert">{error}</p>
  <button>Sign in</button>
  <p>The token is the value of JAXCOUNT_TOKEN on the server. This browser stays signed in for a year.</p>
</form>
</html>
"""
_SIGN_IN_STYLE = """
form { max-width: 22rem; margin: 12vh auto; padding: 1rem; font: 16px/1.45 system-ui, sans-serif; color: #1c2128 }
h1 { font-size: 1.4rem }
input, button { box-sizing: border-box; width: 100%; min-height: 44px; padding: 0 .6rem; font: inherit }
[role=alert] { color: #b42318; font-weight: 600 }
"""
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def check_exposure(host: str, token: str) -> None:
    """Raise `InputError` if `token` is too short, or is empty although `host` is not a loopback address."""
    if (token or not _is_loopback(host)) and len(token) < _MIN_TOKEN_LENGTH:
        raise InputError(
            f"serving on {host} requires a token of at least {_MIN_TOKEN_LENGTH} characters in {TOKEN_VARIABLE}; "
            "generate one with `openssl rand -hex 16`"
        )


def create_guarded_app(module_name: str, token: str) -> Flask:
    """Create a Flask app with access control, security headers and JSON errors.

    Args:
        module_name: The module beside which `static/index.html` lies. That file is served at `/`.
        token: The access token. If it is empty, only loopback host names are served.

    Returns:
        The app, to which the caller adds routes.
    """
    app = Flask(module_name)
    app.config["MAX_CONTENT_LENGTH"] = limits.MAX_UPLOAD_BYTES
    app.json.sort_keys = False  # ty: ignore[missing-attribute]
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.before_request(_reject_cross_site_request)
    app.before_request(partial(_require_token, token) if token else _require_loopback_host)
    app.after_request(_add_security_headers)
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(OSError, lambda error: ({"error": f"{error.filename}: {error.strerror}"}, 507))
    return app


@contextmanager
def serve_app(app: Flask, host: str, port: int) -> Generator[str]:
    """Serve `app` from background threads until the block ends.

    Args:
        app: The app.
        host: The address to bind.
        port: The port to bind, or 0 for any free port.

    Yields:
        The server's URL.
    """
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot serve on port {port} of {host}: {error}") from None
    # Requests queue briefly whenever a page loads many images, which needs no warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(
        app,
        sockets=[listener],
        threads=6,
        channel_timeout=30,
        max_request_body_size=limits.MAX_UPLOAD_BYTES,
        # Request bodies stay in memory, so that no uploaded frame is written to disk.
        inbuf_overflow=limits.MAX_UPLOAD_BYTES,
    )
    threading.Thread(target=server.run, daemon=True).start()
    url_host = f"[{host}]" if is_ipv6 else host
    try:
        yield f"http://{url_host}:{listener.getsockname()[1]}/"
    finally:
        server.task_dispatcher.shutdown()


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response


def _reject_cross_site_request() -> None:
    origin = request.headers.get("Origin")
    is_cross_origin = origin and origin.partition("://")[2] != request.host
    is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_cross_origin or is_cross_site:
        abort(403, "cross-site requests are rejected; enter this URL in the browser's address bar")


def _require_loopback_host() -> None:
    """Prevent DNS rebinding, by which another site's pages would pass the same-origin check."""
    if not _is_loopback(urlsplit(f"//{request.host}").hostname):
        abort(403, f"without {TOKEN_VARIABLE}, only localhost is served")


def _require_token(token: str) -> ResponseReturnValue | None:
    """Serve the sign-in form and its actions. Return None for any other request that is authenticated."""
    # Browsers share cookies between ports, so servers with different tokens need different names.
    cookie_name = f"jaxcount_{_derive_secret(token, 'cookie name')[:8]}"
    cookie_value = _derive_secret(token, "cookie value")
    if request.path == "/sign-in.css":
        return Response(_SIGN_IN_STYLE, mimetype="text/css")
    if request.path == "/sign-out" and request.method == "POST":
        response = redirect("/", 303)
        response.delete_cookie(cookie_name)
        return response
    submitted_token = request.values.get("token") if request.path == "/" else None
    if submitted_token and _is_same_secret(submitted_token.strip(), token.strip()):
        # The redirect removes the token from the address bar. Scripts and other sites cannot use the cookie.
        response = redirect("/", 303)
        response.set_cookie(cookie_name, cookie_value, _COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="Strict")
        return response
    bearer_token = request.authorization.token if request.authorization else None
    if _is_same_secret(request.cookies.get(cookie_name), cookie_value) or _is_same_secret(bearer_token, token):
        return None
    if request.path == "/":
        return _SIGN_IN_PAGE.format(error="That token is incorrect." if submitted_token else ""), 401
    if request.accept_mimetypes.best == "text/html":
        return redirect("/", 303)
    abort(401, "sign in at /, or send the header Authorization: Bearer TOKEN")


def _derive_secret(token: str, purpose: str) -> str:
    """Return a digest from which `token` cannot be recovered, as browsers store cookies on disk."""
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def _is_same_secret(candidate: str | None, secret: str) -> bool:
    return hmac.compare_digest((candidate or "").encode(), secret.encode())

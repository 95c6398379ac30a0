"""The routes of the status page and the HTTP API."""

import threading
import time
from typing import Any

from flask import Flask, Response, abort, request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from jaxcount import limits
from jaxcount.data.images import EmbeddedImage, read_image_size
from jaxcount.inference.estimate import encode_estimate
from jaxcount.monitoring.camera_monitor import CameraMonitor
from jaxcount.monitoring.events import encode_labels
from jaxcount.monitoring.history_routes import create_history_blueprint
from jaxcount.monitoring.metrics import ServiceCollector
from jaxcount.monitoring.outbox import Outbox
from jaxcount.monitoring.service import MonitoringService
from jaxcount.web import create_guarded_app

_OVERLAY_MAX_SIDE = 640
_COUNT_LOCK_TIMEOUT_SECONDS = 2


def create_status_app(service: MonitoringService, token: str) -> Flask:
    """Create the app that docs/alerts.md describes.

    Args:
        service: The service to report on.
        token: The access token. If it is empty, only loopback host names are served.

    Returns:
        A WSGI app.
    """
    app = create_guarded_app(__name__, token)
    app.register_blueprint(create_history_blueprint(service.site, service.history))
    count_lock = threading.Lock()

    def get_camera_name() -> str:
        name = request.args.get("camera", "")
        if name not in service.cameras:
            abort(404, f"unknown camera {name!r}")
        return name

    @app.get("/api/status")
    def get_status() -> dict[str, Any]:
        return {
            "time": time.time(),
            "cameras": [_encode_camera(name, camera) for name, camera in service.cameras.items()],
            "alerts": [encode_labels(labels) for labels in service.alerts.get_active_alerts()],
            "limits": [encode_labels(labels) for labels in service.alerts.get_limits()],
            "receivers": [_encode_outbox(outbox) for outbox in service.alerts.outboxes],
            "publishers": [{"name": broker.name, "problem": broker.last_error} for broker in service.publishers],
            "problem": service.history.check_health(),
            "has_token": bool(token),
        }

    @app.get("/api/overlay")
    def get_overlay() -> Response:
        camera = service.cameras[get_camera_name()]
        overlay = camera.encode_overlay(camera.get_status(), _OVERLAY_MAX_SIDE)
        if not overlay:
            abort(409, "the camera is not live")
        return Response(overlay, mimetype="image/jpeg")

    @app.post("/api/count")
    def count_image() -> dict[str, Any]:
        camera_name = get_camera_name() if "camera" in request.args else None
        image = EmbeddedImage.from_bytes("the request body", request.get_data())
        height, width = read_image_size(image)
        if height * width > limits.MAX_UPLOAD_PIXELS:
            abort(413, f"the image has {height * width:,} pixels, over the limit of {limits.MAX_UPLOAD_PIXELS:,}")
        # One request at a time, so that uploads cannot starve the cameras.
        if not count_lock.acquire(timeout=_COUNT_LOCK_TIMEOUT_SECONDS):
            abort(429, "another image is being counted; try again")
        try:
            return encode_estimate(service.count_image(image, camera_name))
        finally:
            count_lock.release()

    @app.get("/healthz")
    def check_health() -> tuple[dict[str, Any], int]:
        error = "counting is stuck" if service.is_stuck() else service.history.check_health()
        return {"ok": not error, "problem": error}, 503 if error else 200

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(ServiceCollector(service)), content_type=CONTENT_TYPE_LATEST)

    return app


def _encode_camera(name: str, camera: CameraMonitor) -> dict[str, Any]:
    status = camera.get_status()
    fields: dict[str, Any] = {"name": name, "state": status.state, "detail": status.detail, "count": None}
    fields["last_count_time"] = camera.last_count_time
    if status.estimate:
        fields |= encode_estimate(status.estimate)
        fields |= {"time": status.time, "age": time.time() - status.time}
    return fields


def _encode_outbox(outbox: Outbox) -> dict[str, Any]:
    return {
        "name": outbox.name,
        "waiting": outbox.pending_count,
        "problem": outbox.last_error,
        "dropped": outbox.dropped_count,
        "last_drop": outbox.last_drop,
    }

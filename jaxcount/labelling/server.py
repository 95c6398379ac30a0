"""The routes of the labelling page."""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import msgspec
from flask import Flask, Response, abort, request

from jaxcount.data.images import encode_jpeg, load_image
from jaxcount.labelling.edit_history import Heads
from jaxcount.labelling.plan import Height
from jaxcount.labelling.session import LabellingSession
from jaxcount.labelling.video_sampling import JPEG_QUALITY
from jaxcount.labelling.zone_editing import ZoneAnnotation
from jaxcount.web import create_guarded_app

type _Points = list[tuple[float, float]]


def create_labelling_app(session: LabellingSession, token: str) -> Flask:
    """Create the app that serves the labelling page.

    Args:
        session: The camera to label.
        token: The access token. If it is empty, only loopback host names are served.

    Returns:
        A WSGI app.
    """
    app = create_guarded_app(__name__, token)
    app.register_error_handler(msgspec.DecodeError, lambda error: ({"error": f"invalid request body: {error}"}, 400))
    session_lock = threading.Lock()
    store = session.store

    def get_frame_name() -> str:
        name = request.args.get("frame", "")
        if name not in store.frames:
            abort(404, f"unknown frame {name!r}")
        return name

    @contextmanager
    def acquire_write_access() -> Generator[None]:
        """Admit only the page that was loaded last, so that an old tab cannot overwrite newer edits."""
        with session_lock:
            if not store.plan.editor_id or request.args.get("editor") != store.plan.editor_id:
                abort(409, "this page is out of date, as the camera was opened again; reload it")
            yield

    @app.post("/api/open")
    def open_page() -> dict[str, Any]:
        with session_lock:
            editor_id = session.open_editor()
            return session.load_page_state() | {"editor": editor_id}

    @app.get("/api/image")
    def get_image() -> Response:
        image = load_image(store.frames[get_frame_name()].path)
        return Response(encode_jpeg(image, JPEG_QUALITY), mimetype="image/jpeg")

    @app.get("/api/suggestions")
    def get_suggestions() -> Heads:
        return session.suggest_heads(get_frame_name())

    @app.put("/api/heads")
    def save_heads() -> dict[str, Any]:
        with acquire_write_access():
            session.save_heads(get_frame_name(), _decode_body(Heads | None))
            return session.load_status()

    @app.put("/api/roi")
    def save_roi() -> dict[str, Any]:
        with acquire_write_access():
            session.save_roi(get_frame_name(), _decode_body(_Points), consumes_draft=_consumes_draft())
            return session.load_status()

    @app.put("/api/zones")
    def save_zones() -> dict[str, Any]:
        with acquire_write_access():
            session.save_zones(get_frame_name(), _decode_body(list[ZoneAnnotation]), consumes_draft=_consumes_draft())
            return session.load_status()

    @app.put("/api/heights")
    def save_heights() -> dict[str, Any]:
        with acquire_write_access():
            session.save_heights(get_frame_name(), _decode_body(list[Height]), consumes_draft=_consumes_draft())
            return session.load_status()

    @app.put("/api/drafts/<any(heads, roi, zones, heights):tool>")
    def save_draft(tool: str) -> dict[str, Any]:
        with acquire_write_access():
            session.save_draft(get_frame_name(), tool, _decode_body(_Points))
            return session.load_status()

    @app.post("/api/<any(undo, redo):action>")
    def replay_edit(action: str) -> dict[str, Any]:
        with acquire_write_access():
            edit = store.undo_edit() if action == "undo" else store.redo_edit()
            return session.load_page_state() | {"tool": edit.tool, "frame": edit.frame_name}

    @app.post("/api/add-frame")
    def add_frame() -> dict[str, Any]:
        with acquire_write_access():
            frame_name = session.add_frame()
            return session.load_page_state() | {"tool": "heads", "frame": frame_name}

    @app.post("/api/calibrate")
    def calibrate_camera() -> dict[str, Any]:
        with acquire_write_access():
            session.calibrate_camera()
            return session.load_page_state()

    return app


def _consumes_draft() -> bool:
    return request.args.get("consumes_draft") == "true"


def _decode_body(body_type: Any) -> Any:
    return msgspec.json.decode(request.get_data(), type=body_type)

"""The routes of the HTTP API that read the history."""

import time
from typing import Any

from flask import Blueprint, Response, abort, jsonify, request

from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_chart import build_chart
from jaxcount.monitoring.history_export import HistoryFilter, export_counts, export_events, parse_history_filter
from jaxcount.monitoring.history_queries import iterate_events

_TREND_SECONDS = 900
_TREND_BUCKET_SECONDS = 5
_DEFAULT_EVENT_COUNT = 50


def create_history_blueprint(site: SiteConfig, history: History) -> Blueprint:
    """Return the routes that docs/history.md describes, for the `history` of `site`."""
    blueprint = Blueprint("history", __name__)

    def parse_filter() -> HistoryFilter:
        filters = {name: request.args.get(name) for name in ("since", "until", "camera", "timezone")}
        return parse_history_filter(site, history.get_current_path(), **filters)

    @blueprint.get("/api/trends")
    def get_trends() -> dict[str, Any]:
        return history.get_trends(time.time() - _TREND_SECONDS, _TREND_BUCKET_SECONDS)

    @blueprint.get("/api/chart")
    def get_chart() -> dict[str, Any]:
        return build_chart(parse_filter(), site.every)

    @blueprint.get("/api/events")
    def get_events() -> Response:
        limit = request.args.get("limit", type=int) if request.args.get("limit") else _DEFAULT_EVENT_COUNT
        if limit is None or limit < 1:
            abort(400, f"limit must be a positive integer, got {request.args['limit']!r}")
        selection = parse_filter()
        events = list(iterate_events(selection.path, *selection.period, selection.camera_name))
        response = jsonify(events[::-1][:limit])
        response.headers["X-Total-Count"] = str(len(events))
        return response

    @blueprint.get("/api/events.csv")
    def export_event_rows() -> Response:
        return Response(export_events(parse_filter()), mimetype="text/csv")

    @blueprint.get("/api/history.csv")
    def export_count_rows() -> Response:
        has_flags = request.args.get("flags", "") not in ("", "0", "false")
        return Response(export_counts(parse_filter(), request.args.get("every"), has_flags), mimetype="text/csv")

    return blueprint

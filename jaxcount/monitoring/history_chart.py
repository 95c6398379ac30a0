"""The data of the status page's chart: any period, at a bounded number of points."""

import math
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from jaxcount.monitoring.events import AlertLabels, decode_labels, encode_labels
from jaxcount.monitoring.history_database import read_rows
from jaxcount.monitoring.history_export import HistoryFilter
from jaxcount.monitoring.history_queries import iterate_events
from jaxcount.monitoring.history_summaries import Summary, iterate_summaries
from jaxcount.monitoring.periods import SECONDS_PER_DAY, SECONDS_PER_HOUR, Period, get_interval_start

_MAX_POINT_COUNT = 900
_INTERVAL_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 900, 1800, *(hours * SECONDS_PER_HOUR for hours in (1, 2, 6, 12)))
# With fewer, jitter in the counting schedule would leave empty intervals, which look like outages.
_MIN_COUNTS_PER_INTERVAL = 2
# Periods are clipped to the years from 1970 to 2100, as intervals near year 1 or 9999 would overflow `datetime`.
_MAX_TIME = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_SERIES_FIELDS = ("mean", "peak", "mean_density", "peak_density", "flagged_peak")


def build_chart(selection: HistoryFilter, count_interval_seconds: float) -> dict[str, Any]:
    """Summarize a selection from the history.

    Args:
        selection: The period and the camera. One camera has a series for each zone. All cameras have one each.
        count_interval_seconds: The time between two counts of a camera.

    Returns:
        The JSON fields of `/api/chart`, which docs/history.md describes.
    """
    period = _bound_period(selection)
    interval_seconds = _select_interval(period, count_interval_seconds)
    zone_name = None if selection.camera_name else ""
    summaries_by_series: dict[tuple[str, str], dict[float, Summary]] = defaultdict(dict)
    for summary in iterate_summaries(
        selection.path, period, interval_seconds, selection.timezone, selection.camera_name, zone_name
    ):
        summaries_by_series[summary.camera, summary.zone][summary.time] = summary
    # Half steps cannot skip an interval that daylight saving has shortened.
    probe_times = range(math.floor(period.start), math.ceil(period.end), max(1, interval_seconds // 2))
    grid_times = {get_interval_start(probe_time, interval_seconds, selection.timezone) for probe_time in probe_times}
    times = sorted(grid_times.union(*summaries_by_series.values()))
    return {
        "start": period.start,
        "end": period.end,
        "interval": interval_seconds,
        "times": times,
        "series": [_encode_series(*key, summaries_by_series[key], times) for key in sorted(summaries_by_series)],
        "alerts": _find_alert_spans(selection, period),
    }


def _bound_period(selection: HistoryFilter) -> Period:
    """Replace an unbounded start by the first reading's time, and an unbounded end by the current time."""
    query = "SELECT (SELECT min(time) FROM readings), (SELECT max(time) FROM readings)"
    now = time.time()
    first_time, last_time = next(read_rows(selection.path, query), (None, None))
    start, end = selection.period
    if math.isinf(end):
        end = max(now, math.nextafter(last_time or now, math.inf), start)
    if math.isinf(start):
        start = min(first_time or now, end)
    return Period(min(max(start, 0), _MAX_TIME), min(max(end, 0), _MAX_TIME))


def _select_interval(period: Period, count_interval_seconds: float) -> int:
    min_seconds = max(period.seconds / _MAX_POINT_COUNT, _MIN_COUNTS_PER_INTERVAL * count_interval_seconds)
    whole_days_seconds = math.ceil(min_seconds / SECONDS_PER_DAY) * SECONDS_PER_DAY
    return next((seconds for seconds in _INTERVAL_SECONDS if seconds >= min_seconds), whole_days_seconds)


def _encode_series(
    camera_name: str, zone_name: str, summaries_by_time: dict[float, Summary], times: list[float]
) -> dict[str, Any]:
    summaries = [summaries_by_time.get(timestamp) for timestamp in times]
    columns = {field: [summary and getattr(summary, field) for summary in summaries] for field in _SERIES_FIELDS}
    return {"camera": camera_name, "zone": zone_name, **columns}


def _find_alert_spans(selection: HistoryFilter, period: Period) -> list[dict[str, Any]]:
    """Return the labels, start and end of each alert that was active in `period`, clipped to it."""
    start_times: dict[AlertLabels, float] = {}
    seen_labels: set[AlertLabels] = set()
    spans: list[tuple[AlertLabels, float, float]] = []
    for event in iterate_events(selection.path, end=period.end, camera_name=selection.camera_name):
        labels = decode_labels(event)
        timestamp = datetime.fromisoformat(event["time"]).timestamp()
        if event["event"] == "alert":
            start_times.setdefault(labels, timestamp)
        elif labels in start_times or labels not in seen_labels:
            # Retention may have deleted the `alert` event that precedes the first `clear`.
            spans.append((labels, start_times.pop(labels, period.start), timestamp))
        seen_labels.add(labels)
    spans += [(labels, start, period.end) for labels, start in start_times.items()]
    return [
        {**encode_labels(labels), "start": max(start, period.start), "end": max(start, end)}
        for labels, start, end in spans
        if end >= period.start
    ]

"""A history's readings, summaries and events as CSV, for `jaxcount history` and the HTTP API."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import batched, chain
from pathlib import Path

from jaxcount.data.csv_tables import encode_csv
from jaxcount.errors import InputError
from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.events import Event, format_timestamp
from jaxcount.monitoring.history_queries import find_camera_name, iterate_events, iterate_readings
from jaxcount.monitoring.history_summaries import iterate_summaries
from jaxcount.monitoring.periods import SECONDS_PER_DAY, Period, parse_duration, parse_period, parse_timezone

_READING_COLUMNS = ("time", "camera", "zone", "state", "count", "density")
_SUMMARY_COLUMNS = (
    *("time", "camera", "zone", "mean", "peak", "mean_density", "peak_density"),
    *("samples", "flagged", "flagged_peak"),
)
_EVENT_COLUMNS = ("time", "camera", "zone", "event", "kind", "threshold", "value", "state", "text", "id")
_CHUNK_ROW_COUNT = 2000
_MAX_INTERVAL_DAYS = 366


@dataclass(frozen=True)
class HistoryFilter:
    """A selection from a history.

    Attributes:
        path: The history.
        period: The times to include.
        camera_name: The camera's stored name, or None for all cameras.
        timezone: The user's time zone, or else the machine's.
        has_explicit_timezone: Whether the user named `timezone`.
    """

    path: Path
    period: Period
    camera_name: str | None
    timezone: tzinfo
    has_explicit_timezone: bool


def parse_history_filter(
    site: SiteConfig, path: Path, *, since: str | None, until: str | None, camera: str | None, timezone: str | None
) -> HistoryFilter:
    """Parse the filters of `jaxcount history`. None or a blank string is no filter.

    Args:
        site: The site.
        path: Its history.
        since: The start, as `parse_period` takes it.
        until: The end.
        camera: A camera's name, in any letter case.
        timezone: A time zone, as `parse_timezone` takes it.

    Returns:
        The selection.

    Raises:
        InputError: A filter is invalid.
    """
    parsed_timezone = parse_timezone(timezone)
    return HistoryFilter(
        path=path,
        period=parse_period(since, until, parsed_timezone),
        camera_name=find_camera_name(camera, site, path),
        timezone=parsed_timezone,
        has_explicit_timezone=bool(timezone and timezone.strip()),
    )


def export_counts(selection: HistoryFilter, every: str | None = None, has_flags: bool = False) -> Iterator[str]:
    """Stream counts as CSV.

    Args:
        selection: The counts to export.
        every: A duration, for the mean and peak of each such interval. None or a blank string exports every reading.
        has_flags: Whether readings have the column `flags`.

    Returns:
        Chunks of the CSV text.

    Raises:
        InputError: `every` is invalid.
    """
    if every and every.strip():
        return _export_summaries(selection, _parse_interval(every))
    timezone = selection.timezone if selection.has_explicit_timezone else UTC
    columns = (*_READING_COLUMNS, "flags") if has_flags else _READING_COLUMNS
    readings = iterate_readings(selection.path, *selection.period, selection.camera_name)
    rows = ((format_timestamp(reading.time, timezone), *reading[1 : len(columns)]) for reading in readings)
    return _encode_chunks(columns, rows)


def export_events(selection: HistoryFilter) -> Iterator[str]:
    """Return chunks of a CSV text with one row for each selected `alert` and `clear` event."""
    events = iterate_events(selection.path, *selection.period, selection.camera_name)
    return _encode_chunks(_EVENT_COLUMNS, (_make_event_row(event, selection.timezone) for event in events))


def _parse_interval(text: str) -> int:
    seconds = round(parse_duration(text), 3)
    if seconds % 1 or not 1 <= seconds <= _MAX_INTERVAL_DAYS * SECONDS_PER_DAY:
        raise InputError(f"every must be an integer number of seconds, from 1s to {_MAX_INTERVAL_DAYS}d, got {text!r}")
    return int(seconds)


def _export_summaries(selection: HistoryFilter, interval_seconds: int) -> Iterator[str]:
    timezone = selection.timezone
    summaries = iterate_summaries(selection.path, selection.period, interval_seconds, timezone, selection.camera_name)
    rows = ((datetime.fromtimestamp(summary.time, timezone).isoformat(), *summary[1:]) for summary in summaries)
    return _encode_chunks(_SUMMARY_COLUMNS, rows)


def _make_event_row(event: Event, timezone: tzinfo) -> list[object]:
    timestamp = datetime.fromisoformat(event["time"]).timestamp()
    value = None if event["value"] is None else round(event["value"], 3)
    fields = event | {"time": format_timestamp(timestamp, timezone), "value": value}
    return [fields.get(column) for column in _EVENT_COLUMNS]


def _encode_chunks(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return map(encode_csv, batched(chain([columns], rows), _CHUNK_ROW_COUNT))

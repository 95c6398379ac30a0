"""The hourly table and the day-by-hour grid."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from jaxcount.monitoring.periods import SECONDS_PER_HOUR, Period
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.statistics import Summary, integrate_durations, summarize_buckets
from jaxcount.reporting.timeline import Column, Timeline

# A longer run of hours or days without samples is shown as one row.
_MAX_EMPTY_ROW_COUNT = 3


class HourRow(NamedTuple):
    """One clock hour, or a long run of hours without samples.

    Attributes:
        period: Its start and end.
        summary: Its reliable samples, if any.
        reliable_seconds: The time that reliable samples represent.
        flagged_seconds: The time that flagged samples represent.
    """

    period: Period
    summary: Summary | None = None
    reliable_seconds: float = 0
    flagged_seconds: float = 0


class GridCell(NamedTuple):
    """An hour of a day. Only a "counted" one has a mean and a peak; a "skipped" one does not exist on the clock."""

    kind: Literal["counted", "flagged", "gap", "skipped"]
    mean: float = 0
    peak: float = 0


class GridRow(NamedTuple):
    """A day's cells by hour. A long run of days without samples is one row without cells."""

    label: str
    cells: dict[int, GridCell]


class Grid(NamedTuple):
    """The mean count by day and hour, with the highest of those means."""

    hours: range
    rows: list[GridRow]
    max_mean: float


def build_hour_rows(timeline: Timeline, values: Column, clock: Clock) -> list[HourRow]:
    """Summarise each clock hour from the first sample to the last.

    Args:
        timeline: The samples. It must not be empty.
        values: A value for each sample; NaN if it is not reliable.
        clock: The time zone.

    Returns:
        The rows, in time order.
    """
    keys = clock.floor_times(timeline.times, SECONDS_PER_HOUR)
    summaries = {summary.key: summary for summary in summarize_buckets(timeline, values, keys)}
    starts = np.unique(keys)

    def measure_seconds(mask: np.ndarray) -> list[float]:
        totals_at_ends = integrate_durations(timeline, mask, starts + SECONDS_PER_HOUR)
        return (totals_at_ends - integrate_durations(timeline, mask, starts)).tolist()

    rows: list[HourRow] = []
    for start, reliable_seconds, flagged_seconds in zip(
        starts.tolist(), measure_seconds(~np.isnan(values)), measure_seconds(timeline.is_flagged), strict=True
    ):
        if rows:
            rows += _make_empty_rows(Period(rows[-1].period.end, start))
        rows.append(
            HourRow(Period(start, start + SECONDS_PER_HOUR), summaries.get(start), reliable_seconds, flagged_seconds)
        )
    return rows


def build_grid(hour_rows: list[HourRow], clock: Clock) -> Grid:
    """Arrange `hour_rows` by day and hour. An hour that occurs twice on one day is one cell."""
    days: dict[date, dict[int, list[HourRow]]] = defaultdict(lambda: defaultdict(list))
    for row in hour_rows:
        if row.period.seconds == SECONDS_PER_HOUR:
            moment = clock.to_datetime(row.period.start)
            days[moment.date()][moment.hour].append(row)
    hours = range(min(map(min, days.values())), max(map(max, days.values())) + 1)

    def make_row(day: date) -> GridRow:
        cells = {
            hour: _merge_hours(days[day][hour]) if clock.has_hour(day, hour) else GridCell("skipped") for hour in hours
        }
        return GridRow(clock.format_day(day), cells)

    sampled_days = sorted(days)
    rows = [make_row(sampled_days[0])]
    for previous_day, day in pairwise(sampled_days):
        empty_day_count = (day - previous_day).days - 1
        if empty_day_count > _MAX_EMPTY_ROW_COUNT:
            rows.append(GridRow(f"{empty_day_count:,} days", {}))
        else:
            rows += [make_row(previous_day + timedelta(index + 1)) for index in range(empty_day_count)]
        rows.append(make_row(day))
    return Grid(hours, rows, max(cell.mean for row in rows for cell in row.cells.values()))


def _make_empty_rows(period: Period) -> list[HourRow]:
    hour_count = int(period.seconds // SECONDS_PER_HOUR)
    if hour_count > _MAX_EMPTY_ROW_COUNT:
        return [HourRow(period)]
    starts = [period.start + index * SECONDS_PER_HOUR for index in range(hour_count)]
    return [HourRow(Period(start, start + SECONDS_PER_HOUR)) for start in starts]


def _merge_hours(rows: list[HourRow]) -> GridCell:
    summaries = [row.summary for row in rows if row.summary]
    if not summaries:
        return GridCell("flagged" if any(row.flagged_seconds for row in rows) else "gap")
    means = [summary.mean for summary in summaries]
    mean = np.average(means, weights=[summary.sample_count for summary in summaries])
    return GridCell("counted", float(mean), max(summary.peak for summary in summaries))

"""The geometry of a time series chart. Coordinates are percentages, so the page can draw it at any width."""

from collections.abc import Sequence
from datetime import time as time_of_day
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib import dates, ticker

from jaxcount.monitoring.periods import SECONDS_PER_DAY, Period
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.statistics import Summary, integrate_durations, summarize_buckets
from jaxcount.reporting.timeline import Column, Timeline

# The samples are reduced to this many points, so the page's size does not depend on their number.
_POINT_COUNT = 400
_BAND_COLUMN_COUNT = 500
_TOOLTIP_COUNT = 100
# A band is opaque in proportion to the fraction of its column that it covers, rounded up to one of these many levels.
_OPACITY_LEVEL_COUNT = 3
_MIN_BAND_FRACTION = 0.02
# A flagged count below this is not drawn: a black frame counts as 0, but does not show that nobody was there.
_MIN_FLAGGED_COUNT = 1
_MIN_AXIS_SECONDS = 4


class Tick(NamedTuple):
    position: float
    label: str


class Band(NamedTuple):
    """A vertical band. Its `kind` is "gap" or "flagged"."""

    kind: str
    left: float
    width: float
    opacity: float


class Tooltip(NamedTuple):
    left: float
    width: float
    text: str


class Chart(NamedTuple):
    """Positions are measured from the top left corner, and paths are SVG path data.

    Attributes:
        mean_path: The mean of the reliable samples at each point.
        peak_path: Their maximum; "" if every point is one sample.
        isolated_path: The points of `mean_path` that have no neighbour.
        flagged_path: The mean of the flagged samples, as unconnected points.
    """

    x_ticks: list[Tick]
    y_ticks: list[Tick]
    limits: list[Tick]
    bands: list[Band]
    tooltips: list[Tooltip]
    mean_path: str
    peak_path: str
    isolated_path: str
    flagged_path: str


def build_chart(timeline: Timeline, values: Column, period: Period, clock: Clock, thresholds: Sequence[float]) -> Chart:
    """Lay out a chart of `values` against time.

    Args:
        timeline: The samples.
        values: A value for each sample, flagged ones included; NaN where there is none.
        period: The range of the time axis.
        clock: The time zone.
        thresholds: The limits to draw.

    Returns:
        The chart. Its line is interrupted at each gap and flagged run.
    """
    period = Period(period.start, max(period.end, period.start + _MIN_AXIS_SECONDS))
    reliable_values = timeline.mask_unreliable(values)
    flagged_values = np.where(timeline.is_flagged & (values >= _MIN_FLAGGED_COUNT), values, np.nan)
    points = _summarize_columns(timeline, reliable_values, period, _POINT_COUNT)
    flagged_points = _summarize_columns(timeline, flagged_values, period, _POINT_COUNT)
    max_value = max([1, *thresholds, *(point.peak for point in points), *(point.mean for point in flagged_points)])
    y_values = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, 1.02 * max_value)

    def get_y(value: float) -> float:
        return round(100 * (1 - value / float(y_values[-1])), 2)

    def format_path(segments: Sequence[Sequence[Summary]], field: str) -> str:
        def format_point(point: Summary) -> str:
            time = (timeline.times[point.first_index] + timeline.times[point.last_index]) / 2
            return f"{_get_x(time, period):g} {get_y(getattr(point, field)):g}"

        # "h0" makes a segment of one point visible.
        return "".join(f"M{' '.join(map(format_point, segment))}h0" for segment in segments)

    segments = _split_segments(timeline, points)
    return Chart(
        x_ticks=_list_time_ticks(period, clock),
        y_ticks=[Tick(get_y(value), f"{value:,g}") for value in y_values],
        limits=[Tick(get_y(threshold), f"{threshold:,g}") for threshold in thresholds],
        bands=_list_bands(timeline, reliable_values, period),
        tooltips=_list_tooltips(timeline, reliable_values, period, clock),
        mean_path=format_path(segments, "mean"),
        peak_path=format_path(segments, "peak") if any(point.sample_count > 1 for point in points) else "",
        isolated_path=format_path([segment for segment in segments if len(segment) == 1], "mean"),
        flagged_path=format_path([[point] for point in flagged_points], "mean"),
    )


def _get_x(time: float, period: Period) -> float:
    return round(100 * float(time - period.start) / period.seconds, 2)


def _summarize_columns(timeline: Timeline, values: Column, period: Period, column_count: int) -> list[Summary]:
    return summarize_buckets(timeline, values, (timeline.times - period.start) * column_count // period.seconds)


def _split_segments(timeline: Timeline, points: list[Summary]) -> list[list[Summary]]:
    """Group the points that no gap and no unreliable sample separates."""
    segments: list[list[Summary]] = []
    for point in points:
        previous_index = segments[-1][-1].last_index if segments else None
        if previous_index != point.first_index - 1 or timeline.is_before_gap[point.first_index - 1]:
            segments.append([])
        segments[-1].append(point)
    return segments


def _list_bands(timeline: Timeline, reliable_values: Column, period: Period) -> list[Band]:
    edges = np.linspace(*period, _BAND_COLUMN_COUNT + 1)

    def measure_fractions(mask: np.ndarray) -> np.ndarray:
        return np.diff(integrate_durations(timeline, mask, edges)) / np.diff(edges)

    flagged_fractions = measure_fractions(timeline.is_flagged)
    gap_fractions = 1 - flagged_fractions - measure_fractions(~np.isnan(reliable_values))
    column_width = 100 / _BAND_COLUMN_COUNT
    bands = []
    for kind, fractions in {"gap": gap_fractions, "flagged": flagged_fractions}.items():
        levels = np.ceil((fractions - _MIN_BAND_FRACTION) * _OPACITY_LEVEL_COUNT).tolist()
        for level, group in groupby(range(_BAND_COLUMN_COUNT), levels.__getitem__):
            columns = list(group)
            if level > 0:
                left = round(columns[0] * column_width, 2)
                width = round(len(columns) * column_width, 2)
                bands.append(Band(kind, left, width, round(level / _OPACITY_LEVEL_COUNT, 2)))
    return bands


def _list_tooltips(timeline: Timeline, reliable_values: Column, period: Period, clock: Clock) -> list[Tooltip]:
    width = 100 / _TOOLTIP_COUNT
    tooltips = []
    for column in _summarize_columns(timeline, reliable_values, period, _TOOLTIP_COUNT):
        if column.sample_count == 1:
            text = f"{clock.format_time(column.peak_time)}: {column.mean:.1f}"
        else:
            times = clock.format_range(timeline.times[column.first_index], timeline.ends[column.last_index])
            text = f"{times}: mean {column.mean:.1f}, peak {column.peak:.1f}"
        tooltips.append(Tooltip(column.key * width, width, text))
    return tooltips


def _list_time_ticks(period: Period, clock: Clock) -> list[Tick]:
    start = clock.to_datetime(period.start)
    locator = dates.AutoDateLocator(start.tzinfo, minticks=3, maxticks=10)
    day_numbers = locator.tick_values(start, clock.to_datetime(period.end))
    times = {round(moment.timestamp()) for moment in dates.num2date(day_numbers)}
    times = sorted(time for time in times if period.start <= time <= period.end)
    with_seconds = any(time % 60 for time in times)
    date_format = "%b %Y" if period.seconds > 180 * SECONDS_PER_DAY else "%d %b"

    def format_label(time: float) -> str:
        moment = clock.to_datetime(time)
        if moment.time() == time_of_day() and clock.timezone:
            return moment.strftime(date_format).lstrip("0")
        return clock.format_time_of_day(time, with_seconds)

    return [Tick(_get_x(time, period), format_label(time)) for time in times]

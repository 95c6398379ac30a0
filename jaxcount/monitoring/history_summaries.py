"""The mean and peak of a history's counts in each interval, from its rollups wherever they fit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from jaxcount.monitoring.history_database import read_rows
from jaxcount.monitoring.history_queries import has_rollups
from jaxcount.monitoring.history_schema import ROLLUP_AGGREGATES, ROLLUP_SECONDS
from jaxcount.monitoring.periods import Period, get_interval_start

_FILTER = "time >= ?1 AND time < ?2 AND camera = coalesce(?3, camera) AND zone = coalesce(?4, zone)"

# The time, the camera and the zone, followed by the `ROLLUP_AGGREGATES`.
type _Rollup = Sequence[Any]


class Summary(NamedTuple):
    """One zone of one camera, in the interval that starts at the Unix time `time`.

    The means and peaks are those of the `sample_count` counts without a quality flag, and None if there are none.
    `flagged_peak` is the highest of the other `flagged_count` counts.
    """

    time: float
    camera: str
    zone: str
    mean: float | None
    peak: float | None
    mean_density: float | None
    peak_density: float | None
    sample_count: int
    flagged_count: int
    flagged_peak: float | None


def iterate_summaries(
    path: Path,
    period: Period,
    interval_seconds: int,
    timezone: tzinfo,
    camera_name: str | None = None,
    zone_name: str | None = None,
) -> Iterator[Summary]:
    """Yield a summary of each interval, camera and zone that has readings, in that order.

    Args:
        path: The history.
        period: The readings to include. It may cover only part of its first and last intervals.
        interval_seconds: The length of an interval.
        timezone: The clock to which intervals are aligned.
        camera_name: The camera's stored name, or None for all cameras.
        zone_name: The zone's name, "" for the whole frame, or None for all of them.
    """
    rollups = _iterate_rollups(path, period, interval_seconds, camera_name, zone_name)
    current_start = -math.inf
    rollups_by_series: dict[tuple[str, str], list[_Rollup]] = defaultdict(list)
    for timestamp, simultaneous_rollups in groupby(rollups, itemgetter(0)):
        start = get_interval_start(timestamp, interval_seconds, timezone)
        if start > current_start:
            yield from _summarize_interval(current_start, rollups_by_series)
            rollups_by_series.clear()
            current_start = start
        for rollup in simultaneous_rollups:
            rollups_by_series[rollup[1], rollup[2]].append(rollup)
    yield from _summarize_interval(current_start, rollups_by_series)


def _iterate_rollups(
    path: Path, period: Period, interval_seconds: int, camera_name: str | None, zone_name: str | None
) -> Iterator[_Rollup]:
    """Yield rollups that cover `period` exactly, in time order, none of which spans two intervals."""
    seconds = max((size for size in ROLLUP_SECONDS if interval_seconds % size == 0), default=0)
    seconds = seconds or math.gcd(interval_seconds, ROLLUP_SECONDS[-1])
    readings_query = f"""
        SELECT CAST(time / {seconds} AS INTEGER) * {seconds}, camera, zone, {ROLLUP_AGGREGATES}
        FROM readings WHERE {_FILTER} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    """
    inner_start = math.ceil(period.start / seconds) * seconds if math.isfinite(period.start) else period.start
    inner_end = math.floor(period.end / seconds) * seconds if math.isfinite(period.end) else period.end
    if seconds not in ROLLUP_SECONDS or inner_start >= inner_end or not has_rollups(path):
        yield from read_rows(path, readings_query, *period, camera_name, zone_name)
        return
    rollups_query = f"""
        SELECT time, camera, zone, sample_count, count_sum, count_peak, density_count, density_sum, density_peak,
            flagged_count, flagged_peak
        FROM rollups WHERE seconds = {seconds} AND {_FILTER} ORDER BY time
    """
    yield from read_rows(path, readings_query, period.start, inner_start, camera_name, zone_name)
    yield from read_rows(path, rollups_query, inner_start, inner_end, camera_name, zone_name)
    yield from read_rows(path, readings_query, inner_end, period.end, camera_name, zone_name)


def _summarize_interval(start: float, rollups_by_series: dict[tuple[str, str], list[_Rollup]]) -> Iterator[Summary]:
    for (camera_name, zone_name), rollups in sorted(rollups_by_series.items()):
        columns = list(zip(*rollups, strict=True))[3:]
        sample_counts, count_sums, count_peaks, density_counts, density_sums, density_peaks = columns[:6]
        flagged_counts, flagged_peaks = columns[6:]
        sample_count = sum(sample_counts)
        density_count = sum(density_counts)
        flagged_count = sum(flagged_counts)
        yield Summary(
            time=start,
            camera=camera_name,
            zone=zone_name,
            mean=round(sum(count_sums) / sample_count, 2) if sample_count else None,
            peak=max(count_peaks) if sample_count else None,
            mean_density=round(sum(density_sums) / density_count, 3) if density_count else None,
            peak_density=max(density_peaks) if density_count else None,
            sample_count=sample_count,
            flagged_count=flagged_count,
            flagged_peak=max(flagged_peaks) if flagged_count else None,
        )

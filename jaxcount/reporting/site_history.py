"""Reads the counts of a report from a site's history."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from jaxcount.errors import InputError
from jaxcount.monitoring.config import AlertRule, SiteConfig
from jaxcount.monitoring.history_database import read_rows
from jaxcount.monitoring.history_queries import (
    Reading,
    find_camera_name,
    find_history_path,
    iterate_events,
    iterate_readings,
)
from jaxcount.monitoring.periods import Period
from jaxcount.progress import track_progress
from jaxcount.reporting.limits import check_limits
from jaxcount.reporting.sections import CameraCounts
from jaxcount.reporting.timeline import Condition, Timeline, TimelineBuilder, make_condition

_EXTENTS_QUERY = """
    SELECT camera, zone, min(time), max(time), count(density) FROM readings
    WHERE time >= ? AND time < ? AND camera = coalesce(?, camera) GROUP BY camera, zone
"""


class _ZoneExtent(NamedTuple):
    camera: str
    zone: str
    first_time: float
    last_time: float
    density_count: int


def read_site_counts(
    site: SiteConfig, period: Period, camera: str | None, limits: Sequence[AlertRule] = ()
) -> Iterator[CameraCounts]:
    """Read one camera at a time.

    Args:
        site: The site.
        period: The readings to include. Without bounds it is that of the data, and otherwise it ends by now.
        camera: One camera's name in any letter case, or None for those in the config and in the history.
        limits: The limits from the command line, which are checked against the zones in `period`.

    Yields:
        Each camera's counts, over the same period.

    Raises:
        InputError: The history is missing or invalid, `camera` or a zone is unknown, or `period` has no reading.
    """
    path = find_history_path(site)
    camera_name = find_camera_name(camera, site, path)
    extents = list(map(_ZoneExtent._make, read_rows(path, _EXTENTS_QUERY, *period, camera_name)))
    if not extents:
        raise InputError(f"{path}: has no counts{f' of {camera_name!r}' if camera_name else ''} in the selected period")
    density_zones = {extent.zone for extent in extents if extent.density_count}
    check_limits(limits, {extent.zone: extent.zone in density_zones for extent in extents if extent.zone})
    bounded_period = _bound_period(period, extents, site.every)
    all_names = dict.fromkeys([config.name for config in site.cameras] + [extent.camera for extent in extents])
    names = [camera_name] if camera_name else list(all_names)
    for name in track_progress(names, len(names), "reading cameras"):
        timeline = _build_timeline(iterate_readings(path, *bounded_period, name), bounded_period.end, site.stale_after)
        yield CameraCounts(name, timeline, bounded_period, events=list(iterate_events(path, *period, name)))


def _bound_period(period: Period, extents: Sequence[_ZoneExtent], interval_seconds: float) -> Period:
    start = period.start if math.isfinite(period.start) else min(extent.first_time for extent in extents)
    end = max(extent.last_time for extent in extents) + interval_seconds
    if period != Period():
        end = min(period.end, max(end, time.time()))
    return Period(start, end)


def _build_timeline(readings: Iterable[Reading], end: float, tolerance_seconds: float) -> Timeline:
    builder = TimelineBuilder()
    # A fault is stored once, when it begins, so it lasts until the next reading.
    fault: Reading | None = None

    def add_fault(fault: Reading, fault_end: float) -> None:
        builder.add_sample(fault.time, Condition(fault.state), {}, interval_seconds=fault_end - fault.time)

    for timestamp, group in groupby(readings, attrgetter("time")):
        if fault:
            add_fault(fault, timestamp)
        zone_readings = list(group)
        first = zone_readings[0]
        fault = first if first.count is None else None
        if not fault:
            values = {reading.zone: (reading.count, reading.density) for reading in zone_readings}
            builder.add_sample(timestamp, make_condition(tuple(first.flags.split())), values)
    if fault:
        add_fault(fault, end)
    return builder.build_timeline(tolerance_seconds, end)

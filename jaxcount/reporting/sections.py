"""Computes what the page shows for each camera and zone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxcount.data.zones import Zone
from jaxcount.monitoring.config import AlertRule
from jaxcount.monitoring.events import Event
from jaxcount.monitoring.periods import Period
from jaxcount.reporting import statistics
from jaxcount.reporting.chart import Chart, build_chart
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.heat_map import HeatMap
from jaxcount.reporting.hours import Grid, HourRow, build_grid, build_hour_rows
from jaxcount.reporting.limits import select_limits
from jaxcount.reporting.recordings import Recording
from jaxcount.reporting.statistics import Exceedance, Outage, Summary
from jaxcount.reporting.timeline import Condition, Timeline

# The CSV file has every outage.
_MAX_LISTED_OUTAGES = 50


@dataclass(frozen=True)
class CameraCounts:
    """The input of a camera's section.

    Attributes:
        name: The camera's name.
        timeline: Its samples, which may be none.
        period: The reported period, which contains the samples.
        notes: Sentences on how it was counted.
        recordings: The files that were counted.
        heat_map: The mean density map, if there are images.
        zones: The zones to outline on `heat_map`.
        events: The alerts in `period`, oldest first.
    """

    name: str
    timeline: Timeline
    period: Period
    notes: Sequence[str] = ()
    recordings: Sequence[Recording] = ()
    heat_map: HeatMap | None = None
    zones: Sequence[Zone] = ()
    events: Sequence[Event] = ()


class ZoneSection(NamedTuple):
    """The results of one zone, or of the whole frame. A summary is None if no sample has a reliable value."""

    name: str
    summary: Summary | None
    density_summary: Summary | None
    chart: Chart
    window_seconds: int
    busiest_windows: list[Summary]
    hour_rows: list[HourRow]
    grid: Grid
    limits: list[tuple[AlertRule, Exceedance]]


class CameraSection(NamedTuple):
    """A camera's results, without its samples. See `CameraCounts` for the fields that they share.

    Attributes:
        zone_sections: The whole frame, and then each zone; empty without samples.
        reliable_fraction: The fraction of `period` that has a reliable count.
        outage_seconds: The total duration of each cause of an outage.
        outage_count: The number of outages.
        longest_outages: The longest of them, in time order.
    """

    name: str
    period: Period
    notes: Sequence[str]
    recordings: Sequence[Recording]
    heat_map: HeatMap | None
    zones: Sequence[Zone]
    events: Sequence[Event]
    zone_sections: list[ZoneSection]
    reliable_fraction: float
    outage_seconds: dict[Condition, float]
    outage_count: int
    longest_outages: list[Outage]


def build_camera_section(counts: CameraCounts, rules: Sequence[AlertRule], clock: Clock) -> CameraSection:
    """Compute a camera's statistics and charts.

    Args:
        counts: The camera's samples.
        rules: The limits of all cameras and zones.
        clock: The time zone.

    Returns:
        The camera's section.
    """
    timeline = counts.timeline
    outages = statistics.find_outages(timeline, counts.period)
    outage_seconds: dict[Condition, float] = defaultdict(float)
    for outage in outages:
        outage_seconds[outage.condition] += outage.period.seconds
    reliable_seconds = float(timeline.durations[timeline.is_reliable].sum())
    zone_names = timeline.zones if len(timeline.times) else []
    return CameraSection(
        name=counts.name,
        period=counts.period,
        notes=counts.notes,
        recordings=counts.recordings,
        heat_map=counts.heat_map,
        zones=counts.zones,
        events=counts.events,
        zone_sections=[_build_zone_section(counts, name, rules, clock) for name in zone_names],
        reliable_fraction=reliable_seconds / (reliable_seconds + sum(outage_seconds.values())) if outages else 1,
        outage_seconds=dict(outage_seconds),
        outage_count=len(outages),
        longest_outages=sorted(sorted(outages, key=lambda outage: -outage.period.seconds)[:_MAX_LISTED_OUTAGES]),
    )


def _build_zone_section(counts: CameraCounts, name: str, rules: Sequence[AlertRule], clock: Clock) -> ZoneSection:
    timeline = counts.timeline
    series = timeline.zones[name]
    reliable_counts = timeline.mask_unreliable(series.counts)
    limits = select_limits(rules, counts.name, name, timeline.zones)

    def measure_limit(limit: AlertRule) -> Exceedance:
        values = series.counts if limit.count else series.densities
        return statistics.measure_exceedance(timeline, values, limit.count or limit.density)

    window_seconds = statistics.select_window_seconds(timeline)
    hour_rows = build_hour_rows(timeline, reliable_counts, clock)
    return ZoneSection(
        name=name,
        summary=statistics.summarize_all(timeline, reliable_counts),
        density_summary=statistics.summarize_all(timeline, timeline.mask_unreliable(series.densities)),
        chart=build_chart(timeline, series.counts, counts.period, clock, [rule.count for rule in limits if rule.count]),
        window_seconds=window_seconds,
        busiest_windows=statistics.find_busiest_windows(timeline, reliable_counts, clock, window_seconds),
        hour_rows=hour_rows,
        grid=build_grid(hour_rows, clock),
        limits=[(limit, measure_limit(limit)) for limit in limits],
    )

"""The CSV file beside a report: a row for each sample and zone, and one at the start of each gap."""

import heapq
import math
from collections.abc import Iterator
from itertools import batched
from operator import itemgetter

from jaxcount.data.csv_tables import encode_csv
from jaxcount.monitoring.events import format_timestamp
from jaxcount.monitoring.periods import Period
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.statistics import find_outages
from jaxcount.reporting.timeline import GAP, RELIABLE, WHOLE_FRAME, Timeline

CSV_HEADER = "time,camera,zone,state,count,density,flags,flagged_count,duration_seconds,source\n"
_CHUNK_ROW_COUNT = 2000

# A row whose time is not yet formatted.
type _Row = tuple[float, *tuple[object, ...]]


def export_timeline(camera_name: str, timeline: Timeline, period: Period, clock: Clock) -> Iterator[str]:
    """Stream one camera's rows, without the header.

    Args:
        camera_name: The value of the column `camera`.
        timeline: The samples.
        period: The report's period, at whose ends there may be gaps.
        clock: The time zone. Without one, `time` is the number of seconds since the first frame.

    Yields:
        Chunks of CSV text. `count` and `density` are empty unless `state` is "ok".
    """

    def format_time(time: float) -> str | float:
        return format_timestamp(time, clock.timezone) if clock.timezone else round(time, 3)

    gaps = [outage.period for outage in find_outages(timeline, period) if outage.condition == GAP]
    gap_rows = [
        (gap.start, WHOLE_FRAME, GAP.state, None, None, None, None, round(gap.seconds, 3), None) for gap in gaps
    ]
    rows = heapq.merge(_iterate_sample_rows(timeline), gap_rows, key=itemgetter(0))
    for chunk in batched(rows, _CHUNK_ROW_COUNT):
        yield encode_csv((format_time(time), camera_name, *cells) for time, *cells in chunk)


def _iterate_sample_rows(timeline: Timeline) -> Iterator[_Row]:
    for index in range(len(timeline.times)):
        time = timeline.times.item(index)
        condition = timeline.conditions[timeline.condition_indices.item(index)]
        duration_seconds = round(timeline.durations.item(index), 3)
        source = timeline.sources[timeline.source_indices.item(index)]
        for zone_name, zone in timeline.zones.items():
            count = _round_value(zone.counts.item(index))
            if count is None and zone_name != WHOLE_FRAME:
                continue
            if condition == RELIABLE:
                values = (count, _round_value(zone.densities.item(index)), None, None)
            else:
                values = (None, None, " ".join(condition.flags), count)
            yield time, zone_name, condition.state, *values, duration_seconds, source


def _round_value(value: float) -> float | None:
    return None if math.isnan(value) else round(value, 4)

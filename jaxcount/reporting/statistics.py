"""Statistics of a timeline. Flagged samples and gaps are excluded from every mean and peak."""

from typing import NamedTuple

import numpy as np

from jaxcount.monitoring.periods import SECONDS_PER_HOUR, Period
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.timeline import GAP, RELIABLE, Column, Condition, Timeline

_BUSIEST_PERIOD_COUNT = 5
_WINDOW_SECONDS_CHOICES = (1, 5, 10, 30, 60, 300, 900, SECONDS_PER_HOUR)
# A day has this many quarters of an hour, and a few more at the end of daylight saving time.
_MAX_WINDOW_COUNT = 100
# At either end of a report's period, a gap of up to this or of one interval results from the sampling phase.
_MAX_PHASE_SECONDS = 2


class Summary(NamedTuple):
    """The reliable samples of one bucket.

    Attributes:
        key: What the samples have in common, such as the start of their hour.
        mean: Their arithmetic mean.
        peak: Their maximum.
        peak_time: The first time of the maximum.
        first_index: The first sample's index in the timeline.
        last_index: The last sample's index.
        sample_count: The number of samples.
    """

    key: float
    mean: float
    peak: float
    peak_time: float
    first_index: int
    last_index: int
    sample_count: int


class Exceedance(NamedTuple):
    """The time at or over a limit.

    Attributes:
        seconds: The total duration of the reliable samples at or over it.
        fraction: `seconds` divided by the duration of all reliable samples; None if there are none.
        flagged_seconds: The total duration of the flagged samples at or over it.
        periods: The runs of consecutive reliable samples at or over it.
    """

    seconds: float
    fraction: float | None
    flagged_seconds: float
    periods: list[Period]


class Outage(NamedTuple):
    """A period without a reliable count."""

    period: Period
    condition: Condition


def summarize_buckets(timeline: Timeline, values: Column, keys: Column) -> list[Summary]:
    """Summarise each run of samples with equal keys.

    Args:
        timeline: The samples.
        values: A value for each sample. NaN is excluded.
        keys: A non-decreasing key for each sample.

    Returns:
        A summary of each bucket that has a value, in order.
    """
    indices = np.flatnonzero(~np.isnan(values))
    if not len(indices):
        return []
    summaries = []
    for bucket_indices in np.split(indices, np.flatnonzero(np.diff(keys[indices])) + 1):
        bucket_values = values[bucket_indices]
        peak_index = bucket_indices[bucket_values.argmax()]
        summaries.append(
            Summary(
                key=float(keys[peak_index]),
                mean=float(bucket_values.mean()),
                peak=float(values[peak_index]),
                peak_time=float(timeline.times[peak_index]),
                first_index=int(bucket_indices[0]),
                last_index=int(bucket_indices[-1]),
                sample_count=len(bucket_indices),
            )
        )
    return summaries


def summarize_all(timeline: Timeline, values: Column) -> Summary | None:
    """Return the summary of all `values` that are not NaN, or None if there are none."""
    return next(iter(summarize_buckets(timeline, values, np.zeros(len(values)))), None)


def select_window_seconds(timeline: Timeline) -> int:
    """Return the length of the busiest periods: a second for a short clip, and up to an hour for several days."""
    # Rounding absorbs the error of subtracting Unix times.
    interval_seconds = round(float(np.median(timeline.durations)), 1)
    min_seconds = max(timeline.period.seconds / _MAX_WINDOW_COUNT, interval_seconds)
    return next((seconds for seconds in _WINDOW_SECONDS_CHOICES if seconds >= min_seconds), SECONDS_PER_HOUR)


def find_busiest_windows(timeline: Timeline, values: Column, clock: Clock, window_seconds: int) -> list[Summary]:
    """Return the windows with the highest means, highest first. One that adjoins a higher result is skipped."""
    summaries = summarize_buckets(timeline, values, clock.floor_times(timeline.times, window_seconds))
    busiest: list[Summary] = []
    for summary in sorted(summaries, key=lambda summary: -summary.mean):
        if all(abs(summary.key - other.key) > window_seconds for other in busiest):
            busiest.append(summary)
        if len(busiest) == _BUSIEST_PERIOD_COUNT:
            break
    return busiest


def measure_exceedance(timeline: Timeline, values: Column, threshold: float) -> Exceedance:
    """Measure the time for which `values`, flagged ones included, are at or over `threshold`."""
    is_over = values >= threshold
    is_reliably_over = is_over & timeline.is_reliable
    seconds = float(timeline.durations[is_reliably_over].sum())
    reliable_seconds = float(timeline.durations[timeline.is_reliable & ~np.isnan(values)].sum())
    return Exceedance(
        seconds=seconds,
        fraction=seconds / reliable_seconds if reliable_seconds else None,
        flagged_seconds=float(timeline.durations[is_over & timeline.is_flagged].sum()),
        periods=[period for period, label in _find_runs(timeline, is_reliably_over) if label],
    )


def find_outages(timeline: Timeline, period: Period) -> list[Outage]:
    """Return the gaps, flagged runs and camera faults in `period`, which contains the timeline, in time order."""
    if not len(timeline.times):
        return [Outage(period, GAP)]
    runs = _find_runs(timeline, timeline.condition_indices)
    outages = [Outage(run, timeline.conditions[index]) for run, index in runs if timeline.conditions[index] != RELIABLE]
    gap_indices = np.flatnonzero(timeline.is_before_gap)
    gaps = list(map(Period, timeline.ends[gap_indices].tolist(), timeline.times[gap_indices + 1].tolist()))
    outer_gaps = [Period(period.start, timeline.period.start), Period(timeline.period.end, period.end)]
    # A fault's duration is not an interval.
    intervals = timeline.durations[timeline.is_reliable | timeline.is_flagged]
    max_phase_seconds = max(_MAX_PHASE_SECONDS, np.median(intervals) if len(intervals) else 0)
    gaps += [gap for gap in outer_gaps if gap.seconds > max_phase_seconds]
    return sorted(outages + [Outage(gap, GAP) for gap in gaps])


def integrate_durations(timeline: Timeline, mask: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the seconds before each of `edges` that the samples in `mask` represent."""
    if not mask.any():
        return np.zeros(len(edges))
    starts = timeline.times[mask]
    durations = timeline.durations[mask]
    previous_totals = np.cumsum(durations) - durations
    indices = np.maximum(np.searchsorted(starts, edges, side="right") - 1, 0)
    return previous_totals[indices] + np.clip(edges - starts[indices], 0, durations[indices])


def _find_runs(timeline: Timeline, labels: np.ndarray) -> list[tuple[Period, int]]:
    """Return each run of equal labels that has no gap, with its label."""
    if not len(labels):
        return []
    is_boundary = (labels[1:] != labels[:-1]) | timeline.is_before_gap[:-1]
    first_indices = np.flatnonzero(np.append(True, is_boundary))
    last_indices = np.flatnonzero(np.append(is_boundary, True))
    periods = map(Period, timeline.times[first_indices].tolist(), timeline.ends[last_indices].tolist())
    return list(zip(periods, labels[first_indices].tolist(), strict=True))

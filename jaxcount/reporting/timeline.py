"""One camera's counts over time, as arrays that distinguish a missing count from a count of zero."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import median_filter

from jaxcount.monitoring.periods import Period

# The zone name of the whole frame, as in the history.
WHOLE_FRAME = ""

# A sample may be late by this fraction of its interval before there is a gap.
_MAX_RELATIVE_DELAY = 0.5
_MEDIAN_WINDOW_SIZE = 9
_MAX_ESTIMATED_INTERVAL_SECONDS = 3600

type Column = Float[np.ndarray, " samples"]


class Condition(NamedTuple):
    """Why a sample is reliable or not. `state` is "ok", "flagged", "gap", or the state of a camera without a count."""

    state: str
    flags: tuple[str, ...] = ()


RELIABLE = Condition("ok")
GAP = Condition("gap")
FLAGGED_STATE = "flagged"


def make_condition(flags: tuple[str, ...]) -> Condition:
    """Return the condition of a frame that was counted, with its quality flags."""
    return Condition(FLAGGED_STATE, flags) if flags else RELIABLE


class ZoneSeries(NamedTuple):
    """A zone's count and people per square metre at each sample. Both are NaN where they are unknown."""

    counts: Column
    densities: Column


@dataclass(frozen=True, eq=False)
class Timeline:
    """Samples in time order. Each array has one element per sample.

    Attributes:
        times: Unix times.
        durations: The seconds that each sample represents: until the next one, or one interval before a gap.
        condition_indices: Indices into `conditions`.
        conditions: The distinct conditions. The first is `RELIABLE`.
        source_indices: Indices into `sources`.
        sources: The distinct file names; "" for a live camera.
        zones: Each zone's values, flagged ones included. The first zone is `WHOLE_FRAME`.
    """

    times: Column
    durations: Column
    condition_indices: Int[np.ndarray, " samples"]
    conditions: list[Condition]
    source_indices: Int[np.ndarray, " samples"]
    sources: list[str]
    zones: Mapping[str, ZoneSeries]

    @cached_property
    def ends(self) -> Column:
        return self.times + self.durations

    @cached_property
    def is_before_gap(self) -> Bool[np.ndarray, " samples"]:
        """Whether a gap separates each sample from the next. It is false for the last one."""
        return np.diff(self.times, append=self.times[-1:]) > self.durations

    @cached_property
    def is_reliable(self) -> Bool[np.ndarray, " samples"]:
        return self.condition_indices == 0

    @cached_property
    def is_flagged(self) -> Bool[np.ndarray, " samples"]:
        return np.array([condition.state == FLAGGED_STATE for condition in self.conditions])[self.condition_indices]

    @property
    def period(self) -> Period:
        """From the first sample to the end of the last. The timeline must not be empty."""
        return Period(float(self.times[0]), float(self.ends[-1]))

    def mask_unreliable(self, values: Column) -> Column:
        """Return `values` with NaN at each sample that is not reliable."""
        return np.where(self.is_reliable, values, np.nan)


class TimelineBuilder:
    """Collects samples, in any order, in 24 bytes each and 16 more per zone."""

    def __init__(self) -> None:
        self._times = array("d")
        self._intervals = array("d")
        self._condition_indices = array("i")
        self._source_indices = array("i")
        self._conditions = {RELIABLE: 0}
        self._sources: dict[str, int] = {}
        self._zones = {WHOLE_FRAME: (array("d"), array("d"))}

    def add_sample(
        self,
        time: float,
        condition: Condition,
        values: Mapping[str, tuple[float | None, float | None]],
        source: str = "",
        interval_seconds: float = math.nan,
    ) -> None:
        """Add one frame or reading.

        Args:
            time: Its Unix time.
            condition: Whether it is reliable.
            values: The count and the density of each zone that it has.
            source: The name of its file.
            interval_seconds: The expected time to the next sample. NaN estimates it from the neighbouring samples.
        """
        for name in values:
            if name not in self._zones:
                padding = array("d", [math.nan]) * len(self._times)
                self._zones[name] = (padding, padding[:])
        for name, (counts, densities) in self._zones.items():
            count, density = values.get(name, (None, None))
            counts.append(math.nan if count is None else count)
            densities.append(math.nan if density is None else density)
        self._times.append(time)
        self._intervals.append(interval_seconds)
        self._condition_indices.append(self._conditions.setdefault(condition, len(self._conditions)))
        self._source_indices.append(self._sources.setdefault(source, len(self._sources)))

    def build_timeline(self, tolerance_seconds: float, end: float = math.inf) -> Timeline:
        """Sort the samples, and find the gaps.

        Args:
            tolerance_seconds: A delay of at most this is never a gap.
            end: The Unix time beyond which no sample extends.

        Returns:
            The timeline.
        """
        order = np.argsort(self._times, kind="stable")

        def sort_column(column: array) -> np.ndarray:
            return np.asarray(column)[order]

        times = sort_column(self._times)
        durations = _compute_durations(times, sort_column(self._intervals), tolerance_seconds)
        return Timeline(
            times=times,
            durations=np.minimum(durations, end - times),
            condition_indices=sort_column(self._condition_indices),
            conditions=list(self._conditions),
            source_indices=sort_column(self._source_indices),
            sources=list(self._sources),
            zones={name: ZoneSeries(*map(sort_column, columns)) for name, columns in self._zones.items()},
        )


def _compute_durations(times: Column, declared_intervals: Column, tolerance_seconds: float) -> Column:
    if not len(times):
        return times
    spacings = np.diff(times)
    intervals = np.where(np.isnan(declared_intervals), _estimate_intervals(spacings), declared_intervals)
    # Where recordings overlap, an earlier sample may extend further than a later one.
    intervals = np.maximum.accumulate(times + intervals) - times
    spacings = np.append(spacings, math.inf)
    is_gap = spacings - intervals > np.maximum(_MAX_RELATIVE_DELAY * intervals, tolerance_seconds)
    return np.where(is_gap, intervals, spacings)


def _estimate_intervals(spacings: np.ndarray) -> Column:
    """Return the rolling median of `spacings` at each sample. It follows a change of rate, and ignores gaps."""
    if len(spacings) >= _MEDIAN_WINDOW_SIZE:
        medians = median_filter(spacings, _MEDIAN_WINDOW_SIZE, mode="mirror")
        intervals = np.append(medians, medians[-1])
    else:
        median = np.quantile(spacings, 0.5, method="lower") if len(spacings) else 1.0
        intervals = np.full(len(spacings) + 1, median)
    return np.minimum(intervals, _MAX_ESTIMATED_INTERVAL_SECONDS)

"""Clock hours and formatted times in a report's time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo

import numpy as np

from jaxcount.monitoring.periods import SECONDS_PER_HOUR, Period, get_interval_start
from jaxcount.reporting.timeline import Column

# Every UTC offset in use is a multiple of this.
_OFFSET_STEP_SECONDS = 900


@dataclass(frozen=True)
class Clock:
    """Converts Unix times to local ones.

    Attributes:
        timezone: The time zone. If None, the clock time is unknown, and times are seconds since the first frame.
    """

    timezone: tzinfo | None

    def to_datetime(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self.timezone or UTC)

    def floor_times(self, times: Column, step_seconds: int) -> Column:
        """Round `times` down to multiples of `step_seconds`, a divisor of an hour, on the local clock.

        The two occurrences of an hour at the end of daylight saving time remain distinct.
        """
        unit_seconds = min(step_seconds, _OFFSET_STEP_SECONDS)
        distinct_times, indices = np.unique(times // unit_seconds * unit_seconds, return_inverse=True)
        starts = [get_interval_start(time, step_seconds, self.timezone or UTC) for time in distinct_times.tolist()]
        return np.array(starts)[indices]

    def has_hour(self, day: date, hour: int) -> bool:
        """Return False for the hour that the start of daylight saving time skips."""
        time = datetime(day.year, day.month, day.day, hour, 59, tzinfo=self.timezone or UTC).timestamp()
        return self.to_datetime(time).hour == hour

    def format_day(self, day: date) -> str:
        if self.timezone is None:
            return f"Day {(day - self.to_datetime(0).date()).days + 1}"
        return f"{day:%a} {day.isoformat()}"

    def format_time_of_day(self, time: float, with_seconds: bool = True) -> str:
        """Return "14:05:10". A time that occurs twice on its day is followed by the time zone's abbreviation."""
        moment = self.to_datetime(time)
        text = moment.time().isoformat("seconds" if with_seconds else "minutes")
        is_repeated = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
        return f"{text} {moment.tzname()}" if is_repeated else text

    def format_time(self, time: float, with_seconds: bool = True) -> str:
        """Return "Sun 2027-01-10 14:05:10"."""
        return f"{self.format_day(self.to_datetime(time).date())} {self.format_time_of_day(time, with_seconds)}"

    def format_range(self, start: float, end: float) -> str:
        """Return two times, without a repeated date, and without seconds if both have none."""
        with_seconds = bool(int(start) % 60 or int(end) % 60)
        is_same_day = self.to_datetime(start).date() == self.to_datetime(end).date()
        format_end = self.format_time_of_day if is_same_day else self.format_time
        return f"{self.format_time(start, with_seconds)} to {format_end(end, with_seconds)}"

    def format_timezone(self, period: Period) -> str:
        """Return the time zone's IANA name, or else its abbreviations at the ends of `period`."""
        abbreviations = dict.fromkeys(self.to_datetime(time).tzname() or "" for time in period)
        return getattr(self.timezone, "key", None) or ", ".join(abbreviations)


def format_duration(seconds: float) -> str:
    """Return a duration in hours, minutes and seconds, without the units that are zero.

    Example:
        >>> [format_duration(seconds) for seconds in (0, 0.4, 90, 7200)]
        ['0 s', '0.4 s', '1 min 30 s', '2 h']
    """
    if seconds < 10:
        return f"{round(seconds, 2):g} s"
    hours, remainder = divmod(round(seconds), SECONDS_PER_HOUR)
    amounts = {"h": hours, "min": remainder // 60, "s": remainder % 60}
    return " ".join(f"{amount:,} {unit}" for unit, amount in amounts.items() if amount)

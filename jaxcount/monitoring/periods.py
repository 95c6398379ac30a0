"""Parsing of the times, durations and time zones that users type, and alignment of intervals to the local clock."""

import math
import re
import time
import zoneinfo
from datetime import date, datetime, timedelta, tzinfo
from typing import NamedTuple

from dateutil.tz import tzlocal

from jaxcount.errors import InputError, format_suggestion

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
_UNIT_NAMES = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    SECONDS_PER_HOUR: ("h", "hr", "hrs", "hour", "hours"),
    SECONDS_PER_DAY: ("d", "day", "days"),
    7 * SECONDS_PER_DAY: ("w", "week", "weeks"),
}
_SECONDS_BY_UNIT = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names}
_DURATION_TERM = re.compile(r"(\d{1,9}(?:[.,]\d+)?) ?([a-z]+) ?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_CLOCK_TIME = re.compile(r"(?:(today|yesterday) )?(\d?\d:\d\d(?::\d\d)?)")
# A query string turns the plus sign of a UTC offset into a space.
_UNESCAPED_OFFSET = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$")
_UTC_OFFSET = re.compile(r"(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?")
# A Monday, so that weeks start on Mondays.
_INTERVAL_ORIGIN = datetime(1970, 1, 5)


class Period(NamedTuple):
    """The Unix times from `start`, inclusive, to `end`, exclusive. The default is unbounded."""

    start: float = -math.inf
    end: float = math.inf

    @property
    def seconds(self) -> float:
        """The period's length."""
        return self.end - self.start


def parse_timezone(name: str | None) -> tzinfo:
    """Parse a time zone.

    Args:
        name: An IANA name in any letter case, or a UTC offset such as "+02:00". None, "" and "local" are the
            machine's time zone.

    Returns:
        The time zone, with its daylight saving rules.

    Raises:
        InputError: `name` is unknown.
    """
    key = _normalize_text(name).replace(" ", "_")
    if key in ("", "local"):
        return tzlocal()
    try:
        if match := _UTC_OFFSET.fullmatch(key):
            sign, hours, minutes = match.groups("00")
            return datetime.strptime(f"{sign}{hours:0>2}{minutes}", "%z").tzinfo or tzlocal()
        return zoneinfo.ZoneInfo(name or "")
    except (ValueError, KeyError, OSError):
        names = {known_name.lower(): known_name for known_name in zoneinfo.available_timezones()}
    if key not in names:
        similar_names = [known_name for known_key, known_name in names.items() if known_key.endswith(f"/{key}")]
        suggestion = format_suggestion(name or "", similar_names) if similar_names else "use one such as Europe/Paris"
        raise InputError(f"unknown time zone {name!r}; {suggestion}")
    return zoneinfo.ZoneInfo(names[key])


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as "15m", "1h30m" or "2 days". Raise `InputError` unless it is positive."""
    seconds = _match_duration(_normalize_text(text))
    if not seconds:
        raise InputError(f"{text!r} is not a duration such as 30s, 15m, 1h, 1d or 1w")
    return seconds


def parse_time(text: str, timezone: tzinfo, *, is_end: bool = False, now: float | None = None) -> float:
    """Parse a point in time.

    Args:
        text: An ISO 8601 date or time; a duration before now, such as "2h"; "now", "today" or "yesterday"; or a clock
            time, such as "18:00" (today) or "yesterday 18:00".
        timezone: The time zone of a `text` that has no UTC offset.
        is_end: Whether a whole day means its end, rather than its start.
        now: The current Unix time, by default the system's.

    Returns:
        The Unix time.

    Raises:
        InputError: `text` has none of these forms.
    """
    now = time.time() if now is None else now
    key = _normalize_text(text)
    try:
        seconds_ago = 0 if key == "now" else _match_duration(key.removeprefix("-").removesuffix(" ago"))
        if seconds_ago is not None:
            return datetime.fromtimestamp(now - seconds_ago, timezone).timestamp()
        moment = _parse_datetime(key, datetime.fromtimestamp(now, timezone).date(), is_end)
        return moment.replace(tzinfo=moment.tzinfo or timezone).timestamp()
    except (ValueError, OverflowError, OSError):
        raise InputError(f"{text!r} is not a time such as 2h, yesterday, 2027-01-31 or 2027-01-31T18:00") from None


def parse_period(since: str | None, until: str | None, timezone: tzinfo, now: float | None = None) -> Period:
    """Parse the bounds of a period with `parse_time`.

    Args:
        since: The inclusive start. None or a blank string is unbounded.
        until: The exclusive end, or a day, which is included. None or a blank string is unbounded.
        timezone: The time zone of a bound that has no UTC offset.
        now: The current Unix time, by default the system's.

    Returns:
        The period.

    Raises:
        InputError: A bound is not a time, or `since` is later than `until`.
    """
    now = time.time() if now is None else now
    start = parse_time(since, timezone, now=now) if since and since.strip() else -math.inf
    end = parse_time(until, timezone, is_end=True, now=now) if until and until.strip() else math.inf
    if start > end:
        raise InputError(f"since ({since}) is later than until ({until})")
    return Period(start, end)


def get_interval_start(timestamp: float, interval_seconds: float, timezone: tzinfo) -> float:
    """Return the start of the interval that contains a Unix time. Intervals are aligned to the clock of `timezone`."""
    moment = datetime.fromtimestamp(timestamp, timezone).replace(tzinfo=None)
    start = moment - (moment - _INTERVAL_ORIGIN) % timedelta(seconds=interval_seconds)
    # When the clock goes back, the repeated hour has its own intervals, unless they are longer than an hour.
    fold = moment.fold if interval_seconds <= SECONDS_PER_HOUR else 0
    return start.replace(tzinfo=timezone, fold=fold).timestamp()


def _normalize_text(text: str | None) -> str:
    return " ".join((text or "").lower().split())


def _match_duration(text: str) -> float | None:
    terms = _DURATION_TERM.findall(text)
    if not terms or _DURATION_TERM.sub("", text) or any(unit not in _SECONDS_BY_UNIT for _, unit in terms):
        return None
    return sum(float(number.replace(",", ".")) * _SECONDS_BY_UNIT[unit] for number, unit in terms)


def _parse_datetime(text: str, today: date, is_end: bool) -> datetime:
    if match := _CLOCK_TIME.fullmatch(text):
        day_name, clock_time = match.groups("today")
        hours, _, minutes_and_seconds = clock_time.partition(":")
        day = today - timedelta(days=_DAYS_AGO[day_name])
        return datetime.fromisoformat(f"{day}T{hours:0>2}:{minutes_and_seconds}")
    try:
        day = today - timedelta(days=_DAYS_AGO[text]) if text in _DAYS_AGO else date.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(_UNESCAPED_OFFSET.sub(r"\1+\2", text.upper()))
    midnight = datetime(day.year, day.month, day.day)
    return midnight + timedelta(days=1) if is_end else midnight

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcount.errors import InputError
from jaxcount.monitoring.events import format_timestamp
from jaxcount.monitoring.periods import get_interval_start, parse_period, parse_time, parse_timezone

PARIS = ZoneInfo("Europe/Paris")


def to_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


# The day after the clocks in Paris went forward.
NOW = to_timestamp("2027-03-29T10:00+02:00")


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        ("2h", "2027-03-29T08:00+02:00"),
        (" 1,5 Hours ago", "2027-03-29T08:30+02:00"),
        ("1h30m", "2027-03-29T08:30+02:00"),
        ("now", "2027-03-29T10:00+02:00"),
        ("today", "2027-03-29T00:00+02:00"),
        ("Yesterday", "2027-03-28T00:00+01:00"),
        ("yesterday 18:00", "2027-03-28T18:00+02:00"),
        ("9:30", "2027-03-29T09:30+02:00"),
        ("2027-01-31", "2027-01-31T00:00+01:00"),
        ("2027-01-31 18:00", "2027-01-31T18:00+01:00"),
        ("2027-01-31t18:00z", "2027-01-31T18:00+00:00"),
        ("2027-01-31T18:00:00.250 05:30", "2027-01-31T18:00:00.250+05:30"),
    ],
)
def test_time_is_parsed(text, expected_time):
    assert parse_time(text, PARIS, now=NOW) == to_timestamp(expected_time)


@pytest.mark.parametrize("text", ["soon", "2", "2 months", "01/02/2027", "2027-02-30", "25:00", "999999999w"])
def test_invalid_time_is_rejected(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(text, PARIS, now=NOW)


@pytest.mark.parametrize("day", ["yesterday", "2027-03-28"])
def test_until_includes_day_of_23_hours(day):
    period = parse_period(day, day, PARIS, NOW)
    assert period == (to_timestamp("2027-03-28T00:00+01:00"), to_timestamp("2027-03-29T00:00+02:00"))


def test_blank_bounds_are_unbounded():
    assert parse_period("", " ", PARIS) == (-math.inf, math.inf)


def test_reversed_period_is_rejected():
    with pytest.raises(InputError, match=r"since \(1h\) is later than until \(2h\)"):
        parse_period("1h", "2h", PARIS)


@pytest.mark.parametrize(("name", "hours"), [("america/new york", -5), ("utc", 0), ("+05:30", 5.5), ("UTC-3", -3)])
def test_timezone_is_parsed(name, hours):
    assert parse_timezone(name).utcoffset(datetime(2027, 1, 1)) == timedelta(hours=hours)


@pytest.mark.parametrize("name", ["Paris", "Europe", "../Europe/Paris", "+25"])
def test_unknown_timezone_is_rejected(name):
    with pytest.raises(InputError, match="unknown time zone"):
        parse_timezone(name)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 4 * 10**12), st.sampled_from([UTC, PARIS, ZoneInfo("America/St_Johns")]))
def test_formatted_time_is_parsed_exactly(milliseconds, timezone):
    assert parse_time(format_timestamp(milliseconds / 1000, timezone), PARIS) == milliseconds / 1000


@pytest.mark.parametrize(
    ("time", "interval_seconds", "expected_start"),
    [
        ("2027-10-31T02:30+02:00", 3600, "2027-10-31T02:00+02:00"),
        ("2027-10-31T02:30+01:00", 3600, "2027-10-31T02:00+01:00"),
        ("2027-10-31T23:30+01:00", 86400, "2027-10-31T00:00+02:00"),
        ("2027-01-10T12:00+01:00", 7 * 86400, "2027-01-04T00:00+01:00"),
    ],
)
def test_interval_follows_local_clock(time, interval_seconds, expected_start):
    assert get_interval_start(to_timestamp(time), interval_seconds, PARIS) == to_timestamp(expected_start)

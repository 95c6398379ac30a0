import random
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import UTC
from statistics import mean

import pytest

from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading, iterate_events, iterate_readings
from jaxcount.monitoring.history_summaries import iterate_summaries
from jaxcount.monitoring.periods import Period
from tests.support.helpers import ROOT

STORED_DIRECTORY = ROOT / "tests/stored/1"


def make_readings():
    generator = random.Random(0)
    return [
        Reading(generator.uniform(0, 9000), camera_name, zone_name, "live", count, count / 4 if zone_name else None)
        for camera_name, zone_name in [("door", ""), ("door", "stairs"), ("hall", "")]
        for count in generator.choices(range(50), k=200)
    ]


@pytest.fixture(scope="module", params=["version 1", "upgraded", "new"])
def history_path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "history.sqlite"
    if request.param == "new":
        with closing(History(path)) as history:
            # A repeated reading must be summarized once.
            history.add_readings(2 * make_readings())
        return path
    shutil.copy(STORED_DIRECTORY / "history.sqlite", path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM readings")
        connection.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?, ?)", [row[:6] for row in make_readings()])
    if request.param == "upgraded":
        History(path).close()
    return path


@pytest.mark.parametrize("interval_seconds", [45, 300, 3600])
@pytest.mark.parametrize("period", [Period(), Period(1000.5, 7777), Period(1000, 1500)])
def test_summaries_match_direct_computation(history_path, period, interval_seconds):
    groups = defaultdict(list)
    for reading in make_readings():
        if period.start <= reading.time < period.end:
            start = reading.time // interval_seconds * interval_seconds
            groups[start, reading.camera, reading.zone].append(reading.count)

    summaries = list(iterate_summaries(history_path, period, interval_seconds, UTC))

    assert [summary[:3] for summary in summaries] == sorted(groups)
    for summary in summaries:
        counts = groups[summary[:3]]
        assert summary.sample_count == len(counts)
        assert summary.mean == pytest.approx(mean(counts), abs=0.0051)
        assert summary.peak == max(counts)
        assert summary.peak_density == (max(counts) / 4 if summary.zone else None)


def test_flagged_and_missing_counts_do_not_lower_mean(tmp_path):
    with closing(History(tmp_path / "history.sqlite")) as history:
        history.add_readings(
            [
                Reading(0, "door", "", "live", 10, None),
                Reading(1, "door", "", "live", 2, None, "too_dark"),
                Reading(2, "door", "", "offline", None, None),
                Reading(60, "door", "", "dark", None, None),
            ]
        )
    assert list(iterate_summaries(history.path, Period(), 60, UTC)) == [
        (0, "door", "", 10, 10, None, None, 1, 1, 2),
        (60, "door", "", None, None, None, None, 0, 0, None),
    ]


def test_retention_deletes_summaries(tmp_path):
    with closing(History(tmp_path / "history.sqlite")) as history:
        history.add_readings([Reading(timestamp, "door", "", "live", 1, None) for timestamp in (10, 1000)])
        history.delete_before(950)
    assert [summary.time for summary in iterate_summaries(history.path, Period(), 900, UTC)] == [900]


def test_upgrade_keeps_readings_and_events(tmp_path):
    path = tmp_path / "alerts.sqlite"
    shutil.copy(STORED_DIRECTORY / path.name, path)
    readings = list(iterate_readings(path))
    events = list(iterate_events(path))
    assert path.read_bytes() == (STORED_DIRECTORY / path.name).read_bytes()

    History(path).close()

    assert list(iterate_readings(path)) == readings != []
    assert list(iterate_events(path)) == events != []

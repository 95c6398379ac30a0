"""`report --config`, on histories whose statistics are known by construction."""

import shutil

import pytest

from tests.support.counting import STORED_DIRECTORY
from tests.support.reports import read_report_rows, read_table, to_timestamp, write_site

START = to_timestamp("2026-06-01T09:00Z")


def make_readings(start, counts, camera="Lobby", flags=""):
    """Return one reading a minute. The zone Door has half of the people, in 10 square metres."""
    readings = []
    for index, count in enumerate(counts):
        readings.append((start + 60 * index, camera, "", "live", count, None, flags))
        readings.append((start + 60 * index, camera, "Door", "live", count / 2, count / 20, flags))
    return readings


@pytest.fixture
def page_path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def run_report(run_cli, tmp_path, page_path):
    """Report on a site whose camera is counted at 9, offline at 10, flagged at 11 and counted from 12 to 12:30."""
    readings = [
        *make_readings(START, [10] * 45 + [30] * 15),
        (START + 3600, "Lobby", "", "offline", None, None),
        *make_readings(START + 7200, [0] * 50 + [99] * 10, flags="too_dark"),
        *make_readings(START + 10800, [0] * 30),
    ]
    alerts = "{count = 30}, {zone = 'Door', density = 0.5}, {camera = 'Yard', count = 1}"
    config = write_site(tmp_path, readings, ["Lobby", "Yard"], alerts)
    return lambda *arguments: run_cli("report", "--config", config, "--out", page_path, "--timezone=UTC", *arguments)


def test_hours_distinguish_zero_from_gaps_and_flagged_counts(run_report, page_path):
    assert run_report().exit_code == 0

    assert read_table(page_path, "hours") == [
        ["Mon 2026-06-01 09:00", "15.0", "30.0", "09:45:00", "1 h"],
        ["Mon 2026-06-01 10:00", "no data", ""],
        ["Mon 2026-06-01 11:00", "flagged", ""],
        ["Mon 2026-06-01 12:00", "0.0", "0.0", "12:00:00", "29 min 2 s"],
    ]
    assert read_table(page_path, "grid") == [["Mon 2026-06-01", "15", "–", "!", "0"]]
    assert read_table(page_path, "outage-totals") == [["Gap: camera offline", "1 h"], ["Flagged: too_dark", "1 h"]]


def test_busiest_time_excludes_flagged_counts(run_report, page_path):
    run_report()

    assert read_table(page_path, "busiest")[0] == ["Mon 2026-06-01 09:45 to 09:50", "30.0", "30.0", "09:45:00"]


def test_time_over_the_limits_of_the_config_and_the_command_line(run_report, page_path):
    run_report("--limit=100", "--limit=door=15")

    assert read_table(page_path, "limits") == [
        ["30 people", "15 min", "17%", "Mon 2026-06-01 09:45 to 10:00"],
        ["Flagged counts reached it for a further 10 min."],
        ["100 people", "0 s", "0%", "never reached"],
    ]
    zone_rows = [row[:2] for row in read_table(page_path, "limits", 1) if len(row) > 1]
    assert zone_rows == [["15 people", "15 min"], ["0.5 per m²", "1 h"]]


def test_csv_has_a_count_only_where_it_is_reliable(run_report, page_path):
    run_report()

    cells = {(row["camera"], row["state"], row["count"], row["flagged_count"]) for row in read_report_rows(page_path)}
    assert cells == {
        *[("Lobby", "ok", count, "") for count in ("10.0", "30.0", "0.0")],
        *[("Lobby", "flagged", "", count) for count in ("0.0", "99.0")],
        ("Lobby", "offline", "", ""),
        ("Yard", "gap", "", ""),
    }


def test_period_and_camera_are_selected(run_report, page_path):
    run_report("--camera=LOBBY", "--since=2026-06-01T12:00", "--until=2026-06-01")

    assert "Yard" not in page_path.read_text()
    assert read_table(page_path, "outages") == [
        ["Mon 2026-06-01 12:30 to Tue 2026-06-02 00:00", "Gap: no data", "11 h 30 min"]
    ]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--camera=Loby", "unknown camera 'Loby'"),
        ("--since=2026-07-01", "has no counts in the selected period"),
        ("--limit=Gate=3", "unknown zone 'Gate'"),
        ("--density-limit=3", "requires a zone with an area"),
        ("--start=2026-06-01", "--start applies only to a report of PATH"),
        ("a.mp4", "either PATH or --config"),
    ],
)
def test_invalid_argument_writes_nothing(run_report, tmp_path, argument, message):
    result = run_report(argument)

    assert result.exit_code == 2
    assert message in result.stderr
    assert not [*tmp_path.glob("report*"), *tmp_path.glob(".partial*")]


@pytest.mark.parametrize("name", ["report.html", "report.csv"])
def test_unrelated_file_is_replaced_only_with_force(run_report, tmp_path, name):
    (tmp_path / name).write_text("time,visitors\n")

    result = run_report()

    assert result.exit_code == 2
    assert f"{name}: exists, and was not written by" in result.stderr
    assert (tmp_path / name).read_text() == "time,visitors\n"
    assert run_report("--force").exit_code == 0


def test_earlier_report_is_replaced(run_report, page_path):
    run_report()

    assert run_report("--camera=Lobby").exit_code == 0
    assert {row["camera"] for row in read_report_rows(page_path)} == {"Lobby"}


def test_page_cannot_have_the_name_of_its_csv_file(run_report, tmp_path):
    assert "must name an HTML file" in run_report("--out", tmp_path / "report.csv").stderr


@pytest.mark.parametrize(
    ("start", "timezone", "expected_hours", "expected_cells"),
    [
        ("2026-10-24T23:00Z", "Europe/Berlin", ["01:00", "02:00 CEST", "02:00 CET"], ["2.0", "5.0"]),
        ("2026-03-29T00:00Z", "Europe/Berlin", ["01:00", "03:00", "04:00"], ["2.0", "", "4.0", "6.0"]),
        ("2026-06-01T00:30Z", "Asia/Kolkata", ["06:00", "07:00", "08:00"], ["2.0", "4.0", "6.0"]),
    ],
)
def test_hours_follow_the_local_clock(run_cli, tmp_path, page_path, start, timezone, expected_hours, expected_cells):
    config = write_site(tmp_path, make_readings(to_timestamp(start), [2] * 60 + [4] * 60 + [6] * 60))

    run_cli("report", "--config", config, "--out", page_path, "--timezone", timezone)

    rows = read_table(page_path, "hours")
    assert [row[0].split(" ", 2)[2] for row in rows] == expected_hours
    assert [row[1] for row in rows] == ["2.0", "4.0", "6.0"]
    assert read_table(page_path, "grid")[0][1:] == expected_cells


def test_years_without_data_are_one_row(run_cli, tmp_path, page_path):
    config = write_site(tmp_path, make_readings(START, [1] * 9) + make_readings(START - 3650 * 86400, [1] * 9))

    run_cli("report", "--config", config, "--out", page_path)

    assert len(read_table(page_path, "hours")) == 3
    assert read_table(page_path, "grid")[1] == ["3,649 days", "no data"]


def test_released_history_is_read_and_left_unchanged(run_cli, tmp_path, page_path):
    config = write_site(tmp_path, [])
    shutil.copy(STORED_DIRECTORY / "alerts.sqlite", tmp_path / "history.sqlite")

    assert run_cli("report", "--config", config, "--out", page_path).exit_code == 0

    assert "ok" in {row["state"] for row in read_report_rows(page_path)}
    assert read_table(page_path, "events")
    assert (tmp_path / "history.sqlite").read_bytes() == (STORED_DIRECTORY / "alerts.sqlite").read_bytes()

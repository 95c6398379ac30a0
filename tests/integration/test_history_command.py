import shutil
from contextlib import closing
from datetime import UTC, datetime

import pytest

from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading
from tests.support.alerts import make_event
from tests.support.helpers import ROOT

STORED_DIRECTORY = ROOT / "tests/stored/1"
STORED_TIME = datetime(2027, 1, 8, 12, tzinfo=UTC).timestamp()
HEADER = "time,camera,zone,state,count,density"
ROWS = [
    "2027-01-08T12:00:00.000+00:00,lobby,,live,12.5,",
    "2027-01-08T12:00:00.000+00:00,lobby,door,live,3.0,0.75",
    "2027-01-08T12:00:02.000+00:00,lobby,,offline,,",
]


@pytest.fixture
def config_path(tmp_path):
    shutil.copy(STORED_DIRECTORY / "history.sqlite", tmp_path)
    path = tmp_path / "site.toml"
    path.write_text('cameras = [{name = "lobby", source = "clip.mp4"}]')
    return path


@pytest.mark.parametrize(
    ("flag", "expected_rows"),
    [
        ("--since=2027-01-01", ROWS),
        ("--since=2027-01-08T12:00:02Z", ROWS[2:]),
        ("--until=2027-01-08T12:00:02Z", ROWS[:2]),
        ("--camera=LOBBY", ROWS),
    ],
)
def test_released_history_is_filtered(config_path, run_cli, flag, expected_rows):
    assert run_cli("history", "--config", config_path, flag).stdout.splitlines() == [HEADER, *expected_rows]


def test_released_history_with_alerts_prints_same_rows(tmp_path, run_cli):
    for name in ("site.toml", "alerts.sqlite"):
        shutil.copy(STORED_DIRECTORY / name, tmp_path)
    result = run_cli("history", "--config", tmp_path / "site.toml")
    assert result.stdout == (STORED_DIRECTORY / "alerts_history.csv").read_text()


def test_invalid_time_is_rejected(config_path, run_cli):
    result = run_cli("history", "--config", config_path, "--since=soon")
    assert result.exit_code == 2
    assert "'soon' is not a time" in result.stderr


def test_missing_history_is_not_created(config_path, run_cli):
    history_path = config_path.with_name("history.sqlite")
    history_path.unlink()
    result = run_cli("history", "--config", config_path)
    assert result.exit_code == 2
    assert not history_path.exists()


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--camera=loby", "unknown camera 'loby'; did you mean 'lobby'?"),
        ("--timezone=Paris", "Europe/Paris"),
        ("--every=0h", "'0h' is not a duration"),
        ("--every=1.5s", "integer number of seconds"),
    ],
)
def test_invalid_option_is_rejected(config_path, run_cli, flag, expected_message):
    result = run_cli("history", "--config", config_path, flag)
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert result.stdout == ""


def test_empty_filters_select_everything(config_path, run_cli):
    result = run_cli("history", "--config", config_path, "--since=", "--until=", "--camera=", "--every=", "--timezone=")
    assert result.stdout.splitlines() == [HEADER, *ROWS]


def test_removed_camera_is_still_found(config_path, run_cli):
    config_path.write_text('cameras = [{name = "hall", source = "clip.mp4"}]')
    assert run_cli("history", "--config", config_path, "--camera=Lobby").stdout.splitlines() == [HEADER, *ROWS]


def test_timezone_applies_to_day_and_to_output(config_path, run_cli):
    flags = ["--timezone=Pacific/Auckland", "--since=2027-01-09", "--until=2027-01-09"]
    result = run_cli("history", "--config", config_path, *flags)
    assert result.stdout.splitlines()[1] == "2027-01-09T01:00:00.000+13:00,lobby,,live,12.5,"


def test_every_prints_mean_and_peak_of_local_hours(config_path, run_cli):
    with closing(History(config_path.with_name("history.sqlite"))) as history:
        history.add_readings([Reading(STORED_TIME + 60, "lobby", "", "live", 20.5, None)])
    result = run_cli("history", "--config", config_path, "--every=1h", "--timezone=Asia/Kolkata")
    assert result.stdout.splitlines() == [
        "time,camera,zone,mean,peak,mean_density,peak_density,samples,flagged,flagged_peak",
        "2027-01-08T17:00:00+05:30,lobby,,16.5,20.5,,,2,0,",
        "2027-01-08T17:00:00+05:30,lobby,door,3.0,3.0,0.75,0.75,1,0,",
    ]


@pytest.mark.parametrize("fraction", [0.1239, 0.9999998])
def test_printed_time_selects_its_row(config_path, run_cli, fraction):
    with closing(History(config_path.with_name("history.sqlite"))) as history:
        history.add_readings([Reading(STORED_TIME + 60 + fraction, "lobby", "", "live", 1, None, "too_dark")])
    last_row = run_cli("history", "--config", config_path, "--flags").stdout.splitlines()[-1]
    result = run_cli("history", "--config", config_path, "--flags", "--since", last_row.partition(",")[0])
    assert result.stdout.splitlines() == [f"{HEADER},flags", last_row]
    assert last_row.endswith(",too_dark")


def test_events_are_filtered_by_their_own_time(config_path, run_cli):
    event = make_event("lobby", "=crowd") | {"time": "2027-01-08T12:00:00.123+00:00"}
    with closing(History(config_path.with_name("history.sqlite"))) as history:
        for stored_event in (make_event("lobby"), event, event | {"id": "other", "camera": "hall"}):
            history.add_event(stored_event, True, [])
    flags = ["--events", "--camera=lobby", "--since", event["time"], "--timezone=Europe/Paris"]
    assert run_cli("history", "--config", config_path, *flags).stdout.splitlines() == [
        "time,camera,zone,event,kind,threshold,value,state,text,id",
        f"2027-01-08T13:00:00.123+01:00,lobby,,alert,count,10.0,11.0,live,'=crowd,{event['id']}",
    ]

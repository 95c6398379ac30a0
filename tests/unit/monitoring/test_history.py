import shutil
import sqlite3
from contextlib import closing

import pytest

from jaxcount import InputError
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading
from tests.support.alerts import make_event
from tests.support.helpers import ROOT, limit_file_size


def add_counts(history, timestamps):
    """Store a count equal to each timestamp."""
    history.add_readings([Reading(timestamp, "door", "", "live", timestamp, None) for timestamp in timestamps])


def read_counts(path):
    with closing(sqlite3.connect(path)) as connection:
        return [count for (count,) in connection.execute("SELECT count FROM readings ORDER BY time")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site" / "history.sqlite"


@pytest.fixture
def history(path):
    """An open history with the counts 1, 2 and 3."""
    with closing(History(path)) as history:
        add_counts(history, [1, 2, 3])
        yield history


def test_delete_before_removes_only_older_readings(history, path):
    history.delete_before(2)
    assert read_counts(path) == [2, 3]


def test_trends_average_each_bucket(history):
    add_counts(history, [10, 12])
    assert history.get_trends(2, 10) == {"door": [(2, 2.5), (10, 11)]}


def test_full_disk_is_reported_and_keeps_earlier_readings(history, path):
    with limit_file_size(1000):
        add_counts(history, range(10, 1000))
        assert "cannot be written" in history.check_health()
        assert read_counts(path) == [1, 2, 3]


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 99", "newer jaxcount"), ("application_id = 5", "not a jaxcount")]
)
def test_incompatible_database_is_rejected(path, pragma, message):
    History(path).close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA {pragma}")
    with pytest.raises(InputError, match=message):
        History(path)


def test_failed_write_is_retried(history, path):
    with closing(sqlite3.connect(path)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        add_counts(history, [4])
    add_counts(history, [5])
    assert history.check_health() == ""
    assert read_counts(path) == [1, 2, 3, 4, 5]


def delete_files(path, pattern):
    for file_path in path.parent.glob(pattern):
        file_path.unlink()


def rotate_file(path):
    path.rename(path.with_name("old.sqlite"))
    path.touch()


REMOVALS = {
    "move": lambda path: path.rename(path.with_name("old.sqlite")),
    "move directory": lambda path: path.parent.rename(path.parent.with_name("old")),
    "rotate": rotate_file,
    "delete": lambda path: path.unlink(),
    "delete all files": lambda path: delete_files(path, "*"),
    "delete log": lambda path: delete_files(path, "*-wal"),
    "delete log index": lambda path: delete_files(path, "*-shm"),
    "delete directory": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_removed_file_is_restored_without_loss(history, path, removal):
    history.add_event(make_event(), True, ["receiver"])

    REMOVALS[removal](path)
    add_counts(history, [4])

    assert history.check_health() == ""
    assert read_counts(path) == [1, 2, 3, 4]
    history.close()
    with closing(History(path)) as reopened_history:
        assert len(reopened_history.get_active_alerts()) == 1
        assert reopened_history.get_queue_lengths() == {"receiver": 1}


def test_moved_file_has_all_rows_up_to_move(history, path):
    moved_path = path.rename(path.with_name("old.sqlite"))
    history.close()
    assert read_counts(moved_path) == [1, 2, 3]


def test_replaced_file_is_reported_and_both_databases_survive(history, path, tmp_path):
    shutil.copy(ROOT / "tests/stored/1/history.sqlite", tmp_path / "backup.sqlite").replace(path)

    add_counts(history, [4])

    assert "history.sqlite was replaced" in history.check_health()
    history.close()
    (continued_path,) = path.parent.glob("history-*.sqlite")
    assert read_counts(continued_path) == [1, 2, 3, 4]
    assert read_counts(path) == [12.5, 3.0, None]


@pytest.mark.parametrize(
    "content", [b"", b"text" * 9999, (ROOT / "tests/stored/1/history.sqlite").read_bytes()], ids=len
)
def test_overwritten_file_is_reported(path, content):
    with closing(History(path)) as history:
        add_counts(history, range(1000))
    with closing(History(path)) as history:
        add_counts(history, [1000])
        path.write_bytes(content)
        add_counts(history, [1001])
        assert "changed by another program" in history.check_health()


@pytest.mark.parametrize("content", [b"", b"text" * 9999], ids=len)
def test_overwritten_file_is_restored_while_log_has_every_page(history, path, content):
    path.write_bytes(content)
    add_counts(history, [4])
    assert history.check_health() == ""
    history.close()
    assert read_counts(path) == [1, 2, 3, 4]


@pytest.mark.parametrize("script", ["PRAGMA wal_checkpoint", "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"])
def test_maintenance_by_another_client_is_not_an_error(history, path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    add_counts(history, [4])
    assert history.check_health() == ""


def test_failed_restore_is_reported(history, path):
    shutil.rmtree(path.parent)
    path.parent.touch()
    assert "cannot be restored" in history.check_health()

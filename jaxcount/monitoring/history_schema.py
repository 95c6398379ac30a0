"""The tables of a history, and the migration from version 1."""

import logging
import sqlite3
from pathlib import Path

from jaxcount.errors import InputError
from jaxcount.storage import StorageFormat

log = logging.getLogger(__name__)

# Every time zone's offset is a multiple of both, so no rollup spans the start of a local hour.
ROLLUP_SECONDS = (60, 900)

_FORMAT = StorageFormat("history", 2)
_APPLICATION_ID = int.from_bytes(b"jxct")
_VERSION_1_SCHEMA = f"""
BEGIN;
CREATE TABLE readings (
    time REAL, camera TEXT, zone TEXT, state TEXT, count REAL, density REAL, PRIMARY KEY (time, camera, zone)
) WITHOUT ROWID;
CREATE TABLE events (id TEXT PRIMARY KEY, time REAL, body TEXT);
CREATE TABLE standing (alarm TEXT PRIMARY KEY);
CREATE TABLE undelivered (receiver TEXT, event TEXT REFERENCES events, PRIMARY KEY (receiver, event));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""
# A temporary view takes precedence over the table of the same name, and leaves the file unchanged.
_VERSION_1_READINGS_VIEW = "CREATE TEMP VIEW readings AS SELECT *, '' AS flags FROM main.readings"
_ROLLUPS_TABLE = """
CREATE TABLE rollups (
    seconds INTEGER, time INTEGER, camera TEXT, zone TEXT,
    sample_count INTEGER, count_sum REAL, count_peak REAL, density_count INTEGER, density_sum REAL, density_peak REAL,
    flagged_count INTEGER, flagged_peak REAL,
    PRIMARY KEY (seconds, time, camera, zone)
) WITHOUT ROWID
"""
# The columns of `rollups` from `sample_count` on, as aggregates of `readings`. A peak of no values is 0.
ROLLUP_AGGREGATES = """
    count(count) FILTER (WHERE flags = ''), total(count) FILTER (WHERE flags = ''),
    coalesce(max(count) FILTER (WHERE flags = ''), 0),
    count(density) FILTER (WHERE flags = ''), total(density) FILTER (WHERE flags = ''),
    coalesce(max(density) FILTER (WHERE flags = ''), 0),
    count(count) FILTER (WHERE flags != ''), coalesce(max(count) FILTER (WHERE flags != ''), 0)
"""
_MIGRATION_CHUNK_SECONDS = 3600


def check_format(connection: sqlite3.Connection, path: Path) -> int:
    """Return the history's version, or 0 if it has no tables. Raise `InputError` unless it is a supported history."""
    (table_count,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    (application_id,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if table_count and application_id != _APPLICATION_ID:
        raise InputError(f"{path}: not a jaxcount history file")
    _FORMAT.check_version(path, version)
    return version if table_count else 0


def prepare_reader(connection: sqlite3.Connection, version: int) -> None:
    """Give `readings` the current columns on this connection. A version 1 history still has no `rollups`."""
    if version == 1:
        connection.execute(_VERSION_1_READINGS_VIEW)


def upgrade_schema(connection: sqlite3.Connection, version: int, path: Path) -> None:
    """Bring a history from `version`, as `check_format` returned it, to the current one. Each step is atomic."""
    if version < 1:
        connection.executescript(_VERSION_1_SCHEMA)
    if version == 1:
        log.info("%s: upgrading to version 2, which takes up to a minute for a month of 16 cameras", path)
    if version < 2:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("ALTER TABLE readings ADD COLUMN flags TEXT NOT NULL DEFAULT ''")
            connection.execute(_ROLLUPS_TABLE)
            _fill_rollups(connection)
            for seconds in ROLLUP_SECONDS:
                _create_rollup_trigger(connection, seconds)
            connection.execute("PRAGMA user_version = 2")


def _fill_rollups(connection: sqlite3.Connection) -> None:
    """Aggregate the existing readings, in chunks that SQLite can sort in memory."""
    fine_seconds, coarse_seconds = ROLLUP_SECONDS
    fine_query = f"""
        INSERT INTO rollups
        SELECT {fine_seconds}, CAST(time / {fine_seconds} AS INTEGER) * {fine_seconds}, camera, zone,
            {ROLLUP_AGGREGATES}
        FROM readings WHERE time >= ? AND time < ? GROUP BY 2, 3, 4
    """
    coarse_query = f"""
        INSERT INTO rollups
        SELECT {coarse_seconds}, time / {coarse_seconds} * {coarse_seconds}, camera, zone,
            sum(sample_count), sum(count_sum), max(count_peak), sum(density_count), sum(density_sum), max(density_peak),
            sum(flagged_count), max(flagged_peak)
        FROM rollups WHERE seconds = {fine_seconds} AND time >= ? AND time < ? GROUP BY 2, 3, 4
    """
    end = 0.0
    while True:
        (first_time,) = connection.execute("SELECT min(time) FROM readings WHERE time >= ?", (end,)).fetchone()
        if first_time is None:
            return
        start = first_time // _MIGRATION_CHUNK_SECONDS * _MIGRATION_CHUNK_SECONDS
        end = start + _MIGRATION_CHUNK_SECONDS
        connection.execute(fine_query, (start, end))
        connection.execute(coarse_query, (start, end))


def _create_rollup_trigger(connection: sqlite3.Connection, seconds: int) -> None:
    """Add each new reading to its rollup, in the transaction that inserts it."""
    connection.execute(f"""
        CREATE TRIGGER update_rollup_{seconds} AFTER INSERT ON readings BEGIN
            INSERT INTO rollups
            SELECT {seconds}, CAST(NEW.time / {seconds} AS INTEGER) * {seconds}, NEW.camera, NEW.zone,
                {ROLLUP_AGGREGATES}
            FROM (SELECT NEW.count AS count, NEW.density AS density, NEW.flags AS flags) WHERE true
            ON CONFLICT (seconds, time, camera, zone) DO UPDATE SET
                sample_count = sample_count + excluded.sample_count,
                count_sum = count_sum + excluded.count_sum,
                count_peak = max(count_peak, excluded.count_peak),
                density_count = density_count + excluded.density_count,
                density_sum = density_sum + excluded.density_sum,
                density_peak = max(density_peak, excluded.density_peak),
                flagged_count = flagged_count + excluded.flagged_count,
                flagged_peak = max(flagged_peak, excluded.flagged_peak);
        END
    """)

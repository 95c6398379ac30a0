"""Counts, events, active alerts and delivery queues, in one SQLite database."""

import hashlib
import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import SplitResult

from jaxcount.monitoring.events import AlertLabels, Event, decode_labels, encode_labels
from jaxcount.monitoring.history_database import HistoryDatabase, Statement
from jaxcount.monitoring.history_queries import Reading
from jaxcount.monitoring.history_schema import ROLLUP_SECONDS


def _encode_alert_key(labels: AlertLabels) -> str:
    """Return the stored key of an active alert. Keys are compared as strings."""
    return json.dumps(encode_labels(labels))


def encode_receiver_key(url: SplitResult) -> str:
    """Return the stored key of a receiver's queue. It excludes credentials, so a corrected password keeps the queue."""
    text = f"({url.scheme!r}, {url.hostname!r}, {url.port}, {url.path!r}, {url.query!r})"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class History:
    """A site's history. It is thread-safe, and a failed write never raises, so that counting continues.

    Args:
        path: The database file, which is created if it does not exist.

    Raises:
        InputError: `path` is not a history that this release can open.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = HistoryDatabase(path)

    def close(self) -> None:
        self._database.close()

    def check_health(self) -> str:
        """Return why the history is not being written to `path`, or "" if it is."""
        return self._database.check_health()

    def add_readings(self, readings: Iterable[Reading]) -> None:
        """Store `readings` in one transaction."""
        query = "INSERT OR IGNORE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.write_transaction([(query, reading) for reading in readings])

    def add_event(self, event: Event, is_alert_active: bool, receiver_keys: Sequence[str]) -> None:
        """Store `event` and the state of its alert, and queue it for each receiver, in one transaction."""
        alert_key = _encode_alert_key(decode_labels(event))
        statements: list[Statement] = [
            ("INSERT INTO events VALUES (?, ?, ?)", (event["id"], time.time(), json.dumps(event)))
        ]
        if is_alert_active:
            statements.append(("INSERT OR IGNORE INTO standing VALUES (?)", (alert_key,)))
        else:
            statements.append(("DELETE FROM standing WHERE alarm = ?", (alert_key,)))
        statements += [("INSERT INTO undelivered VALUES (?, ?)", (key, event["id"])) for key in receiver_keys]
        self._database.write_transaction(statements)

    def dequeue_event(self, receiver_key: str, event_id: str) -> None:
        """Remove an event from a receiver's stored queue."""
        query = "DELETE FROM undelivered WHERE receiver = ? AND event = ?"
        self._database.write_transaction([(query, (receiver_key, event_id))])

    def delete_before(self, timestamp: float) -> None:
        """Delete the readings and events, delivered or not, that are older than the Unix time `timestamp`."""
        queries = [
            "DELETE FROM readings WHERE time < ?",
            *(f"DELETE FROM rollups WHERE seconds = {size} AND time <= ? - {size}" for size in ROLLUP_SECONDS),
            "DELETE FROM undelivered WHERE event IN (SELECT id FROM events WHERE time < ?)",
            "DELETE FROM events WHERE time < ?",
        ]
        self._database.write_transaction([(query, (timestamp,)) for query in queries])

    def get_active_alerts(self) -> list[AlertLabels]:
        """Return the alerts that were raised and not cleared, oldest first."""
        query = "SELECT alarm FROM standing ORDER BY rowid"
        return [decode_labels(json.loads(key)) for (key,) in self._database.read_rows(query)]

    def get_queue_lengths(self) -> dict[str, int]:
        """Return the number of undelivered events, by receiver key."""
        return dict(self._database.read_rows("SELECT receiver, count(*) FROM undelivered GROUP BY receiver"))

    def get_undelivered_events(self, receiver_key: str) -> list[Event]:
        """Return a receiver's stored queue, oldest first."""
        query = "SELECT body FROM events JOIN undelivered ON event = id WHERE receiver = ? ORDER BY events.rowid"
        return [json.loads(body) for (body,) in self._database.read_rows(query, receiver_key)]

    def get_trends(self, since: float, bucket_seconds: float) -> dict[str, list[tuple[float, float | None]]]:
        """Return each camera's (time, mean count) for each bucket after the Unix time `since`."""
        query = """
            SELECT camera, min(time), avg(count) FROM readings WHERE time >= ? AND zone = ''
            GROUP BY camera, round(time / ?) ORDER BY min(time)
        """
        trends: dict[str, list[tuple[float, float | None]]] = {}
        for camera_name, timestamp, mean_count in self._database.read_rows(query, since, bucket_seconds):
            trends.setdefault(camera_name, []).append((timestamp, mean_count))
        return trends

    def get_current_path(self) -> Path:
        """Return the file that is being written, which is `path` unless another file has replaced it."""
        return self._database.get_current_path()

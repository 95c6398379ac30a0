"""The history's SQLite file: its connections, and recovery when it is changed from outside."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.monitoring.history_schema import check_format, prepare_reader, upgrade_schema
from jaxcount.storage import stage_atomically

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_SECONDS = 0.5
_MAX_PENDING_TRANSACTIONS = 10_000

type Statement = tuple[str, Sequence[object]]


class _ContentSummary(NamedTuple):
    """`data_version` changes when another SQLite client commits, but not when the file is overwritten."""

    data_version: int
    first_time: float | None
    last_time: float | None


class HistoryDatabase:
    """The thread-safe writer of a history file. A failed write never raises: it is reported, and retried later.

    SQLite keeps writing to an open file that was moved, deleted or replaced, and those rows are lost. So each operation
    first checks the file. If it is gone, the open database is copied back to `path`. If another file has replaced it,
    the database is copied to a new file beside `path`.

    Args:
        path: The database file, which is created if it does not exist.

    Raises:
        InputError: `path` is not a history that this release can open.
    """

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._pending_transactions: deque[Sequence[Statement]] = deque(maxlen=_MAX_PENDING_TRANSACTIONS)
        self._write_error = ""
        # Unlike a write error, this lasts until the process restarts.
        self._file_error = ""
        self._can_recover = True
        self._is_closed = False
        with wrap_read_errors(path, "a history"):
            # SQLite puts the write-ahead log beside the target of a symbolic link.
            self._open_file(path.resolve())

    def write_transaction(self, statements: Sequence[Statement]) -> None:
        """Commit `statements` together, after any transactions that failed earlier."""
        with self._lock:
            self._pending_transactions.append(statements)
            self._flush_transactions()

    def get_current_path(self) -> Path:
        """Check the file, and return the path that is being written."""
        with self._lock:
            self._verify_file()
            return self._path

    def read_rows(self, query: str, *parameters: object) -> Iterator[Any]:
        """Return the rows of `query`, from a separate connection."""
        return read_rows(self.get_current_path(), query, *parameters)

    def check_health(self) -> str:
        """Check the file, retry any failed writes, and return the current error, or "" if there is none."""
        with self._lock:
            self._flush_transactions()
            return self._file_error or self._write_error

    def close(self) -> None:
        with self._lock:
            self._flush_transactions()
            self._is_closed = True
            self._connection.close()

    def _flush_transactions(self) -> None:
        # A delivery thread may finish after `close`. Its event is sent again after the restart.
        if self._is_closed:
            return
        self._verify_file()
        try:
            while self._pending_transactions:
                with self._connection:
                    for query, parameters in self._pending_transactions[0]:
                        self._connection.execute(query, parameters)
                self._pending_transactions.popleft()
            self._content_summary = self._summarize_content()
        except sqlite3.Error as error:
            if not self._write_error:
                log.error("%s: cannot be written: %s. Counting and alerts continue", self._path, error)
            self._write_error = f"the history cannot be written: {error}"
        else:
            self._write_error = ""
        self._modification_stamp = _get_modification_stamp(self._path)

    def _open_file(self, path: Path) -> None:
        self._connection = _connect_writer(path)
        self._path = path
        self._content_summary = self._summarize_content()
        self._inodes = _get_inodes(path)
        self._modification_stamp = _get_modification_stamp(path)

    def _verify_file(self) -> None:
        if self._is_closed or not self._can_recover:
            return
        try:
            if _get_inodes(self._path) != self._inodes:
                self._recover_file()
            elif _get_modification_stamp(self._path) != self._modification_stamp:
                self._verify_content()
        except (OSError, sqlite3.Error, InputError) as error:
            self._can_recover = False
            self._report_file_error(f"was changed by another program, and cannot be restored: {error}")

    def _verify_content(self) -> None:
        """Tell an overwritten file from one that another SQLite client has written to."""
        self._connection.execute("PRAGMA shrink_memory")
        if self._connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it is corrupt")
        summary = self._summarize_content()
        if summary.data_version == self._content_summary.data_version and summary != self._content_summary:
            raise sqlite3.DatabaseError("it has other rows")
        # The check passes on an overwritten file if the write-ahead log has every page. This writes those pages back.
        self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._modification_stamp = _get_modification_stamp(self._path)

    def _summarize_content(self) -> _ContentSummary:
        query = """
            SELECT data_version, (SELECT min(time) FROM readings), (SELECT max(time) FROM readings)
            FROM pragma_data_version
        """
        return _ContentSummary(*self._connection.execute(query).fetchone())

    def _recover_file(self) -> None:
        path = self._path
        # This completes a moved file, whose newest rows are in the write-ahead log that stayed behind.
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        current_inodes = _get_inodes(path)
        if current_inodes[path] == self._inodes[path]:
            self._connection.close()
            self._open_file(path)
            return
        # SQLite would apply these to the next database at `path`, and corrupt it.
        for auxiliary_path in _get_auxiliary_paths(path):
            if current_inodes[auxiliary_path] == self._inodes[auxiliary_path]:
                auxiliary_path.unlink(missing_ok=True)

        is_replaced = path.exists() and path.stat().st_size > 0
        target_path = path.with_stem(f"{path.stem}-{time.strftime('%Y-%m-%d-%H%M%S')}") if is_replaced else path
        with stage_atomically(target_path) as staging_path, closing(sqlite3.connect(staging_path)) as copy:
            self._connection.backup(copy)
        previous_connection = self._connection
        self._open_file(target_path)
        previous_connection.close()
        if is_replaced:
            self._report_file_error(f"now continues in {target_path.name}, because {path.name} was replaced")
        else:
            log.warning("%s: was moved or deleted, and has been restored", path)

    def _report_file_error(self, cause: str) -> None:
        self._file_error = f"the history {cause}; restart `jaxcount watch`"
        log.error("%s: %s", self._path, self._file_error)


def read_rows(path: Path, query: str, *parameters: object) -> Iterator[Any]:
    """Yield the rows of `query` from the history at `path`, which is never created."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    with (
        wrap_read_errors(path, "a history"),
        closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection,
    ):
        if version := check_format(connection, path):
            prepare_reader(connection, version)
            yield from connection.execute(query, parameters)


def _connect_writer(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, check_same_thread=False, timeout=_BUSY_TIMEOUT_SECONDS)
    try:
        version = check_format(connection, path)
        # A commit then survives a crash of the process, without waiting for the disk.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        upgrade_schema(connection, version, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _get_auxiliary_paths(path: Path) -> list[Path]:
    """Return the paths of the write-ahead log and its index."""
    return [path.with_name(path.name + suffix) for suffix in ("-wal", "-shm")]


def _get_inodes(path: Path) -> dict[Path, int | None]:
    """Return the inode of each of the database's files, or None for one that is missing."""
    inodes: dict[Path, int | None] = dict.fromkeys([path, *_get_auxiliary_paths(path)])
    for file_path in inodes:
        with suppress(OSError):
            inodes[file_path] = file_path.stat().st_ino
    return inodes


def _get_modification_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns

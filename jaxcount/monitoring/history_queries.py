"""Read-only queries of a history file of any version. They stream their rows, and need neither Flask nor JAX."""

import json
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcount.data.image_index import normalize_name
from jaxcount.errors import InputError, format_suggestion
from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.events import Event
from jaxcount.monitoring.history_database import read_rows
from jaxcount.monitoring.history_schema import ROLLUP_SECONDS

# `datetime` rounds to microseconds, so a printed time can be this much later than its row's.
_ROUNDING_SECONDS = 5e-7
_UNIX_EPOCH_JULIAN_DAY = 2440587.5


class Reading(NamedTuple):
    """A row of the table `readings`, at a Unix `time`.

    The whole frame's `zone` is "". A camera that is not live has only that row, with no `count`, and only when its
    state changes. `flags` has the count's quality flags, separated by spaces.
    """

    time: float
    camera: str
    zone: str
    state: str
    count: float | None
    density: float | None
    flags: str = ""


def find_history_path(site: SiteConfig) -> Path:
    """Return the path of a site's history. Raise `InputError` if it does not exist."""
    path = Path(site.history)
    if not path.exists():
        raise InputError(f"{path}: no such file; `jaxcount watch` creates it")
    return path


def has_rollups(path: Path) -> bool:
    """Return whether the history has the table `rollups`, which version 1 lacks."""
    return bool(list(read_rows(path, "SELECT 1 FROM sqlite_master WHERE name = 'rollups'")))


def find_camera_name(name: str | None, site: SiteConfig, path: Path) -> str | None:
    """Resolve a camera filter, ignoring letter case.

    Args:
        name: The name as the user typed it.
        site: The site, whose cameras are searched first.
        path: The history, which may have cameras that the site no longer has.

    Returns:
        The camera's stored name, or None if `name` is None or blank.

    Raises:
        InputError: No camera has that name, or several do.
    """
    if not name or not name.strip():
        return None
    configured_names = {camera.name for camera in site.cameras}
    if camera_name := _match_camera_name(name, configured_names):
        return camera_name
    table = f"rollups WHERE seconds = {ROLLUP_SECONDS[-1]}" if has_rollups(path) else "readings"
    stored_names = {stored_name for (stored_name,) in read_rows(path, f"SELECT DISTINCT camera FROM {table}")}
    if camera_name := _match_camera_name(name, stored_names):
        return camera_name
    raise InputError(f"unknown camera {name!r}; {format_suggestion(name, sorted(configured_names | stored_names))}")


def iterate_readings(
    path: Path, start: float = -math.inf, end: float = math.inf, camera_name: str | None = None
) -> Iterator[Reading]:
    """Yield readings in time order.

    Args:
        path: The history.
        start: The inclusive start, as a Unix time.
        end: The exclusive end.
        camera_name: The camera's stored name, or None for all cameras.
    """
    query = "SELECT * FROM readings WHERE time >= ? AND time < ? AND camera = coalesce(?, camera) ORDER BY time"
    rows = read_rows(path, query, start - _ROUNDING_SECONDS, end - _ROUNDING_SECONDS, camera_name)
    return map(Reading._make, rows)


def iterate_events(
    path: Path, start: float = -math.inf, end: float = math.inf, camera_name: str | None = None
) -> Iterator[Event]:
    """Yield the `alert` and `clear` events whose `time` is in a period, in the order in which they were raised.

    Args:
        path: The history.
        start: The inclusive start, as a Unix time.
        end: The exclusive end.
        camera_name: The camera's stored name, or None for all cameras.
    """
    # The column `time` is the time of storage, which is slightly later than the event's.
    query = f"""
        SELECT body, round((julianday(json_extract(body, '$.time')) - {_UNIX_EPOCH_JULIAN_DAY}) * 86400, 3) AS unix_time
        FROM events
        WHERE unix_time >= ?1 AND unix_time < ?2 AND (?3 IS NULL OR json_extract(body, '$.camera') = ?3)
        ORDER BY rowid
    """
    rows = read_rows(path, query, start - _ROUNDING_SECONDS, end - _ROUNDING_SECONDS, camera_name)
    return (json.loads(body) for body, _ in rows)


def _match_camera_name(name: str, camera_names: Collection[str]) -> str | None:
    if name in camera_names:
        return name
    matches = sorted(candidate for candidate in camera_names if normalize_name(candidate) == normalize_name(name))
    if len(matches) > 1:
        raise InputError(f"the camera {name!r} is ambiguous; write one of {', '.join(matches)} exactly")
    return matches[0] if matches else None

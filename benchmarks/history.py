"""Time the status page's queries on a synthetic history: python benchmarks/history.py [--days 30] [--cameras 16]."""

import argparse
import json
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path

import requests

from jaxcount import web
from jaxcount.monitoring.config import CameraConfig, SiteConfig
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_routes import create_history_blueprint

_VERSION_1_PATH = Path(__file__).parents[1] / "tests/stored/1/history.sqlite"
_INSERT_READINGS = """
    WITH RECURSIVE ticks(time) AS (SELECT ?1 UNION ALL SELECT time + 2 FROM ticks WHERE time < ?2)
    INSERT INTO readings
    SELECT time, value, '', 'live', abs(random() % 4000) / 100.0, NULL FROM ticks CROSS JOIN json_each(?3)
"""


def write_history(path: Path, camera_names: list[str], day_count: float) -> None:
    """Write a version 1 history in which each camera has a count every 2 seconds until now."""
    shutil.copy(_VERSION_1_PATH, path)
    now = time.time()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; DELETE FROM readings")
        connection.execute(_INSERT_READINGS, (now - 86400 * day_count, now, json.dumps(camera_names)))
        connection.commit()


@contextmanager
def print_duration(label: str) -> Generator[None]:
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    yield
    print(f"{label}: {time.perf_counter() - wall_start:.2f} s, {time.process_time() - cpu_start:.2f} s of CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--cameras", type=int, default=16)
    arguments = parser.parse_args()
    camera_names = [f"camera{index:02}" for index in range(arguments.cameras)]
    site = SiteConfig(tuple(CameraConfig(name, "") for name in camera_names))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "history.sqlite")
        write_history(path, camera_names, arguments.days)
        with print_duration("upgrade from version 1"):
            history = History(path)
        print(f"file size: {path.stat().st_size / 1e6:.0f} MB")
        app = web.create_guarded_app("jaxcount.monitoring", "")
        app.register_blueprint(create_history_blueprint(site, history))
        with closing(history), web.serve_app(app, "127.0.0.1", 0) as url:
            routes = [
                f"api/chart?since={since}&camera={camera_name}"
                for since in ("1h", "7h", "24h", "3d", "7d", "30d")
                for camera_name in ("", camera_names[0])
            ]
            for route in [*routes, "api/history.csv?since=30d&every=1h"]:
                with print_duration(route):
                    requests.get(url + route, timeout=600).raise_for_status()


if __name__ == "__main__":
    main()

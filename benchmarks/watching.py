"""Runs `jaxcount watch` on many 640 x 480 RTSP cameras, with periodic outages. It needs `mediamtx`."""

import argparse
import itertools
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
import psutil
import requests

from benchmarks import streams
from jaxcount.cli import main
from jaxcount.data.sources import find_cameras
from jaxcount.data.synthetic import render_camera

FRAME_SIZE = (480, 640)
CLIP_SECONDS = 10
OUTAGE_PERIOD_SECONDS = 30
OUTAGE_SECONDS = 10
# Long enough for every camera to be counted after the first compilations.
WARM_UP_SECONDS = 10
POLL_SECONDS = 0.25


class Sample(NamedTuple):
    """One poll of the service and of the machine."""

    elapsed_seconds: float
    camera_statuses: list[dict[str, Any]]
    memory_megabytes: int
    core_gigaflops: float


class HistoryRow(NamedTuple):
    camera: str
    time: float
    state: str


def write_site(directory: Path, server_url: str, camera_count: int) -> None:
    """Write site.toml, in which every camera is calibrated and has a zone and an alert, and the clip they play."""
    render_camera(directory / "camera", 0, frames=CLIP_SECONDS, size=FRAME_SIZE)
    (directory / "camera/zones.csv").write_text("zone,x,y\nleft,0,0\nleft,320,0\nleft,320,480\nleft,0,480\n")
    with redirect_stdout(sys.stderr):
        main(["calibrate", f"{directory}/camera", f"--out={directory}/calibration"])
    camera_tables = "".join(
        f'[[cameras]]\nname="{index}"\nsource="{server_url}/{index}"\ncalibration="calibration"\n'
        for index in range(camera_count)
    )
    (directory / "site.toml").write_text(f'port=0\n[[alerts]]\nzone="left"\ncount=10\n{camera_tables}')

    camera = find_cameras([directory / "camera"], None)[0]
    rng = np.random.default_rng(0)
    scenes = (np.asarray(frame.load_image()) for frame in camera.frames for _ in range(streams.FRAME_RATE))
    frames = ((scene + rng.normal(0, 2, (*FRAME_SIZE, 1))).clip(0, 255).astype(np.uint8) for scene in scenes)
    streams.write_clip(directory / "clip.mp4", frames, quality=23)


def measure_core_gigaflops() -> float:
    """Measure one core's current speed, which varies on a shared host. Products this small use one thread."""
    side = 64
    product_count = 40
    matrix = np.ones((side, side), np.float32)
    start_time = time.thread_time()
    for _ in range(product_count):
        _ = matrix @ matrix
    return product_count * 2 * side**3 / (time.thread_time() - start_time) / 1e9


def collect_samples(
    directory: Path, publishers: list[streams.RtspPublisher], duration_seconds: float
) -> tuple[float, list[Sample], float]:
    """Run `watch` while the cameras go down in turn. Return the start time, the samples and the mean cores in use."""
    command = [sys.executable, "-m", "jaxcount", "watch", "--config", directory / "site.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child, requests.Session() as session:
        try:
            page_url = child.stdout.readline().strip()
            process = psutil.Process(child.pid)

            def get_statuses() -> list[dict[str, Any]]:
                return session.get(f"{page_url}api/status").json()["cameras"]

            streams.wait_until(lambda: all(status["state"] == "live" for status in get_statuses()))
            time.sleep(WARM_UP_SECONDS)
            start_time = time.time()
            samples = []
            stopped_publisher = None
            process.cpu_percent()
            while (elapsed_seconds := time.time() - start_time) < duration_seconds:
                outage_index, phase = divmod(elapsed_seconds, OUTAGE_PERIOD_SECONDS)
                if phase < OUTAGE_SECONDS and not stopped_publisher:
                    stopped_publisher = publishers[int(outage_index) % len(publishers)]
                    stopped_publisher.stop()
                elif phase >= OUTAGE_SECONDS and stopped_publisher:
                    stopped_publisher.play(directory / "clip.mp4")
                    stopped_publisher = None
                memory_megabytes = process.memory_info().rss >> 20
                samples.append(Sample(elapsed_seconds, get_statuses(), memory_megabytes, measure_core_gigaflops()))
                time.sleep(POLL_SECONDS)
            return start_time, samples, process.cpu_percent() / 100
        finally:
            child.terminate()


def average_by_minute(seconds: np.ndarray, values: np.ndarray) -> list[float]:
    """Return the mean of `values` in each minute of `seconds`."""
    minutes = seconds // 60
    return [values[minutes == minute].mean().round(2) for minute in np.unique(minutes)]


def summarize_history(path: Path, start_time: float) -> dict[str, object]:
    """Return the number of recoveries, and the intervals between consecutive counts of a camera."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT camera, time, state FROM readings WHERE zone = '' AND time > ? ORDER BY 1, 2"
        rows = [HistoryRow(*row) for row in connection.execute(query, (start_time,))]
    pairs = [(first, second) for first, second in itertools.pairwise(rows) if first.camera == second.camera]
    live_pairs = [(first, second) for first, second in pairs if first.state == second.state == "live"]
    cameras = np.array([first.camera for first, _ in live_pairs])
    seconds = np.array([first.time - start_time for first, _ in live_pairs])
    intervals = np.array([second.time - first.time for first, second in live_pairs])
    return {
        "reconnection_count": sum(first.state == "offline" != second.state for first, second in pairs),
        "mean_interval_seconds": intervals.mean(),
        "slowest_camera_interval_seconds": max(intervals[cameras == name].mean() for name in set(cameras)),
        "interval_seconds_by_minute": average_by_minute(seconds, intervals),
    }


def summarize_samples(samples: list[Sample]) -> dict[str, object]:
    """Return the age of the counts, the memory use and the machine's speed."""
    statuses = [status for sample in samples for status in sample.camera_statuses]
    ages = np.array([status["age"] for status in statuses if status["state"] == "live"])
    seconds = np.array([sample.elapsed_seconds for sample in samples])
    gigaflops = np.array([sample.core_gigaflops for sample in samples])
    memory_fifths = np.array_split([sample.memory_megabytes for sample in samples], 5)
    return {
        "core_gigaflops_by_minute": average_by_minute(seconds, gigaflops),
        "median_age_seconds": float(np.median(ages)),
        "p99.9_age_seconds": float(np.quantile(ages, 0.999)),
        "max_age_seconds": ages.max(),
        "fraction_over_3_seconds_old": np.mean(ages > 3),
        "fraction_neither_live_nor_offline": np.mean(
            [status["state"] not in ("live", "offline") for status in statuses]
        ),
        "median_megabytes_by_fifth": [int(np.median(fifth)) for fifth in memory_fifths],
        "max_megabytes_by_fifth": [int(fifth.max()) for fifth in memory_fifths],
    }


def run_benchmark(directory: Path, server_url: str, camera_count: int, minutes: float) -> dict[str, object]:
    """Publish the streams, run the service and return its statistics."""
    write_site(directory, server_url, camera_count)
    clip = directory / "clip.mp4"
    publishers = [streams.RtspPublisher(f"{server_url}/{index}") for index in range(camera_count)]
    for publisher in publishers:
        publisher.play(clip)
    start_time, samples, cores_used = collect_samples(directory, publishers, 60 * minutes)
    return {
        "cameras": camera_count,
        "kilobits_per_second_per_camera": round(clip.stat().st_size * 8 / 1000 / CLIP_SECONDS),
        "minutes": minutes,
        **summarize_history(directory / "history.sqlite", start_time),
        **summarize_samples(samples),
        "cores_used": cores_used,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=16)
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, streams.run_rtsp_server(Path(directory)) as server_url:
        print(json.dumps(run_benchmark(Path(directory), server_url, arguments.cameras, arguments.minutes), indent=1))

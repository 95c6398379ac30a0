"""Runs a site: starts and stops its threads, counts the cameras that are due, and records the results."""

import logging
import ssl
import threading
import time
from collections.abc import Generator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jaxcount.config.schema import Scale
from jaxcount.data.images import ImageInput
from jaxcount.errors import InputError
from jaxcount.inference.calibration_file import resolve_model
from jaxcount.inference.camera_context import make_default_context
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.pipeline import count_image
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.bundled import BUNDLED_MODELS, DEFAULT_MODEL
from jaxcount.models.serialization import load_model
from jaxcount.monitoring.alert_manager import AlertManager
from jaxcount.monitoring.camera_monitor import CameraMonitor, CameraStatus, count_cameras
from jaxcount.monitoring.config import CameraConfig, SiteConfig
from jaxcount.monitoring.context_adaptation import load_camera_context
from jaxcount.monitoring.count_publisher import CountPublisher
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading
from jaxcount.monitoring.periods import SECONDS_PER_DAY
from jaxcount.monitoring.scheduler import Scheduler
from jaxcount.monitoring.stream_reader import StreamReader
from jaxcount.runtime.process_settings import release_freed_memory
from jaxcount.storage import write_atomically
from jaxcount.urls import parse_source

log = logging.getLogger(__name__)

# Each thread uses the cores that the other leaves idle.
_COUNTING_THREAD_COUNT = 2
_IDLE_POLL_SECONDS = 0.02
_RECORD_INTERVAL_SECONDS = 0.1
_CLEANUP_INTERVAL_SECONDS = 60
_STUCK_TIMEOUT_SECONDS = 60
_SHUTDOWN_TIMEOUT_SECONDS = 2
# The frame size for which the number of cameras per batch is chosen.
_TYPICAL_FRAME_SIZE = (480, 640)
_SNAPSHOT_MAX_SIDE = 2048


class MonitoringService:
    """A site's cameras, alerts and history.

    Args:
        site: The site's config.
        scale: The scale of cameras that set none, and of uploaded images.

    Attributes:
        site: The site's config.
        cameras: Each camera's monitor, by name.
        alerts: The alerts and their receivers.
        publishers: The brokers that receive counts.
        history: The stored counts and events.

    Raises:
        InputError: The config is invalid. No source has been opened, and no file written.
    """

    def __init__(self, site: SiteConfig, scale: Scale = "auto") -> None:
        self.site = site
        self._scale = scale
        self._scheduler = Scheduler(site.every)
        self._predictors: dict[Path, DensityPredictor] = {}
        self._default_predictor = self._load_predictor(calibration=None)
        self.cameras: dict[str, CameraMonitor] = {}
        for camera in site.cameras:
            try:
                self.cameras[camera.name] = self._create_monitor(camera)
            except InputError as error:
                raise InputError(f"the camera {camera.name!r}: {error}") from None
        contexts = {name: monitor.context for name, monitor in self.cameras.items()}
        self.alerts = AlertManager(site, contexts)
        self.publishers = [
            CountPublisher(receiver, contexts)
            for receiver in dict.fromkeys(site.receivers)
            if receiver.counts or receiver.home_assistant
        ]
        self.history = History(Path(site.history))
        self._heartbeat_time = time.monotonic()
        self._recording_lock = threading.Lock()
        self._recorded_statuses: dict[str, CameraStatus] = {}
        self._cleanup_due_time = 0.0

    @contextmanager
    def start(self) -> Generator[None]:
        """Read the sources and deliver events until the block ends, and then close the history."""
        readers = [camera.reader for camera in self.cameras.values()]
        with closing(self.history), self.alerts.start(self.history), ExitStack() as stack:
            for publisher in self.publishers:
                stack.enter_context(publisher.start())
            for reader in readers:
                reader.start()
            try:
                yield
            finally:
                for reader in readers:
                    reader.stop()
                deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
                for reader in readers:
                    reader.join(deadline)

    def run(self, stop_event: threading.Event) -> None:
        """Count and record until `stop_event` is set. An exception in a counting thread is raised here."""
        with ThreadPoolExecutor(_COUNTING_THREAD_COUNT) as executor:
            futures = [executor.submit(self._run_counting_loop, stop_event) for _ in range(_COUNTING_THREAD_COUNT)]
            try:
                # This thread records too, so that a disconnection is noticed while the others are busy.
                while not wait(futures, _RECORD_INTERVAL_SECONDS, FIRST_EXCEPTION).done:
                    self._record_statuses()
            finally:
                stop_event.set()
        for future in futures:
            future.result()

    def is_stuck(self) -> bool:
        """Return whether no counting thread has made progress for a minute."""
        return time.monotonic() - self._heartbeat_time > _STUCK_TIMEOUT_SECONDS

    def count_image(self, image: ImageInput, camera_name: str | None = None) -> Estimate:
        """Count an image with the named camera's model and context, or else uncalibrated with the site's model."""
        if camera_name is None:
            return count_image(self._default_predictor, make_default_context(self._scale), image)
        camera = self.cameras[camera_name]
        return count_image(camera.predictor, camera.context, image)

    def _load_predictor(self, calibration: str | None) -> DensityPredictor:
        """Return the predictor of the site's model, or else of the calibration's. Each model is loaded once."""
        path = Path(resolve_model(self.site.model or None, calibration) or BUNDLED_MODELS[DEFAULT_MODEL])
        if path not in self._predictors:
            self._predictors[path] = DensityPredictor(load_model(path))
        return self._predictors[path]

    def _create_monitor(self, camera: CameraConfig) -> CameraMonitor:
        predictor = self._load_predictor(camera.calibration or None)
        context = load_camera_context(camera, predictor, self._scale)
        reader = StreamReader(
            camera.name,
            parse_source(camera.source),
            self._scheduler,
            poll_seconds=self.site.every / 2,
            ca_file=_validate_ca_file(camera.ca_file) if camera.ca_file else None,
        )
        return CameraMonitor(self.site, predictor, context, reader)

    def _run_counting_loop(self, stop_event: threading.Event) -> None:
        batch_size = self._default_predictor.get_batch_size(_TYPICAL_FRAME_SIZE)
        while not stop_event.is_set():
            self._heartbeat_time = time.monotonic()
            ready_names = (name for name, camera in self.cameras.items() if camera.has_new_frame())
            names = self._scheduler.acquire_cameras(ready_names, time.monotonic(), batch_size)
            if not names:
                stop_event.wait(_IDLE_POLL_SECONDS)
                continue
            count_cameras(self.cameras[name] for name in names)
            # Before the release, so that the next count cannot replace one that is not yet recorded.
            self._record_statuses()
            self._scheduler.release_cameras(names)

    def _record_statuses(self) -> None:
        with self._recording_lock:
            now = time.monotonic()
            statuses = {name: camera.get_status() for name, camera in self.cameras.items()}
            self._store_readings(statuses)
            for event in self.alerts.update(statuses, now):
                if self.site.snapshots and event["event"] == "alert":
                    self._write_snapshot(event["id"], event["camera"], statuses[event["camera"]])
            for publisher in self.publishers:
                publisher.publish_statuses(statuses, self.alerts.get_active_alerts(), now)
            if now >= self._cleanup_due_time:
                self._cleanup_due_time = now + _CLEANUP_INTERVAL_SECONDS
                release_freed_memory()
                self.history.delete_before(time.time() - SECONDS_PER_DAY * self.site.keep_days)

    def _store_readings(self, statuses: dict[str, CameraStatus]) -> None:
        """Store every new count, and each change to a state that has no count."""
        readings = []
        for name, status in statuses.items():
            previous = self._recorded_statuses.get(name)
            has_state_changed = previous is None or (previous.state, previous.detail) != (status.state, status.detail)
            if has_state_changed:
                log.info("%s is %s%s", name, status.state, f": {status.detail}" if status.detail else "")
            if has_state_changed or (status.estimate and status is not previous):
                readings += _make_readings(name, status)
        self._recorded_statuses = statuses
        if readings:
            self.history.add_readings(readings)

    def _write_snapshot(self, event_id: str, camera_name: str, status: CameraStatus) -> None:
        overlay = self.cameras[camera_name].encode_overlay(status, _SNAPSHOT_MAX_SIDE)
        if overlay is None:
            return
        try:
            write_atomically(Path(self.site.snapshots, f"{event_id}.jpg"), overlay)
        except OSError as error:
            log.error("%s: %s", error.filename, error.strerror)


def _validate_ca_file(path: str) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        raise InputError(f"ca_file {path} is not a readable file of PEM certificates") from None
    return Path(path)


def _make_readings(camera_name: str, status: CameraStatus) -> list[Reading]:
    """Return a row for the whole frame and, if the camera is live, one for each zone."""
    estimate = status.estimate
    if not estimate:
        return [Reading(status.time, camera_name, "", status.state, None, None)]
    frame = Reading(
        status.time, camera_name, "", status.state, round(estimate.count, 2), None, " ".join(estimate.flags)
    )
    readings = [frame]
    for zone_name, zone in estimate.zones.items():
        density = None if zone.density is None else round(zone.density, 3)
        readings.append(frame._replace(zone=zone_name, count=round(zone.count, 2), density=density))
    return readings

"""One live camera: checks and counts its latest frame, and publishes its status."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from jaxcount.errors import InputError
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.overlay import encode_overlay_jpeg
from jaxcount.inference.pipeline import count_prepared_images
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import PreparedImage
from jaxcount.inference.quality import SCENE_MISMATCH
from jaxcount.monitoring import health
from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.context_adaptation import ContextAdapter
from jaxcount.monitoring.freeze_detection import FreezeState, update_freeze_state
from jaxcount.monitoring.health import CameraState
from jaxcount.monitoring.stream_reader import ReceivedFrame, StreamReader

CAMERA_STATES = get_args(CameraState)


@dataclass(frozen=True)
class CameraStatus:
    """A camera's state at one moment.

    Attributes:
        state: Whether the camera is live, or why not.
        time: The arrival of the frame, in seconds since the epoch. For `offline` and `stale`, the time of the query.
        detail: The cause of a state other than `live`.
        estimate: The count, with its quality flags. None unless the state is `live`.
        pixels: The counted frame. None unless the state is `live`.
    """

    state: CameraState
    time: float
    detail: str = ""
    estimate: Estimate | None = None
    pixels: np.ndarray | None = None


class CountJob(NamedTuple):
    """A frame that waits for the network, and the callback for its estimate."""

    image: PreparedImage
    publish_estimate: Callable[[Estimate], None]


class _ProcessedFrame(NamedTuple):
    arrival_time: float
    status: CameraStatus


class CameraMonitor:
    """One camera's health and latest count. `count_cameras` updates it, and any thread may query it.

    Args:
        site: The count interval, the timeouts and `blur`.
        predictor: The camera's model.
        context: The camera's initial context.
        reader: The source of its frames.

    Attributes:
        last_count_time: The Unix time of the latest frame that was counted, or None before the first.
    """

    def __init__(
        self, site: SiteConfig, predictor: DensityPredictor, context: CameraContext, reader: StreamReader
    ) -> None:
        self.predictor = predictor
        self.reader = reader
        self.last_count_time: float | None = None
        self._site = site
        self._adapter = ContextAdapter(predictor, context)
        self._processed_frame = _ProcessedFrame(0.0, CameraStatus("offline", time.time(), "connecting"))
        self._freeze_state: FreezeState | None = None
        self._mismatch_count = 0

    @property
    def context(self) -> CameraContext:
        """The camera's context, with its current scale and references."""
        return self._adapter.context

    @property
    def reconnection_count(self) -> int:
        """The number of connections that failed or ended."""
        return self.reader.snapshot.reconnection_count

    def has_new_frame(self) -> bool:
        """Return whether the reader has a current frame that has not been processed."""
        snapshot = self.reader.snapshot
        if snapshot.latest_frame is None or snapshot.is_deferring:
            return False
        return snapshot.latest_frame.arrival_time > self._processed_frame.arrival_time

    def get_status(self) -> CameraStatus:
        """Return the current status. It is the same object until the next frame is processed or becomes stale."""
        arrival_time, status = self._processed_frame
        failure = health.check_connection(
            self.reader.snapshot, arrival_time, time.monotonic(), self._site.every, self._site.stale_after
        )
        if failure is None:
            return status
        state, detail = failure
        return CameraStatus(state, time.time(), detail)

    def encode_overlay(self, status: CameraStatus, max_side: int) -> bytes | None:
        """Return the frame of `status` as a JPEG with its density map and zones, or None unless it is live."""
        if status.pixels is None or status.estimate is None:
            return None
        return encode_overlay_jpeg(status.pixels, status.estimate, self.context.zones, max_side, self._site.blur)

    def create_count_job(self) -> CountJob | None:
        """Return the job that counts the latest frame. If it cannot be counted, publish the cause and return None."""
        frame = self.reader.snapshot.latest_frame
        if frame is None:
            return None
        pixels = frame.decoded.to_rgb_array(self.context.size)
        self._freeze_state = update_freeze_state(
            self._freeze_state,
            frame.decoded,
            frame.arrival_time,
            frozen_after=self._site.frozen_after,
            is_intra_only=frame.is_intra_only,
        )
        if health.is_dark(pixels, self.context.roi):
            self._publish_failure(frame, "dark", "the image is black or blank")
            return None
        if self._freeze_state.is_frozen:
            self._publish_failure(frame, "frozen", "the image has stopped changing")
            return None
        try:
            image = self._adapter.prepare_frame(pixels, frame.arrival_time)
        except InputError as error:
            self._publish_failure(frame, "offline", str(error))
            return None
        return CountJob(image, partial(self._publish_estimate, frame, image))

    def _publish_estimate(self, frame: ReceivedFrame, image: PreparedImage, estimate: Estimate) -> None:
        is_mismatch = SCENE_MISMATCH in estimate.flags
        self._mismatch_count = self._mismatch_count + 1 if is_mismatch else 0
        if health.is_moved(self._mismatch_count, was_live=self._processed_frame.status.state == "live"):
            detail = "the view does not match the calibration; restore it, or calibrate again"
            self._publish_failure(frame, "moved", detail)
            return
        status = CameraStatus("live", frame.timestamp, estimate=estimate, pixels=np.asarray(image.decoded))
        self._processed_frame = _ProcessedFrame(frame.arrival_time, status)
        self.last_count_time = frame.timestamp
        if not is_mismatch:
            self._adapter.update_references(image, frame.arrival_time)

    def _publish_failure(self, frame: ReceivedFrame, state: CameraState, detail: str) -> None:
        self._processed_frame = _ProcessedFrame(frame.arrival_time, CameraStatus(state, frame.timestamp, detail))


def count_cameras(cameras: Iterable[CameraMonitor]) -> None:
    """Check and count each camera's latest frame, and publish its status.

    Args:
        cameras: Cameras that no other thread is counting. Those with one model and one frame size share a batch.
    """
    jobs_by_predictor: dict[DensityPredictor, list[CountJob]] = {}
    for camera in cameras:
        if job := camera.create_count_job():
            jobs_by_predictor.setdefault(camera.predictor, []).append(job)
    for predictor, jobs in jobs_by_predictor.items():
        jobs.sort(key=lambda job: job.image.size)
        estimates = count_prepared_images(predictor, [job.image for job in jobs])
        for job, estimate in zip(jobs, estimates, strict=True):
            job.publish_estimate(estimate)

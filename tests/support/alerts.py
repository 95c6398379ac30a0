"""Factories for camera statuses and sites, for tests of alerts that need no model."""

import numpy as np

from jaxcount import Estimate
from jaxcount.monitoring.camera_monitor import CameraStatus
from jaxcount.monitoring.config import CameraConfig, SiteConfig
from jaxcount.monitoring.events import AlertLabels, create_event


def make_status(count, timestamp=0, flags=(), zones=None):
    """Return a live status with `count`, or a dark status if `count` is None."""
    if count is None:
        return CameraStatus("dark", timestamp)
    estimate = Estimate(count, np.zeros((1, 1)), (8, 8), 8, zones=zones or {}, flags=list(flags))
    return CameraStatus("live", timestamp, estimate=estimate)


def make_site(camera_names=("door",), **settings):
    return SiteConfig(tuple(CameraConfig(name, "clip.mp4") for name in camera_names), **settings)


def make_event(camera_name="door", text="a crowd"):
    labels = AlertLabels("count", camera_name, None, 10.0)
    return create_event(labels, is_active=True, timestamp=0, state="live", text=text, value=11.0)

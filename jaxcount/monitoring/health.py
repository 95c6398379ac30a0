"""A camera's states, and pure checks for `dark`, `moved` and `stale`. `freeze_detection` has the one for `frozen`."""

from typing import Literal

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from jaxcount.inference.quality import MIN_CONTRAST
from jaxcount.monitoring.stream_reader import ReaderSnapshot

CameraState = Literal["live", "stale", "offline", "dark", "frozen", "moved"]

# As (width, height). Its cells are large enough to average out the noise of a sensor at full gain.
_THUMBNAIL_SIZE = (32, 24)
# Nine tenths of a dark frame are below this grey level. The rest may be a clock, an exit sign or a window.
_MAX_DARK_LEVEL = 40
_DARK_QUANTILE = 0.9
_CONTRAST_QUANTILES = (0.03, 0.97)
# A passing vehicle can occlude the scene, so a live camera must mismatch this many times in a row.
_MIN_MOVED_MISMATCH_COUNT = 3


def is_dark(pixels: UInt8[np.ndarray, "height width 3"], roi: Bool[np.ndarray, "rows columns"] | None = None) -> bool:
    """Return whether a frame has no contrast other than noise, or is nearly black inside its ROI."""
    levels = np.asarray(Image.fromarray(pixels).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX).convert("L"))
    shadow_level, highlight_level = np.quantile(levels, _CONTRAST_QUANTILES)
    if highlight_level - shadow_level < MIN_CONTRAST:
        return True
    if roi is not None:
        roi_cells = np.asarray(Image.fromarray(roi).resize(_THUMBNAIL_SIZE, Image.Resampling.NEAREST), bool)
        levels = levels[roi_cells] if roi_cells.any() else levels
    return bool(np.quantile(levels, _DARK_QUANTILE) < _MAX_DARK_LEVEL)


def is_moved(mismatch_count: int, was_live: bool) -> bool:
    """Return whether `mismatch_count` consecutive frames that differ from the calibrated scene mean a moved camera."""
    return mismatch_count >= (_MIN_MOVED_MISMATCH_COUNT if was_live else 1)


def check_connection(
    reader: ReaderSnapshot, processed_time: float, now: float, interval_seconds: float, stale_after: float
) -> tuple[CameraState, str] | None:
    """Check that the last processed frame still describes the camera.

    Args:
        reader: The camera's connection.
        processed_time: The arrival time of the last frame that was counted or rejected.
        now: The current time. All times are on the monotonic clock.
        interval_seconds: The time between two counts.
        stale_after: The seconds by which a count may be overdue.

    Returns:
        `offline` or `stale`, with the cause; None if the last frame's status holds.
    """
    if reader.latest_frame is None:
        return "offline", reader.last_error
    if now - max(processed_time, reader.connection_time) > interval_seconds + stale_after:
        is_receiving = now - reader.latest_frame.arrival_time < stale_after
        return "stale", "waiting to be counted" if is_receiving else "no new frame has arrived"
    if processed_time < reader.connection_time:
        # A camera is online only once a frame of its new connection has been processed.
        return "offline", reader.last_error
    return None

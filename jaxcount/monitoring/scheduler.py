"""Decides when each camera is counted."""

import threading
from collections.abc import Iterable

# The shortest gap between two counts, as a fraction of the interval. A stream is decoded from its due time on, so
# catching up faster would add load to a machine that is already late.
_MIN_INTERVAL_FRACTION = 0.9


class Scheduler:
    """The only owner of the cameras' due times, and of which cameras are being counted. It is thread-safe.

    All times are on the monotonic clock. After a late count, the next ones are up to a tenth of the interval early,
    until at most half an interval is recovered.

    Args:
        interval_seconds: The time between two counts of one camera.
    """

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._lock = threading.Lock()
        self._due_times: dict[str, float] = {}
        self._planned_times: dict[str, float] = {}
        self._cameras_in_progress: set[str] = set()

    def get_due_time(self, camera_name: str) -> float:
        """Return the earliest time of the camera's next count, or 0 if it is due at once."""
        with self._lock:
            return self._due_times.get(camera_name, 0.0)

    def reset_due_time(self, camera_name: str) -> None:
        """Make the camera due at once."""
        with self._lock:
            self._due_times.pop(camera_name, None)

    def acquire_cameras(self, ready_names: Iterable[str], now: float, max_count: int) -> list[str]:
        """Mark the most overdue cameras as in progress, and schedule their next counts.

        Args:
            ready_names: The cameras that have a new frame.
            now: The current time.
            max_count: The batch size.

        Returns:
            The names of the cameras to count. Pass them to `release_cameras` afterwards.
        """
        with self._lock:
            idle_names = [name for name in ready_names if name not in self._cameras_in_progress]
            due_times = {name: self._due_times.get(name, 0.0) for name in idle_names}
            due_names = [name for name in idle_names if due_times[name] <= now]
            acquired_names = sorted(due_names, key=due_times.__getitem__)[:max_count]
            for name in acquired_names:
                self._schedule_next_count(name, now)
            self._cameras_in_progress.update(acquired_names)
        return acquired_names

    def release_cameras(self, camera_names: Iterable[str]) -> None:
        """Mark cameras as no longer in progress."""
        with self._lock:
            self._cameras_in_progress.difference_update(camera_names)

    def _schedule_next_count(self, camera_name: str, now: float) -> None:
        interval = self._interval_seconds
        planned_time = self._planned_times.get(camera_name, 0.0) + interval
        planned_time = min(max(planned_time, now + interval / 2), now + interval)
        self._planned_times[camera_name] = planned_time
        self._due_times[camera_name] = max(planned_time, now + _MIN_INTERVAL_FRACTION * interval)

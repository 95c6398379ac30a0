"""The timing of an alert: how long a condition must last before the alert is raised or cleared."""

import math


class Debouncer:
    """A boolean state that toggles only after the condition for toggling has lasted.

    Args:
        hold_seconds: How long the condition must last, excluding pauses.
        max_pause_seconds: The length of a pause that resets the hold timer.
        cooldown_seconds: The minimum time from a deactivation to the next activation.
        min_sample_count: How many distinct samples must meet the condition.
        is_active: The initial state.
    """

    def __init__(
        self,
        hold_seconds: float,
        max_pause_seconds: float,
        *,
        cooldown_seconds: float = 0,
        min_sample_count: int = 1,
        is_active: bool = False,
    ) -> None:
        self._hold_seconds = hold_seconds
        self._max_pause_seconds = max_pause_seconds
        self._cooldown_seconds = cooldown_seconds
        self._min_sample_count = min_sample_count
        self._is_active = is_active
        self._toggle_time = -math.inf
        self._pending_since: float | None = None
        self._paused_since: float | None = None
        self._sample_count = 0
        self._last_sample_time: float | None = None

    @property
    def is_active(self) -> bool:
        return self._is_active

    def pause_timer(self, now: float) -> None:
        """Stop the hold timer at the monotonic time `now`, until the next `add_sample`."""
        if self._paused_since is None:
            self._paused_since = now

    def add_sample(self, should_toggle: bool, sample_time: float, now: float) -> bool:
        """Record the condition.

        Args:
            should_toggle: Whether the condition for toggling is met. False resets the hold timer.
            sample_time: Identifies the sample. Consecutive calls with the same value count as one sample.
            now: The monotonic time, in seconds.

        Returns:
            Whether the state toggled.
        """
        self._resume_timer(now)
        if not should_toggle:
            self._pending_since = None
            return False
        if self._pending_since is None:
            self._pending_since = now
            self._sample_count = 1
        elif sample_time != self._last_sample_time:
            self._sample_count += 1
        self._last_sample_time = sample_time

        has_lasted = now - self._pending_since >= self._hold_seconds and self._sample_count >= self._min_sample_count
        is_in_cooldown = not self._is_active and now - self._toggle_time < self._cooldown_seconds
        if not has_lasted or is_in_cooldown:
            return False
        self._is_active = not self._is_active
        self._pending_since = None
        self._toggle_time = now
        return True

    def _resume_timer(self, now: float) -> None:
        if self._paused_since is not None and self._pending_since is not None:
            pause_seconds = now - self._paused_since
            is_expired = pause_seconds >= self._max_pause_seconds
            self._pending_since = None if is_expired else self._pending_since + pause_seconds
        self._paused_since = None

"""Exponential backoff with jitter, for reconnections and delivery retries."""

import random

_INITIAL_BACKOFF_SECONDS = 0.5


class Backoff:
    """Delays that start at 0.5 seconds and double after each failure.

    Args:
        max_seconds: The upper limit of a delay.
    """

    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._seconds = _INITIAL_BACKOFF_SECONDS

    def get_next_delay(self) -> float:
        """Return the seconds to wait after a failure. Jitter of up to -50% keeps clients from retrying in step."""
        seconds = min(self._seconds, self._max_seconds)
        self._seconds = 2 * seconds
        return seconds * random.uniform(0.5, 1)

    def reset(self) -> None:
        """Start again from the initial delay."""
        self._seconds = _INITIAL_BACKOFF_SECONDS

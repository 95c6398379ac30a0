"""Prediction intervals, and temporal smoothing of counts."""

# The variance of frame-to-frame noise, as a fraction of the interval's squared half-width.
_NOISE_VARIANCE_FRACTION = 0.05
_VARIANCE_DECAY = 0.9
_MIN_GAIN = 0.4


def compute_interval(count: float, interval_scale: float) -> tuple[float, float]:
    """Return the prediction interval `count ± interval_scale * sqrt(count + 1)`, clipped at 0."""
    half_width = interval_scale * (count + 1) ** 0.5
    return max(count - half_width, 0.0), count + half_width


class CountSmoother:
    """Causal exponential smoothing, whose gain rises as the innovations exceed the expected noise.

    The gain is `max(0.4, 1 - noise variance / innovation variance)`.

    Args:
        interval_scale: The half-width of the camera's prediction interval, divided by `sqrt(count + 1)`.
    """

    def __init__(self, interval_scale: float) -> None:
        self._interval_scale = interval_scale
        self._smoothed_count: float | None = None
        self._innovation_variance = 0.0

    def smooth_count(self, count: float) -> float:
        """Update the state with the next frame's `count`, and return the smoothed count."""
        if self._smoothed_count is None:
            self._smoothed_count = count
        innovation = count - self._smoothed_count
        noise_variance = _NOISE_VARIANCE_FRACTION * self._interval_scale**2 * (count + 1)
        self._innovation_variance = _VARIANCE_DECAY * self._innovation_variance + (1 - _VARIANCE_DECAY) * innovation**2
        # `innovation**2 / 2` raises the gain on the first frame of a step change.
        total_variance = max(self._innovation_variance, innovation**2 / 2, 1e-9)
        gain = max(_MIN_GAIN, 1 - noise_variance / total_variance)
        self._smoothed_count += gain * innovation
        return self._smoothed_count

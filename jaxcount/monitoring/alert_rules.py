"""Evaluation of alert rules: from a camera's status to `alert` and `clear` events."""

from collections.abc import Collection, Mapping

from jaxcount.errors import InputError, format_suggestion
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.estimate import Estimate
from jaxcount.monitoring.camera_monitor import CameraStatus
from jaxcount.monitoring.config import AlertRule
from jaxcount.monitoring.debouncer import Debouncer
from jaxcount.monitoring.events import AlertLabels, Event, create_event

# A camera's faults are forgotten once it has been healthy for this multiple of the hold time.
_FLAPPING_WINDOW_FACTOR = 2


class CameraAlertEvaluator:
    """Raises an alert while a camera has no reliable count: it is not live, or its count has a quality flag.

    Faults accumulate across short recoveries, so a flapping camera raises the alert too.

    Args:
        camera_name: The camera to evaluate.
        hold_seconds: The total fault time before the alert, and the uninterrupted healthy time before the clear.
        active_alerts: The alerts that were active before a restart. They are cleared, but not raised again.
    """

    def __init__(self, camera_name: str, hold_seconds: float, active_alerts: Collection[AlertLabels] = ()) -> None:
        self.labels = AlertLabels("camera", camera_name)
        self._debouncer = Debouncer(
            hold_seconds, _FLAPPING_WINDOW_FACTOR * hold_seconds, is_active=self.labels in active_alerts
        )
        self._has_been_healthy = False

    @property
    def is_active(self) -> bool:
        return self._debouncer.is_active

    def evaluate_status(self, status: CameraStatus, now: float) -> Event | None:
        """Return the event, if any, that `status` causes at the monotonic time `now`."""
        flags = status.estimate.flags if status.estimate else []
        is_healthy = status.state == "live" and not flags
        # The first healthy status resets the timer instead, so start-up time does not count towards a later fault.
        if is_healthy and self._has_been_healthy and not self.is_active:
            self._debouncer.pause_timer(now)
            return None
        self._has_been_healthy |= is_healthy
        should_toggle = is_healthy if self.is_active else not is_healthy
        if not self._debouncer.add_sample(should_toggle, status.time, now):
            return None
        text = f"{self.labels.camera} is {status.state}"
        if status.detail:
            text += f": {status.detail}"
        if flags:
            text += f", but its count is unreliable: {', '.join(flags)}"
        return create_event(self.labels, is_active=self.is_active, timestamp=status.time, state=status.state, text=text)


class CrowdAlertEvaluator:
    """Applies one count or density rule to one camera, with hysteresis.

    A missing count is not a low count, and a flagged count is only a lower bound. Neither can clear the alert or reset
    its hold timer: they pause the timer.

    Args:
        camera_name: The camera to evaluate.
        rule: The threshold and its timing.
        max_pause_seconds: The length of a pause that resets the hold timer.
        active_alerts: The alerts that were active before a restart. They are cleared, but not raised again.
    """

    def __init__(
        self, camera_name: str, rule: AlertRule, max_pause_seconds: float, active_alerts: Collection[AlertLabels] = ()
    ) -> None:
        self._rule = rule
        self._threshold = rule.count or rule.density
        self.labels = AlertLabels("count" if rule.count else "density", camera_name, rule.zone or None, self._threshold)
        self._debouncer = Debouncer(
            rule.hold,
            max_pause_seconds,
            cooldown_seconds=rule.cooldown,
            min_sample_count=2 if rule.hold else 1,
            is_active=self.labels in active_alerts,
        )

    @property
    def is_active(self) -> bool:
        return self._debouncer.is_active

    def evaluate_status(self, status: CameraStatus, now: float) -> Event | None:
        """Return the event, if any, that `status` causes at the monotonic time `now`."""
        if not status.estimate:
            self._debouncer.pause_timer(now)
            return None
        value = self._get_value(status.estimate)
        level = self._rule.clear_at * self._threshold if self.is_active else self._threshold
        is_crowded = value >= level
        if status.estimate.flags and not is_crowded:
            self._debouncer.pause_timer(now)
            return None
        if not self._debouncer.add_sample(is_crowded != self.is_active, status.time, now):
            return None
        return create_event(
            self.labels,
            is_active=self.is_active,
            timestamp=status.time,
            state=status.state,
            text=self._format_text(value),
            value=value,
        )

    def _get_value(self, estimate: Estimate) -> float:
        if not self._rule.zone:
            return estimate.count
        zone = estimate.zones[self._rule.zone]
        return zone.count if self._rule.count else zone.density or 0

    def _format_text(self, value: float) -> str:
        unit = "people" if self._rule.count else "people per m²"
        comparison = "at or over" if self.is_active else "back under"
        return f"{self.labels.location}: {value:.1f} {unit}, {comparison} the limit of {self._threshold:g}"


def find_rule_cameras(rule: AlertRule, contexts: Mapping[str, CameraContext], config_key: str) -> list[str]:
    """Find the cameras to which a rule applies.

    Args:
        rule: The rule.
        contexts: Each camera's context, by name.
        config_key: The rule's key in error messages, such as "alerts.0".

    Returns:
        The cameras' names.

    Raises:
        InputError: No camera has the rule's zone, or a density rule's zone has no ground area.
    """
    zones_by_camera = {
        name: {zone.name: zone for zone in context.zones}
        for name, context in contexts.items()
        if rule.camera in ("", name)
    }
    camera_names = [name for name, zones in zones_by_camera.items() if not rule.zone or rule.zone in zones]
    if not camera_names:
        zone_names = sorted({zone_name for zones in zones_by_camera.values() for zone_name in zones})
        hint = format_suggestion(rule.zone, zone_names) if zone_names else "draw it and calibrate again"
        raise InputError(f"{config_key} names the unknown zone {rule.zone!r}; {hint}")
    if rule.density:
        for name in camera_names:
            zone = zones_by_camera[name].get(rule.zone)
            if not zone or (not zone.area and contexts[name].perspective is None):
                raise InputError(
                    f"{config_key}.density requires a zone of camera {name!r} that has an area, "
                    "or a calibration with people's heights"
                )
    return camera_names

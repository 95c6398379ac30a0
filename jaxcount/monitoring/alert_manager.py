"""The owner of all alert state: it restores, evaluates, stores and delivers alerts."""

import logging
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager

from jaxcount.inference.camera_context import CameraContext
from jaxcount.monitoring.alert_rules import CameraAlertEvaluator, CrowdAlertEvaluator, find_rule_cameras
from jaxcount.monitoring.camera_monitor import CameraStatus
from jaxcount.monitoring.config import SiteConfig
from jaxcount.monitoring.events import AlertLabels, Event, create_event, decode_labels
from jaxcount.monitoring.history import History
from jaxcount.monitoring.outbox import Outbox
from jaxcount.storage import acquire_lock

log = logging.getLogger(__name__)


class AlertManager:
    """The alerts and receivers of a site. The constructor validates them, and opens nothing.

    Args:
        site: The alert rules and the receivers.
        contexts: Each camera's context, by name.

    Attributes:
        outboxes: One outbox for each distinct receiver, in the config's order.

    Raises:
        InputError: A rule or a receiver's URL is invalid.
    """

    def __init__(self, site: SiteConfig, contexts: Mapping[str, CameraContext]) -> None:
        self._report_after_seconds = site.report_after
        self._camera_names = list(contexts)
        self._camera_rules = [
            (camera_name, rule)
            for index, rule in enumerate(site.alerts)
            for camera_name in find_rule_cameras(rule, contexts, f"alerts.{index}")
        ]
        outboxes = [Outbox(receiver.url) for receiver in site.receivers]
        self.outboxes = list({outbox.key: outbox for outbox in outboxes}.values())
        self._evaluators: list[CameraAlertEvaluator | CrowdAlertEvaluator] = []
        self._history: History | None = None

    @contextmanager
    def start(self, history: History) -> Generator[None]:
        """Restore the active alerts and the queues from `history`, and deliver events until the block ends.

        An active alert whose rule, zone or camera is no longer configured is cleared.

        Raises:
            InputError: Another process uses `history`. Each would clear the other's alerts.
        """
        with ExitStack() as stack:
            stack.enter_context(acquire_lock(history.path, "writing to it; give each site its own `history`"))
            self._history = history
            stored_alerts = history.get_active_alerts()
            self._create_evaluators(stored_alerts)
            self._report_orphaned_queues(history)
            for outbox in self.outboxes:
                outbox.start(history)
                stack.callback(outbox.stop)
            self._clear_orphaned_alerts(stored_alerts)
            yield

    def update(self, statuses: Mapping[str, CameraStatus], now: float) -> list[Event]:
        """Evaluate every rule, then store and enqueue the resulting events. Calls must not overlap.

        Args:
            statuses: Each camera's current status, by name.
            now: The monotonic time, in seconds.

        Returns:
            The new events.
        """
        events = []
        for evaluator in self._evaluators:
            if event := evaluator.evaluate_status(statuses[evaluator.labels.camera], now):
                self._publish_event(event)
                events.append(event)
        return events

    def get_active_alerts(self) -> list[AlertLabels]:
        """Return the labels of each active alert."""
        return [evaluator.labels for evaluator in self._evaluators if evaluator.is_active]

    def get_limits(self) -> list[AlertLabels]:
        """Return the distinct labels of the crowd alerts that can be raised, whether active or not."""
        labels = dict.fromkeys(evaluator.labels for evaluator in self._evaluators)
        return [limit for limit in labels if limit.kind != "camera"]

    def _create_evaluators(self, active_alerts: list[AlertLabels]) -> None:
        # A fault that is long enough to reset a rule's hold timer also raises the camera's alert.
        fault_seconds = self._report_after_seconds
        self._evaluators = [
            *(CameraAlertEvaluator(name, fault_seconds, active_alerts) for name in self._camera_names),
            *(CrowdAlertEvaluator(name, rule, fault_seconds, active_alerts) for name, rule in self._camera_rules),
        ]

    def _clear_orphaned_alerts(self, stored_alerts: list[AlertLabels]) -> None:
        restored_alerts = self.get_active_alerts()
        for labels in stored_alerts:
            if labels in restored_alerts:
                continue
            has_camera = labels.camera in self._camera_names
            cause = "its rule was changed or removed" if has_camera else "the camera was removed"
            text = f"{labels.location}: the alert ends because {cause}"
            # No camera has connected yet.
            event = create_event(labels, is_active=False, timestamp=time.time(), state="offline", text=text)
            self._publish_event(event)

    def _report_orphaned_queues(self, history: History) -> None:
        receiver_keys = {outbox.key for outbox in self.outboxes}
        for key, event_count in history.get_queue_lengths().items():
            if key not in receiver_keys:
                log.warning("%d undelivered events are queued for a receiver that is no longer configured", event_count)

    def _publish_event(self, event: Event) -> None:
        assert self._history, "`start` must be called first"
        # Rules that differ only in their timing have the same labels, which are stored while any of them is active.
        is_alert_active = decode_labels(event) in self.get_active_alerts()
        self._history.add_event(event, is_alert_active, [outbox.key for outbox in self.outboxes])
        for outbox in self.outboxes:
            outbox.enqueue_event(event)
        log.info("%s: %s", event["event"], event["text"])

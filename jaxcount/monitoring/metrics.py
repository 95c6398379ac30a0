"""The Prometheus metrics of a monitoring service."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jaxcount.monitoring.camera_monitor import CAMERA_STATES
from jaxcount.monitoring.service import MonitoringService


class ServiceCollector(Collector):
    """Builds the metrics on each scrape, so that a camera without a count has no sample."""

    def __init__(self, service: MonitoringService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_camera_metrics()
        yield from self._collect_alert_metrics()

    def _collect_camera_metrics(self) -> list[Metric]:
        states = _create_gauge("camera_state", "1 for the camera's state", "camera", "state")
        counts = _create_gauge("people", "People in the whole frame", "camera")
        count_ages = _create_gauge("count_age_seconds", "Time since the counted frame arrived", "camera")
        zone_counts = _create_gauge("zone_people", "People in the zone", "camera", "zone")
        zone_densities = _create_gauge("zone_people_per_square_metre", "The zone's mean density", "camera", "zone")
        reconnections = _create_counter("reconnections", "Connections that failed or ended", "camera")
        for name, camera in self._service.cameras.items():
            status = camera.get_status()
            for state in CAMERA_STATES:
                states.add_metric([name, state], state == status.state)
            reconnections.add_metric([name], camera.reconnection_count)
            if not status.estimate:
                continue
            counts.add_metric([name], status.estimate.count)
            count_ages.add_metric([name], time.time() - status.time)
            for zone_name, zone in status.estimate.zones.items():
                zone_counts.add_metric([name, zone_name], zone.count)
                if zone.density is not None:
                    zone_densities.add_metric([name, zone_name], zone.density)
        return [states, counts, count_ages, zone_counts, zone_densities, reconnections]

    def _collect_alert_metrics(self) -> list[Metric]:
        alerts = _create_gauge("alerts", "Active alerts", "camera")
        active_alerts = self._service.alerts.get_active_alerts()
        for name in self._service.cameras:
            alerts.add_metric([name], sum(labels.camera == name for labels in active_alerts))
        undelivered = _create_gauge("undelivered_events", "Queued events, by the receiver's index", "receiver")
        dropped = _create_counter("dropped_events", "Rejected events, by the receiver's index", "receiver")
        for index, outbox in enumerate(self._service.alerts.outboxes):
            undelivered.add_metric([str(index)], outbox.pending_count)
            dropped.add_metric([str(index)], outbox.dropped_count)
        return [alerts, undelivered, dropped]


def _create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"jaxcount_{name}", description, labels=labels)


def _create_counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"jaxcount_{name}", description, labels=labels)

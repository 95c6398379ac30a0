"""Alert events, in the JSON form that is stored and delivered."""

import uuid
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, NamedTuple

type Event = dict[str, Any]


class AlertLabels(NamedTuple):
    """The identity of an alert. A camera alert has no `zone` and no `threshold`."""

    kind: Literal["camera", "count", "density"]
    camera: str
    zone: str | None = None
    threshold: float | None = None

    @property
    def location(self) -> str:
        """The camera's name, followed by the zone's if there is one."""
        return f"{self.camera}, {self.zone}" if self.zone else self.camera


def encode_labels(labels: AlertLabels) -> dict[str, Any]:
    """Return `labels` as JSON fields. Their names and order are part of the history's format."""
    return {"kind": labels.kind, "camera": labels.camera, "zone": labels.zone, "threshold": labels.threshold}


def decode_labels(fields: dict[str, Any]) -> AlertLabels:
    """Return the labels in `fields`, which is an event or the result of `encode_labels`."""
    return AlertLabels(fields["kind"], fields["camera"], fields["zone"], fields["threshold"])


def create_event(
    labels: AlertLabels, *, is_active: bool, timestamp: float, state: str, text: str, value: float | None = None
) -> Event:
    """Create an event with a unique ID.

    Args:
        labels: The alert that changed.
        is_active: True for an `alert` event, and False for a `clear` event.
        timestamp: The Unix time of the camera status that caused the event.
        state: The camera's state.
        text: A description for people.
        value: The count or density that was compared with the threshold.

    Returns:
        The event's JSON fields.
    """
    return {
        "id": uuid.uuid4().hex,
        "time": format_timestamp(timestamp),
        "event": "alert" if is_active else "clear",
        **encode_labels(labels),
        "value": value,
        "state": state,
        "text": text,
    }


def format_timestamp(timestamp: float, timezone: tzinfo = UTC) -> str:
    """Return a Unix time in ISO 8601 format, with the UTC offset of `timezone`."""
    return datetime.fromtimestamp(timestamp, timezone).isoformat(timespec="milliseconds")

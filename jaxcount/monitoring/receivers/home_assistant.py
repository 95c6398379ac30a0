"""Home Assistant's MQTT discovery messages: one device for each camera, and one message for each entity."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from jaxcount.monitoring.receivers.mqtt import MqttTopics

# An entity becomes unavailable if no state message arrives for this long, as after its camera's removal.
_EXPIRY_SECONDS = 60
_COUNT_OPTIONS = {
    "state_class": "measurement",
    "unit_of_measurement": "people",
    "suggested_display_precision": 0,
    "icon": "mdi:account-group",
}
_DENSITY_OPTIONS = _COUNT_OPTIONS | {"unit_of_measurement": "people/m²", "suggested_display_precision": 2}


class _Entity(NamedTuple):
    """`expression` is Jinja. It is part of the entity's unique ID, so a change to it creates another entity."""

    component: str
    name: str
    expression: str
    options: dict[str, Any]
    requires_live_camera: bool


def create_discovery_messages(
    discovery_prefix: str, topics: MqttTopics, camera_name: str, has_density_by_zone: Mapping[str, bool]
) -> dict[str, str]:
    """Describe one camera's entities.

    Args:
        discovery_prefix: The prefix to which Home Assistant subscribes.
        topics: The site's topics.
        camera_name: The camera.
        has_density_by_zone: For each of its zones, whether it has a ground area.

    Returns:
        Each message's JSON payload, by topic.
    """
    state_topic = topics.get_state_topic(camera_name)
    device_id = f"jaxcount_{_hash_text(state_topic)}"
    messages = {}
    for entity in _iterate_entities(has_density_by_zone):
        unique_id = f"{device_id}_{_hash_text(entity.expression)}"
        availability_topics = [topics.get_service_topic()]
        payload = {
            "name": entity.name,
            "unique_id": unique_id,
            "state_topic": state_topic,
            "value_template": f"{{{{ {entity.expression} }}}}",
            "expire_after": _EXPIRY_SECONDS,
            "device": {"identifiers": [device_id], "name": camera_name, "manufacturer": "jaxcount"},
            "origin": {"name": "jaxcount", "sw_version": version("jaxcount")},
            **entity.options,
        }
        if entity.requires_live_camera:
            availability_topics.append(topics.get_availability_topic(camera_name))
            payload["json_attributes_topic"] = state_topic
            payload["json_attributes_template"] = "{{ {'flags': value_json.flags} | tojson }}"
        payload["availability"] = [{"topic": topic} for topic in availability_topics]
        payload["availability_mode"] = "all"
        messages[f"{discovery_prefix}/{entity.component}/{unique_id}/config"] = json.dumps(payload)
    return messages


def _iterate_entities(has_density_by_zone: Mapping[str, bool]) -> Iterator[_Entity]:
    yield _Entity("sensor", "People", "value_json.count", _COUNT_OPTIONS, True)
    for zone_name, has_density in has_density_by_zone.items():
        # A JSON string is also a Jinja string literal, so the name cannot become template code.
        zone = f"value_json.zones[{json.dumps(zone_name, ensure_ascii=False)}]"
        yield _Entity("sensor", f"{zone_name} people", f"{zone}.count", _COUNT_OPTIONS, True)
        if has_density:
            yield _Entity("sensor", f"{zone_name} density", f"{zone}.density", _DENSITY_OPTIONS, True)
    yield _Entity("sensor", "State", "value_json.state", {"entity_category": "diagnostic", "icon": "mdi:cctv"}, False)
    for name, key in (("Crowd alert", "crowd_alert"), ("Camera alert", "camera_alert")):
        yield _Entity("binary_sensor", name, f"'ON' if value_json.{key} else 'OFF'", {"device_class": "problem"}, False)


def _hash_text(text: str) -> str:
    """Return an ID of letters and digits, which is all that a discovery topic may contain of a name."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]

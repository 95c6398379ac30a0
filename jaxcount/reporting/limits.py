"""The limits whose exceedance a report measures. They are alert rules, from a site's config or the command line."""

from collections.abc import Iterable, Mapping

from jaxcount.errors import InputError, format_suggestion
from jaxcount.monitoring.config import AlertRule


def select_limits(
    rules: Iterable[AlertRule], camera_name: str, zone_name: str, zone_names: Iterable[str]
) -> list[AlertRule]:
    """Return the distinct limits on the zone `zone_name` of a camera that has `zone_names`, in ascending order."""
    zone_names = list(zone_names)
    thresholds = {
        (rule.density, rule.count)
        for rule in rules
        if rule.camera in ("", camera_name) and _resolve_zone_name(rule.zone, zone_names) == zone_name
    }
    return [AlertRule(count=count, density=density) for density, count in sorted(thresholds)]


def check_limits(rules: Iterable[AlertRule], has_density: Mapping[str, bool]) -> None:
    """Check the limits from the command line.

    Args:
        rules: The limits.
        has_density: For the name of each zone of any camera, whether it has a density.

    Raises:
        InputError: A limit names an unknown zone, or limits a density that is unknown.
    """
    for rule in rules:
        name = _resolve_zone_name(rule.zone, list(has_density))
        if rule.zone and name is None:
            hint = format_suggestion(rule.zone, has_density) if has_density else "there are no zones"
            raise InputError(f"a limit names the unknown zone {rule.zone!r}; {hint}")
        if rule.density and not has_density.get(name or ""):
            raise InputError(f"--density-limit requires a zone with an area or a perspective map, got {rule.zone!r}")


def _resolve_zone_name(name: str, zone_names: list[str]) -> str | None:
    """Return the zone that has `name`, or else one whose name differs only in letter case."""
    if name in zone_names:
        return name
    return next((zone_name for zone_name in zone_names if zone_name.casefold() == name.casefold()), None)

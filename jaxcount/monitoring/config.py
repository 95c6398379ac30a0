"""The schema and validation of a site's TOML file. docs/watching.md and docs/alerts.md describe its keys."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from jaxcount.config.conversion import parse_config
from jaxcount.config.loading import read_toml
from jaxcount.config.schema import NonNegativeFloat, PositiveFloat, PositiveInt
from jaxcount.errors import InputError, expand_user, format_suggestion
from jaxcount.models.bundled import resolve_model_path
from jaxcount.urls import STREAM_SCHEMES, redact_source

MAX_LIVE_CAMERAS = 256


@dataclass(frozen=True)
class ZoneConfig:
    """A zone's vertices, as (x, y) in pixels or fractions, and its area in square metres (0 if unknown)."""

    name: str
    polygon: tuple[tuple[float, float], ...]
    area: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class CameraConfig:
    """One camera. `source` keeps its `${NAME}` variables, and `size` is (width, height)."""

    name: str
    source: str
    calibration: str = ""
    camera: str = ""
    size: tuple[PositiveInt, ...] = ()
    # 0 leaves the scale to the command line, whose default is automatic.
    scale: NonNegativeFloat = 0.0
    zones: tuple[ZoneConfig, ...] = ()
    ca_file: str = ""


@dataclass(frozen=True)
class AlertRule:
    """A threshold on either `count` or `density`. Without `camera`, it applies to every camera that has the zone."""

    camera: str = ""
    zone: str = ""
    count: NonNegativeFloat = 0.0
    density: NonNegativeFloat = 0.0
    hold: NonNegativeFloat = 10.0
    clear_at: Annotated[float, Meta(ge=0.01, le=1)] = 0.8
    cooldown: NonNegativeFloat = 60.0


@dataclass(frozen=True)
class ReceiverConfig:
    """A webhook or an MQTT broker. `url` keeps its `${NAME}` variables, and `home_assistant` implies `counts`."""

    url: str
    counts: bool = False
    home_assistant: bool = False
    discovery_prefix: str = "homeassistant"


@dataclass(frozen=True)
class SiteConfig:
    """All that `jaxcount watch` runs. Times are in seconds."""

    cameras: Annotated[tuple[CameraConfig, ...], Meta(min_length=1)]
    alerts: tuple[AlertRule, ...] = ()
    receivers: tuple[ReceiverConfig, ...] = ()
    model: str = ""
    every: Annotated[float, Meta(ge=0.02, le=3600)] = 2.0
    stale_after: PositiveFloat = 5.0
    frozen_after: PositiveFloat = 15.0
    report_after: NonNegativeFloat = 15.0
    history: str = "history.sqlite"
    keep_days: PositiveFloat = 30.0
    snapshots: str = ""
    blur: bool = False
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8642


def load_site_config(path: Path) -> SiteConfig:
    """Read and validate a site's TOML file.

    Args:
        path: The file. Paths in it are relative to its directory.

    Returns:
        The config, with absolute paths. URLs keep their `${NAME}` variables.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    site = parse_config(SiteConfig, read_toml(path), str(path))
    directory = path.absolute().parent
    try:
        _validate_site(site, directory)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(
        site,
        cameras=tuple(_resolve_camera_paths(camera, directory) for camera in site.cameras),
        model=str(resolve_model_path(site.model, directory)) if site.model else "",
        history=_resolve_path(site.history, directory),
        snapshots=_resolve_path(site.snapshots, directory),
    )


def _resolve_path(path: str, directory: Path) -> str:
    return str(directory / expand_user(path)) if path else ""


def _resolve_camera_paths(camera: CameraConfig, directory: Path) -> CameraConfig:
    return replace(
        camera,
        source=camera.source if _is_url_or_variable(camera.source) else _resolve_path(camera.source, directory),
        calibration=_resolve_path(camera.calibration, directory),
        ca_file=_resolve_path(camera.ca_file, directory),
    )


def _is_url_or_variable(source: str) -> bool:
    return source.lower().startswith((*STREAM_SCHEMES, "${"))


def _is_mistyped_url(source: str, directory: Path) -> bool:
    if _is_url_or_variable(source):
        return False
    resembles_url = "://" in source or "@" in source.partition(":")[2]
    return resembles_url and not Path(_resolve_path(source, directory)).exists()


def _validate_site(site: SiteConfig, directory: Path) -> None:
    names = [camera.name for camera in site.cameras]
    if len(names) > MAX_LIVE_CAMERAS:
        raise InputError(f"{len(names):,} cameras are over the limit of {MAX_LIVE_CAMERAS}")
    if not site.history:
        raise InputError("history must name a file")
    for index, camera in enumerate(site.cameras):
        if not camera.name.strip() or names.count(camera.name) > 1:
            raise InputError(f"cameras.{index}.name must be unique and not blank, got {camera.name!r}")
        if _is_mistyped_url(camera.source, directory):
            raise InputError(
                f"cameras.{index}.source must be a file, or start with {', '.join(STREAM_SCHEMES)} "
                f"(got {redact_source(camera.source)!r})"
            )
        if len(camera.size) not in (0, 2):
            raise InputError(f"cameras.{index}.size must be [width, height], got {list(camera.size)}")
    for index, rule in enumerate(site.alerts):
        if bool(rule.count) == bool(rule.density):
            raise InputError(f"alerts.{index} needs either a count or a density, above zero")
        if rule.camera and rule.camera not in names:
            suggestion = format_suggestion(rule.camera, names)
            raise InputError(f"alerts.{index} names the unknown camera {rule.camera!r}; {suggestion}")

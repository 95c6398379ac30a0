"""Report how busy it was, from recordings, timed images or a site's history, as an HTML page and a CSV file."""

import argparse
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcount.cli import options
from jaxcount.cli.count import add_counting_options, create_runner
from jaxcount.cli.history import add_period_options
from jaxcount.errors import InputError

if TYPE_CHECKING:
    from jaxcount.monitoring.config import AlertRule
    from jaxcount.reporting.recordings import Recording

log = logging.getLogger(__name__)

_HISTORY_OPTIONS = ("since", "until")
_RECORDING_OPTIONS = ("start", "rate", "interval", "model", "calibration", "zones", "smooth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `jaxcount report`."""
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a video, a timed image or a directory")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a site's TOML file, whose history replaces PATH")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE.html", help="the page; FILE.csv is written beside it"
    )
    parser.add_argument("--force", action="store_true", help="replace files that are not reports")
    parser.add_argument(
        "--start",
        action="append",
        default=[],
        metavar="TIME",
        help="when the first recording starts, or repeated, each one (default: from metadata or names)",
    )
    sampling_options = parser.add_mutually_exclusive_group()
    sampling_options.add_argument(
        "--interval",
        metavar="DURATION",
        help="the time between counted frames, such as 30s (default: 1s for up to an hour of video, 30s for a day)",
    )
    sampling_options.add_argument(
        "--rate", type=options.parse_positive_number, metavar="FPS", help="the same, in frames per second"
    )
    for flag, metavar, unit in (
        ("--limit", "[ZONE=]COUNT", "people"),
        ("--density-limit", "ZONE=DENSITY", "people per square metre"),
    ):
        parser.add_argument(
            flag,
            action="append",
            default=[],
            type=_parse_limit,
            metavar=metavar,
            help=f"measure the time with at least this many {unit}; may be repeated",
        )
    add_period_options(parser)
    add_counting_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the report. Return the exit status, which is 2 if any input failed."""
    _check_options(arguments)

    from jaxcount.monitoring.config import AlertRule
    from jaxcount.monitoring.periods import parse_timezone
    from jaxcount.reporting.writing import check_output_paths, get_csv_path

    check_output_paths(arguments.out, arguments.force)
    timezone = parse_timezone(arguments.timezone)
    limits = [AlertRule(zone=zone, count=count) for zone, count in arguments.limit]
    limits += [AlertRule(zone=zone, density=density) for zone, density in arguments.density_limit]
    exit_status = (_report_history if arguments.config else _report_recordings)(arguments, timezone, limits)
    for path in (arguments.out, get_csv_path(arguments.out)):
        log.info("wrote %s", path)
    return exit_status


def _parse_limit(text: str) -> tuple[str, float]:
    zone, _, number = text.rpartition("=")
    if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", number):
        raise argparse.ArgumentTypeError(f"the comma in {number!r} may denote thousands or decimals; omit it")
    return zone.strip(), options.parse_positive_number(number)


def _check_options(arguments: argparse.Namespace) -> None:
    if bool(arguments.paths) == bool(arguments.config):
        raise InputError("report needs either PATH or --config, and not both")
    for name in _RECORDING_OPTIONS if arguments.config else _HISTORY_OPTIONS:
        if getattr(arguments, name):
            raise InputError(f"--{name} applies only to a report of {'PATH' if arguments.config else '--config'}")


def _report_history(arguments: argparse.Namespace, timezone: tzinfo, limits: Sequence["AlertRule"]) -> int:
    from jaxcount.monitoring.config import load_site_config
    from jaxcount.monitoring.periods import parse_period
    from jaxcount.reporting.clock import Clock
    from jaxcount.reporting.site_history import read_site_counts
    from jaxcount.reporting.writing import write_report

    site = load_site_config(arguments.config)
    period = parse_period(arguments.since, arguments.until, timezone)
    cameras = read_site_counts(site, period, arguments.camera, limits)
    write_report(arguments.out, cameras, [*site.alerts, *limits], Clock(timezone), force=arguments.force)
    return 0


def _report_recordings(arguments: argparse.Namespace, timezone: tzinfo, limits: Sequence["AlertRule"]) -> int:
    from jaxcount.cli.count_runner import list_zone_columns
    from jaxcount.cli.report_recordings import ProblemLog, RecordingCounter, find_recordings
    from jaxcount.monitoring.periods import parse_time
    from jaxcount.reporting.clock import Clock
    from jaxcount.reporting.limits import check_limits
    from jaxcount.reporting.recordings import assign_start_times
    from jaxcount.reporting.writing import write_report

    starts = [parse_time(text, timezone) for text in arguments.start]
    interval_seconds = _get_interval_seconds(arguments)
    problems = ProblemLog()
    recordings = assign_start_times(find_recordings(arguments.paths, timezone, interval_seconds, problems), starts)
    counter = RecordingCounter(create_runner(arguments), interval_seconds, _describe_model(arguments), problems)
    tasks = counter.plan_tasks(recordings)
    check_limits(limits, list_zone_columns(list(tasks.values())))
    clock = Clock(_select_timezone(arguments, recordings[0], timezone))
    write_report(arguments.out, counter.count_cameras(tasks), limits, clock, problems.messages, arguments.force)
    return 2 if problems.messages else 0


def _get_interval_seconds(arguments: argparse.Namespace) -> float | None:
    from jaxcount.monitoring.periods import parse_duration

    if arguments.rate:
        return 1 / arguments.rate
    if arguments.interval is None:
        return None
    with suppress(argparse.ArgumentTypeError):
        return options.parse_positive_number(arguments.interval)
    return parse_duration(arguments.interval)


def _describe_model(arguments: argparse.Namespace) -> str:
    model = f"The model is {Path(arguments.model).name}. " if arguments.model else ""
    if arguments.calibration:
        return f"{model}The counts are calibrated with {arguments.calibration.name}."
    return f"{model}The counts are not calibrated for this camera."


def _select_timezone(arguments: argparse.Namespace, first: "Recording", default: tzinfo) -> tzinfo | None:
    """Return the report's time zone, or None if the clock time is unknown.

    Without --timezone, it is the UTC offset in --start or in the first file, unless the machine's is the same.
    """
    if not first.origin:
        log.warning("the clock time is in neither metadata nor names, so times count from 0; pass --start to set it")
        return None
    stated_timezone = first.timezone
    if arguments.start:
        with suppress(ValueError):
            stated_timezone = datetime.fromisoformat(arguments.start[0]).tzinfo
    if arguments.timezone or not stated_timezone:
        return default
    offsets = {datetime.fromtimestamp(first.period.start, zone).utcoffset() for zone in (stated_timezone, default)}
    return default if len(offsets) == 1 else stated_timezone

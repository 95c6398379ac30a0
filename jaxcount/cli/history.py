"""Print the counts or the alerts that `watch` has recorded, as CSV."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("--config", required=True, type=Path, metavar="FILE", help="the site's TOML file")
    add_period_options(parser)
    parser.add_argument("--camera", metavar="NAME", help="the camera to print, in any letter case (default: all)")
    output_options = parser.add_mutually_exclusive_group()
    output_options.add_argument(
        "--every", metavar="DURATION", help="print the mean and peak of each interval, such as 15m, 1h or 1d"
    )
    output_options.add_argument("--events", action="store_true", help="print the alerts and their clears")
    output_options.add_argument("--flags", action="store_true", help="add a column with each count's quality flags")


def add_period_options(parser: argparse.ArgumentParser) -> None:
    """Add `--since`, `--until` and `--timezone`."""
    parser.add_argument("--since", metavar="TIME", help="the start, such as 2h, yesterday or 2027-01-31T18:00")
    parser.add_argument("--until", metavar="TIME", help="the exclusive end; a day, such as 2027-01-31, is included")
    parser.add_argument(
        "--timezone", metavar="ZONE", help="the time zone of typed and printed times, such as Europe/Paris or local"
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the selected rows."""
    from jaxcount.monitoring.config import load_site_config
    from jaxcount.monitoring.history_export import export_counts, export_events, parse_history_filter
    from jaxcount.monitoring.history_queries import find_history_path

    site = load_site_config(arguments.config)
    selection = parse_history_filter(
        site,
        find_history_path(site),
        since=arguments.since,
        until=arguments.until,
        camera=arguments.camera,
        timezone=arguments.timezone,
    )
    if arguments.events:
        sys.stdout.writelines(export_events(selection))
    else:
        sys.stdout.writelines(export_counts(selection, arguments.every, arguments.flags))
    return 0

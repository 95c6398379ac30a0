"""Count live cameras, raise alerts, and serve a status page."""

import argparse
import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

from jaxcount.cli import options
from jaxcount.errors import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("--config", required=True, type=Path, metavar="FILE", help="the site's TOML file")
    options.add_scale_option(parser)
    parser.add_argument(
        "--blur", action="store_true", help="hide heads on the status page and in snapshots, as `blur = true` does"
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the status page's URL, and monitor the site until SIGINT or SIGTERM."""
    from jaxcount.monitoring.config import load_site_config

    site = load_site_config(arguments.config)
    if arguments.blur:
        site = replace(site, blur=True)
    require_extra("live", "av", "flask", "waitress", "paho", "prometheus_client", "requests")
    from jaxcount import web
    from jaxcount.monitoring.server import create_status_app
    from jaxcount.monitoring.service import MonitoringService

    token = os.environ.get(web.TOKEN_VARIABLE, "")
    web.check_exposure(site.host, token)
    service = MonitoringService(site, arguments.scale)
    stop_event = threading.Event()
    with web.serve_app(create_status_app(service, token), site.host, site.port) as url, service.start():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        print(url, flush=True)
        service.run(stop_event)
    return 0

"""Label a few frames of a camera in the browser, and calibrate it."""

import argparse
import logging
import os
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from jaxcount.cli import options
from jaxcount.errors import InputError, require_extra

log = logging.getLogger(__name__)

_MAX_FRAME_COUNT = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a stream's URL, a video, or a directory of frames")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="CAMERA", help="the camera directory to create or resume"
    )
    options.add_model_option(parser)
    parser.add_argument("--frames", type=int, default=5, metavar="K", help="the number of frames to label (default 5)")
    parser.add_argument(
        "--seconds", type=options.parse_positive_number, default=60, help="how long to sample a stream (default 60)"
    )
    parser.add_argument("--host", default="127.0.0.1", help="any address but loopback requires JAXCOUNT_TOKEN")
    parser.add_argument("--port", type=int, default=0, help="(default: a free port)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's URL")


def run(arguments: argparse.Namespace) -> int:
    require_extra("live", "flask", "waitress")
    if not 1 <= arguments.frames <= _MAX_FRAME_COUNT:
        raise InputError(f"--frames must be from 1 to {_MAX_FRAME_COUNT}, got {arguments.frames}")
    from jaxcount import web
    from jaxcount.inference.counter import Counter
    from jaxcount.labelling.directory_setup import lock_camera_directory, prepare_camera_directory
    from jaxcount.labelling.server import create_labelling_app
    from jaxcount.labelling.session import LabellingSession

    token = os.environ.get(web.TOKEN_VARIABLE, "")
    web.check_exposure(arguments.host, token)
    # Each save rewrites points.csv from memory, so a second process would overwrite this one's labels.
    with lock_camera_directory(arguments.out):
        counter = Counter.load(arguments.model, scale=arguments.scale)
        prepare_camera_directory(counter, arguments.source, arguments.out, arguments.frames, arguments.seconds)
        session = LabellingSession(counter.predictor, arguments.out, arguments.scale)
        with web.serve_app(create_labelling_app(session, token), arguments.host, arguments.port) as url:
            print(url, flush=True)
            token_hint = ", with ?token=TOKEN" if token else ""
            log.info("open that URL%s. Each edit is saved immediately; press Ctrl-C to exit", token_hint)
            if sys.stdout.isatty() and not arguments.no_browser and not token:
                webbrowser.open(url)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
    return 0

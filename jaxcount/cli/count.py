"""Count the people in images, videos, directories of them, and camera directories."""

import argparse
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from jaxcount.cli import options
from jaxcount.config.schema import Precision
from jaxcount.errors import InputError

if TYPE_CHECKING:
    from jaxcount.cli.count_runner import CountRunner

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `jaxcount count`."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="an image, a video or a directory")
    add_counting_options(parser)
    parser.add_argument(
        "--rate",
        type=options.parse_positive_number,
        metavar="FPS",
        help="video frames to count per second (default: all)",
    )
    parser.add_argument("--format", choices=("table", "jsonl", "csv"), default="table")
    parser.add_argument("--points", action="store_true", help="also print each head's x, y and size, in pixels")
    parser.add_argument("--overlay", type=Path, metavar="DIR", help="write each file with its density map to DIR")


def add_counting_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `create_runner` reads, except --rate, whose default depends on the command."""
    options.add_model_option(parser)
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="a file that `jaxcount calibrate` wrote")
    parser.add_argument("--camera", metavar="NAME", help="which of the calibration's cameras, if it has several")
    parser.add_argument("--smooth", action="store_true", help="smooth calibrated counts over time")
    parser.add_argument("--zones", type=Path, metavar="FILE", help="a CSV file of zone vertices: zone,x,y")
    parser.add_argument(
        "--precision",
        choices=get_args(Precision),
        default="auto",
        help="bfloat16 is less precise, and faster on some CPUs",
    )
    parser.add_argument("--blur", action="store_true", help="hide heads in the images that are written")


def create_runner(arguments: argparse.Namespace, overlay_paths: Mapping[Path, Path] = {}) -> "CountRunner":
    """Validate the counting options, and load the model and the calibration.

    Args:
        arguments: The options of `add_counting_options`, and `rate`.
        overlay_paths: Each file's overlay path, if overlays are written.

    Returns:
        The runner.
    """
    calibration = arguments.calibration
    if arguments.smooth and not calibration:
        raise InputError("--smooth needs a calibration; name its file with --calibration")
    if arguments.camera is not None and not calibration:
        raise InputError(f"the camera {arguments.camera!r} was named, but no calibration file")

    from jaxcount.cli.count_runner import CountRunner
    from jaxcount.inference.calibration_file import load_calibration, resolve_model
    from jaxcount.inference.predictor import DensityPredictor
    from jaxcount.models.serialization import load_model

    model = load_model(resolve_model(arguments.model, calibration))
    if arguments.blur and not model.config.head_sizes:
        log.warning("the model predicts no head sizes, so --blur hides whole images")
    return CountRunner(
        predictor=DensityPredictor(model, arguments.precision),
        calibrated_contexts=load_calibration(calibration, model, arguments.scale) if calibration else {},
        overlay_paths=overlay_paths,
        calibration=calibration,
        camera=arguments.camera,
        zones=arguments.zones,
        scale=arguments.scale,
        smooth=arguments.smooth,
        rate=arguments.rate,
        blur=arguments.blur,
    )


def run(arguments: argparse.Namespace) -> int:
    """Print a row for each image or frame. Return the exit status, which is 2 if any input failed."""
    if arguments.blur and not arguments.overlay:
        raise InputError("--blur hides heads in overlays, and never modifies the inputs; add --overlay DIR")

    from jaxcount.cli.count_inputs import Source, find_sources, plan_overlay_paths
    from jaxcount.cli.count_runner import CountTask, list_zone_columns
    from jaxcount.cli.output import RowFormatter
    from jaxcount.progress import track_progress

    sources = find_sources(arguments.paths)
    valid_sources = [source for source in sources if isinstance(source, Source)]
    overlay_paths = plan_overlay_paths(valid_sources, arguments.overlay) if arguments.overlay else {}
    runner = create_runner(arguments, overlay_paths)
    tasks = [runner.plan_task(source) for source in sources]

    has_video = any(source.is_video for source in valid_sources)
    zone_columns = list_zone_columns([task for task in tasks if isinstance(task, CountTask)])
    formatter = RowFormatter(arguments.format, has_video, bool(arguments.calibration), zone_columns, arguments.points)
    if header := formatter.format_header():
        _print_line(header)
    rows = (row for task in tasks for row in runner.run_task(task))
    # On a terminal, the rows themselves show progress.
    if not sys.stdout.isatty():
        row_count = None if has_video else sum(len(source.files) for source in valid_sources)
        rows = track_progress(rows, row_count, "counting")
    exit_status = 0
    for row in rows:
        if isinstance(row, InputError):
            log.error("%s", row)
            exit_status = 2
        else:
            _print_line(formatter.format_row(row))
    return exit_status


def _print_line(line: str) -> None:
    """Escape what standard output cannot encode, such as the bytes of a file name that is not UTF-8."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)

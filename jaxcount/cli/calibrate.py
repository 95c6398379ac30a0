"""Fit a model to new cameras, from all their labelled frames."""

import argparse
from pathlib import Path

from jaxcount.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cameras_argument(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the calibration file to write")
    options.add_model_option(parser)
    parser.add_argument("--method", metavar="NAME", help="clutter (the default), residual, gain or published")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    options.add_overrides_option(parser, "calibration.beta=5")


def run(arguments: argparse.Namespace) -> int:
    from jaxcount.calibration.locking import lock_calibration_file

    # The lock precedes the slow imports, so a second run on the same file is rejected at once.
    with lock_calibration_file(arguments.out, overwrite=arguments.force):
        _calibrate_cameras(arguments)
    return 0


def _calibrate_cameras(arguments: argparse.Namespace) -> None:
    from jaxcount.calibration.methods import DEFAULT_METHOD, check_method
    from jaxcount.calibration.pipeline import calibrate_to_file
    from jaxcount.calibration.summary import format_summary
    from jaxcount.data.sources import filter_labelled_cameras, find_cameras
    from jaxcount.inference.predictor import DensityPredictor
    from jaxcount.models.serialization import load_model

    method = arguments.method or DEFAULT_METHOD
    check_method(method)
    model, config = load_model(arguments.model).build_config(arguments.set)
    cameras = filter_labelled_cameras(find_cameras(arguments.cameras, "test"))
    predictor = DensityPredictor(model)
    summary = calibrate_to_file(arguments.out, predictor, cameras, method, config.calibration, arguments.scale)
    print(format_summary(summary))

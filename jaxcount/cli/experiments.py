"""Run a set of configs, or compare finished runs, as a table and curves."""

import argparse
import logging
from pathlib import Path

from jaxcount.cli import options

log = logging.getLogger(__name__)

_PAGE_FILENAME = "comparison.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a TOML file, a finished run, or a directory of either"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"receives one run per config, and the curves in {_PAGE_FILENAME}"
    )
    parser.add_argument("--metric", choices=("mae", "rmse", "mde"), default="mae")
    options.add_overrides_option(parser, "data.known=cameras, in every config")


def run(arguments: argparse.Namespace) -> int:
    from jaxcount.errors import expand_user
    from jaxcount.storage import write_atomically
    from jaxcount.text_tables import format_table
    from jaxcount.training import comparison
    from jaxcount.training.experiments import load_experiments, run_experiments

    experiments = load_experiments(arguments.paths, arguments.out, arguments.set)
    records = comparison.read_run_records(run_experiments(experiments))
    print(format_table(comparison.build_comparison_table(records, arguments.metric)))
    if not any(experiment.config_path for experiment in experiments):
        print(f"\n{format_table(comparison.build_settings_table(records))}")
    if arguments.out is None:
        log.info("add --out DIR to plot the curves")
        return 0
    page_path = expand_user(arguments.out) / _PAGE_FILENAME
    page = comparison.render_comparison(records, arguments.metric)
    write_atomically(page_path, page.encode(errors="replace"))
    log.info("the curves are in %s", page_path)
    return 0

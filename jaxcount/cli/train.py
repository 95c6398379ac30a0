"""Train a model from a config, or resume its run."""

import argparse
from pathlib import Path

from jaxcount.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, type=Path, metavar="FILE", help="a TOML file, or a shipped config, such as demo"
    )
    options.add_overrides_option(parser, "data.known=cameras")
    options.add_distributed_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from jaxcount.config.loading import load_config

    # An invalid config is reported before JAX is imported, which is slow.
    load_config(arguments.config, arguments.set)

    from jaxcount.evaluation.run_summary import format_run_scores
    from jaxcount.training.recipes import load_training_config
    from jaxcount.training.run import SYNTHETIC_NOTE, is_synthetic, run_training

    with options.join_processes(arguments) as is_primary:
        config = load_training_config(arguments.config, arguments.set)
        scores = run_training(config)
    if is_primary and scores:
        print(format_run_scores(scores))
    if is_primary and is_synthetic(config):
        print(SYNTHETIC_NOTE)
    return 0

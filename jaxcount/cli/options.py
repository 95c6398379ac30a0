"""Options that several commands share."""

import argparse
import logging
import math
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxcount.config.schema import Scale, check_scale
from jaxcount.errors import InputError


def add_model_option(parser: argparse.ArgumentParser) -> None:
    """Add `--model` and `--scale`."""
    parser.add_argument(
        "--model",
        metavar="M",
        help="light (the default), large, a model directory, a run directory, or a published weights file",
    )
    add_scale_option(parser)


def add_scale_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scale",
        type=parse_scale,
        default="auto",
        metavar="FACTOR",
        help="resize images by this factor before counting (default: auto, from the predicted head sizes)",
    )


def parse_scale(text: str) -> Scale:
    """Parse the value of `--scale`: "auto" or a factor."""
    value: str | float = text
    with suppress(ValueError):
        value = _parse_decimal(text)
    try:
        return check_scale(value)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_cameras_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cameras", nargs="+", type=Path, metavar="CAMERA", help="a camera directory, or a directory of them"
    )


def add_overrides_option(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help=f"override a config key, such as {example}"
    )


def add_distributed_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("distributed execution (start each process with the same command)")
    group.add_argument(
        "--distributed", action="store_true", help="discover the other processes through Slurm, Open MPI or a TPU pod"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of rank 0")
    group.add_argument("--processes", type=int, metavar="N", help="the number of processes")
    group.add_argument("--rank", type=int, metavar="I", help="this process's rank, from 0")


def is_distributed(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, name, None) for name in ("distributed", "coordinator", "processes", "rank"))


@contextmanager
def join_processes(arguments: argparse.Namespace) -> Generator[bool]:
    """Join the distributed job, if any, and yield whether this is rank 0. Other ranks log only errors."""
    if not is_distributed(arguments):
        yield True
        return
    from jaxcount.runtime import distributed

    with distributed.initialize_distributed(arguments.coordinator, arguments.processes, arguments.rank):
        if not distributed.is_primary_process():
            logging.getLogger("jaxcount").setLevel(logging.ERROR)
        yield distributed.is_primary_process()


def parse_positive_number(text: str) -> float:
    """Parse an option's value as a finite number above zero."""
    with suppress(ValueError):
        value = _parse_decimal(text)
        if 0 < value < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"must be a number above zero, got {text!r}")


def _parse_decimal(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma."""
    return float(text.replace(",", "."))

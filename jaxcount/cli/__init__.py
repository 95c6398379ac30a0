"""The `jaxcount` command: its parser, logging and exit statuses.

Each subcommand imports its dependencies when it runs, so that `--help` starts quickly.
"""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from jaxcount.cli import calibrate, count, evaluate, experiments, history, import_, label, options, report, train, watch
from jaxcount.errors import DivergedError, InputError, InterruptedRunError
from jaxcount.runtime.process_settings import configure_process
from jaxcount.urls import redact_urls

log = logging.getLogger("jaxcount")

COMMANDS = {
    "count": count,
    "report": report,
    "label": label,
    "calibrate": calibrate,
    "watch": watch,
    "history": history,
    "import": import_,
    "evaluate": evaluate,
    "train": train,
    "experiments": experiments,
}

_EXIT_FAILURE = 1
_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 128 + signal.SIGINT
_EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE
_EXIT_TERMINATED = 128 + signal.SIGTERM


class _RedactingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        # `sys.stderr` is read on each call, because a progress bar replaces it.
        with suppress(OSError):
            sys.stderr.write(f"{prefix}{redact_urls(record.getMessage())}\n")


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_urls(message))


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command without changing any process-wide setting, and return its exit status."""
    return _run_with_logging(_parse_arguments(argv))


def process(*leading_arguments: str) -> NoReturn:
    """Configure the process, run the command in `leading_arguments` and `sys.argv`, and exit."""
    arguments = _parse_arguments([*leading_arguments, *sys.argv[1:]])
    configure_process(
        uses_jax=arguments.command not in ("history", "import"),
        training=arguments.command in ("train", "experiments"),
        blas_thread_count=1 if arguments.command == "watch" else None,
    )
    exit_status = _run_with_logging(arguments)
    # After Ctrl-C, XLA may still be compiling on another thread, which can crash the interpreter's shutdown.
    is_interrupted = exit_status == _EXIT_INTERRUPTED
    # JAX's shutdown waits for the other ranks, which are waiting for this rank's next step.
    is_failed_rank = options.is_distributed(arguments) and exit_status not in (0, _EXIT_TERMINATED)
    if is_interrupted or is_failed_rank:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status)
    # This skips the final garbage collection, which is a large fraction of a short run.
    gc.freeze()
    sys.exit(exit_status)


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _RedactingParser(prog="jaxcount", description="Count crowds, and adapt to a new camera.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command.add_arguments(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser.parse_args(argv)


def _run_with_logging(arguments: argparse.Namespace) -> int:
    handler = _RedactingHandler()
    log.addHandler(handler)
    # Some libraries add a handler to the root logger, which would print each message twice.
    log.propagate = False
    log.setLevel(logging.INFO)
    try:
        return _run_command(arguments)
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and convert each expected exception to one message and an exit status."""
    try:
        return COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:
        # The reader has exited, as `head` does. Without the redirection, the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except InputError as error:
        log.error("%s", error)
        return _EXIT_BAD_INPUT
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        return _EXIT_BAD_INPUT
    except DivergedError as error:
        log.error("%s", error)
        return _EXIT_FAILURE
    except InterruptedRunError as error:
        log.error("%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        log.error("interrupted")
        return _EXIT_INTERRUPTED

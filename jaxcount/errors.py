"""Exceptions that are reported to users, and helpers for their messages."""

import difflib
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class InputError(ValueError):
    """An invalid file, setting or argument. The message names it and the cause."""


class DivergedError(RuntimeError):
    """Training produced a non-finite value."""


class InterruptedRunError(RuntimeError):
    """A run was interrupted, and can be resumed.

    Attributes:
        exit_status: The exit status for the process.
    """

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def require_extra(extra: str, *modules: str) -> None:
    """Raise `InputError`, with the command that installs `extra`, if any of `modules` is not installed."""
    missing_modules = [module for module in modules if not find_spec(module)]
    if missing_modules:
        raise InputError(
            f"this requires {missing_modules[0]}, from the extra `{extra}`. In jaxcount's directory, run "
            f"`./install.sh --extra {extra}`, or with pip, `pip install '.[{extra}]'`"
        )


def format_suggestion(name: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return the end of a message about an unknown `name`: `prefix` and the closest choice, or else all choices."""
    choices = list(choices)
    if matches := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"did you mean {prefix + matches[0]!r}?"
    return f"choose from {', '.join(choices)}"


@contextmanager
def wrap_read_errors(path: Path | str, format_name: str) -> Generator[None]:
    """Convert any exception in the block to an `InputError` that names `path`.

    Decoders have no common exception type for corrupt files, so every `Exception` is caught.

    Args:
        path: The file that the block reads.
        format_name: Completes the message "cannot be read as ...".
    """
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except RecursionError as error:
        raise InputError(f"{path}: cannot be read as {format_name}: it is nested too deeply") from error
    except KeyError as error:
        raise InputError(f"{path}: cannot be read as {format_name}: {error} is missing") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as {format_name}: {cause}") from error


def expand_user(path: Path | str) -> Path:
    """Return `path` with a leading `~` expanded. Raise `InputError` if the home directory is unknown."""
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        raise InputError(f"{path}: cannot determine the home directory; use an absolute path") from error

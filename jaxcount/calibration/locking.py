"""Exclusive access to a calibration file. It does not import JAX, so a command can lock before it starts up."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from jaxcount.errors import InputError
from jaxcount.storage import acquire_lock


@contextmanager
def lock_calibration_file(path: Path, *, overwrite: bool) -> Generator[None]:
    """Reserve `path` for the duration of one calibration.

    Args:
        path: The calibration file to write.
        overwrite: Whether `path` may already exist.

    Raises:
        InputError: Another calibration has the lock, `path` is a directory, or it exists and `overwrite` is False.
    """
    if path.is_dir():
        raise InputError(f"{path}: is a directory; a calibration must be written to a file")
    with acquire_lock(path, "writing a calibration to it"):
        # Checked under the lock, so that no other calibration can create the file afterwards.
        if path.exists() and not overwrite:
            raise InputError(f"{path}: already exists; pass --force to replace it")
        yield

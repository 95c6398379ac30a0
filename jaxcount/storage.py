"""Atomic writes, exclusive locks, and versioned file formats."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxcount.errors import InputError, wrap_read_errors

STAGING_PREFIX = ".partial-"
_METADATA_KEY = "jaxcount"


@contextmanager
def stage_atomically(path: Path) -> Generator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _attribute_errors_to(path):
        staging_directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=path.parent))
        staging_path = staging_directory / path.name
        try:
            yield staging_path
            staging_path.replace(path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _attribute_errors_to(path: Path) -> Generator[None]:
    """Name `path` in each `OSError` that names a temporary file, or no file as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or STAGING_PREFIX in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`. A failure or a crash leaves the previous file intact."""
    with stage_atomically(path) as staging_path, staging_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def acquire_lock(path: Path, activity: str = "writing to it") -> Generator[None]:
    """Hold an exclusive advisory lock on `path`. The operating system releases it if the process dies.

    Args:
        path: An existing directory, or a file. The file need not exist, and may be replaced while it is locked.
        activity: Completes the error message "another process is ...".

    Raises:
        InputError: The lock is already held.
    """
    resolved_path = path.resolve()
    is_directory = resolved_path.is_dir()
    lock_path = resolved_path if is_directory else _get_lock_path(resolved_path)
    try:
        with _attribute_errors_to(path):
            descriptor = _open_locked(lock_path, os.O_RDONLY if is_directory else os.O_RDWR | os.O_CREAT)
    except BlockingIOError:
        raise InputError(f"{path}: another process is {activity}") from None
    try:
        yield
    finally:
        if not is_directory:
            lock_path.unlink(missing_ok=True)
        os.close(descriptor)


def _get_lock_path(path: Path) -> Path:
    # A digest, because `path.name` may already have the maximum length.
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return path.with_name(f"{STAGING_PREFIX}{digest}.lock")


def _open_locked(lock_path: Path, flags: int) -> int:
    """Return a descriptor that holds the lock. Raise `BlockingIOError` if another descriptor holds it."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        descriptor = os.open(lock_path, flags, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        # The previous holder may have unlinked the file between `open` and `flock`.
        if os.fstat(descriptor).st_nlink > 0:
            return descriptor
        os.close(descriptor)


@dataclass(frozen=True)
class StorageFormat:
    """A versioned file format. Each file's header has the format's name and version, which reading validates.

    Attributes:
        name: The format's name, such as "calibration".
        version: The version that is written, and the highest that is read.
    """

    name: str
    version: int

    def write_json(self, path: Path, header: Mapping[str, Any]) -> None:
        """Write `header` atomically, as a JSON file."""
        write_atomically(path, self._encode_header(header).encode())

    def read_json(self, path: Path) -> dict[str, Any]:
        """Return the header that `write_json` wrote."""
        with wrap_read_errors(path, f"a {self.name} file"):
            return self._decode_header(path, path.read_text(encoding="utf-8"))

    def write_arrays(self, path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Write `arrays` atomically, as a safetensors file with `header` in its metadata."""
        # safetensors ignores strides, so a non-contiguous view would be stored incorrectly.
        contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        metadata = {_METADATA_KEY: self._encode_header(header)}
        write_atomically(path, safetensors.numpy.save(contiguous_arrays, metadata))

    def read_header(self, path: Path) -> dict[str, Any]:
        """Return the header that `write_arrays` wrote, without reading the arrays."""
        with self._open_arrays(path) as (header, _):
            return header

    def read_arrays(self, path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the header and the arrays that `write_arrays` wrote."""
        with self._open_arrays(path) as (header, file):
            names = file.keys()
            return header, {name: file.get_tensor(name) for name in names}

    def add_format_fields(self, header: Mapping[str, Any]) -> dict[str, Any]:
        """Return `header`, preceded by the keys `format` and `version`."""
        return {"format": f"jaxcount {self.name}", "version": self.version, **header}

    def check_version(self, path: Path, version: int) -> None:
        """Raise `InputError` if `version` is newer than this release can read."""
        if version > self.version:
            raise InputError(f"{path}: has format version {version}, from a newer jaxcount; upgrade to open it")

    @contextmanager
    def _open_arrays(self, path: Path) -> Generator[tuple[dict[str, Any], Any]]:
        with wrap_read_errors(path, f"a {self.name} file"), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            yield self._decode_header(path, metadata.get(_METADATA_KEY, "{}")), file

    def _encode_header(self, header: Mapping[str, Any]) -> str:
        return json.dumps(self.add_format_fields(header), indent=1) + "\n"

    def _decode_header(self, path: Path, text: str) -> dict[str, Any]:
        header = json.loads(text)
        if header.pop("format", None) != f"jaxcount {self.name}":
            raise InputError(f"{path}: not a jaxcount {self.name} file")
        self.check_version(path, header.pop("version"))
        return header

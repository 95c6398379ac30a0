"""Input limits, beyond which input is rejected before any work is done. docs/limits.md lists them."""

from pathlib import Path

from jaxcount.errors import InputError

MAX_PIXELS = 120_000_000
MIN_SCALE = 0.01
MAX_SCALE = 8
MAX_HEADS_PER_FRAME = 200_000
MAX_CAMERAS = 5_000
MAX_DIRECTORY_DEPTH = 32
MAX_TABLE_BYTES = 256 << 20
MAX_LABEL_FILE_BYTES = 512 << 20
MAX_CONFIG_BYTES = 1 << 20
MAX_WEIGHTS_BYTES = 2 << 30
MAX_ZONES = 100
MAX_VERTICES = 1_000
MAX_UPLOAD_BYTES = 32 << 20
MAX_UPLOAD_PIXELS = 25_000_000


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise `InputError` if the file is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: over the limit of {max_bytes >> 20:,} MB")


def check_head_count(head_count: int, source: object) -> None:
    """Raise `InputError`, naming `source`, if `head_count` exceeds the limit for one frame."""
    if head_count > MAX_HEADS_PER_FRAME:
        raise InputError(f"{source}: {head_count:,} heads are over the limit of {MAX_HEADS_PER_FRAME:,} per frame")


def read_text(path: Path, max_bytes: int) -> str:
    """Return the contents of a UTF-8 file of at most `max_bytes`."""
    check_file_size(path, max_bytes)
    return path.read_text(encoding="utf-8-sig")

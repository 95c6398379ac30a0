"""Case-insensitive directory listing in natural order, without the metadata files of operating systems."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxcount import limits
from jaxcount.errors import InputError, wrap_read_errors

# Precedes the suffix of each file that `count --overlay` writes.
OVERLAY_MARKER = ".overlay"
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".avif", ".heic", ".heif", ".hif"),
)


def get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a sort key that puts frame2 before frame10."""
    # The parts at odd indices are the runs of digits.
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def is_hidden(name: str) -> bool:
    """Return whether a file or directory name is hidden, or is an operating system's metadata."""
    return name.startswith((".", "__MACOSX"))


def list_entries(directory: Path) -> list[Path]:
    """List the files and subdirectories of `directory` in natural order, without hidden ones."""
    with wrap_read_errors(directory, "a directory"):
        entries = [path for path in directory.iterdir() if not is_hidden(path.name)]
        return sorted(entries, key=get_natural_sort_key)


def list_subdirectories(directory: Path, depth: int = 0) -> list[Path]:
    """List the subdirectories of `directory`, without symbolic links that would form a cycle.

    Args:
        directory: The directory to list.
        depth: Its depth in a recursive walk, which is checked against the limit.

    Returns:
        The subdirectories, in natural order.
    """
    if depth > limits.MAX_DIRECTORY_DEPTH:
        raise InputError(f"{directory}: directories are nested over the limit of {limits.MAX_DIRECTORY_DEPTH} deep")
    ancestors = [directory, *directory.absolute().parents]
    children = [path for path in list_entries(directory) if path.is_dir()]
    return [child for child in children if not (child.is_symlink() and any(map(child.samefile, ancestors)))]


def walk_directories(directory: Path, depth: int = 0) -> Iterator[Path]:
    """Yield `directory`, which is at `depth`, and then every directory below it, depth first."""
    yield directory
    for child in list_subdirectories(directory, depth):
        yield from walk_directories(child, depth + 1)


def find_entry(directory: Path, *names: str) -> Path | None:
    """Return the entry of `directory` whose lower-case name is one of `names`, or None."""
    with wrap_read_errors(directory, "a directory"):
        return min((path for path in directory.iterdir() if path.name.lower() in names), default=None)


def find_directory(directory: Path, *names: str) -> Path | None:
    """Return the subdirectory of `directory` whose lower-case name is one of `names`, or None."""
    entry = find_entry(directory, *names)
    return entry if entry and entry.is_dir() else None


def list_files(directory: Path, *suffixes: str) -> list[Path]:
    """List the files whose lower-case names end with one of `suffixes`, in natural order, without overlays."""
    matches = [path for path in list_entries(directory) if path.name.lower().endswith(suffixes)]
    return [path for path in matches if not path.stem.endswith(OVERLAY_MARKER) and not path.is_dir()]


def list_images(directory: Path) -> list[Path]:
    """List the image files in `directory`, in natural order, without overlays."""
    return list_files(directory, *IMAGE_SUFFIXES)

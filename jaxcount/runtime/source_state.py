"""Detection of changes to the package's source files since `import jaxcount`, which imports this module."""

import hashlib
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def _stat_source_files() -> dict[Path, tuple[int, ...]]:
    statuses = {path: path.stat() for path in _PACKAGE_DIRECTORY.rglob("*.py") if path.is_file()}
    return {path: (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses.items()}


_STATE_AT_IMPORT = _stat_source_files()


def compute_source_digest() -> str | None:
    """Hash the source code that this process runs.

    Returns:
        The digest, or None if a file has changed since import: the loaded modules may then be of either version.
    """
    digest = hashlib.sha256()
    try:
        for path in sorted(_STATE_AT_IMPORT):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        is_unchanged = _stat_source_files() == _STATE_AT_IMPORT
    except OSError:
        return None
    return digest.hexdigest() if _STATE_AT_IMPORT and is_unchanged else None

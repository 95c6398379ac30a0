"""A size-limited, checksummed cache of compiled code on disk. A failure of the cache is only ever a miss."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import jax

from jaxcount.storage import write_atomically

DEFAULT_MAX_BYTES = 1 << 30
# Only files with this suffix are evicted, as the directory can be the user's own.
_ENTRY_SUFFIX = ".jaxcount"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """Bytes by key, with least-recently-used eviction. Threads and processes can share a directory without locks.

    Args:
        directory: Where entries are stored. It is created by the first write.
        max_bytes: The limit on the entries' total size.
    """

    def __init__(self, directory: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.directory = directory
        # JAX's `CacheInterface` requires this attribute.
        self._path = directory
        # Eviction frees a reserve, so that many small writes share one scan of the directory.
        self._reserve_bytes = max_bytes // 100
        self._retained_bytes = max_bytes - self._reserve_bytes
        self._free_bytes = 0

    @classmethod
    def from_settings(cls) -> Self | None:
        """Open JAX's cache directory if one is set, or else `jaxcount` in the user's cache directory.

        Returns:
            The cache, or None if JAX's cache is disabled or there is no home directory.
        """
        settings = jax.config.values
        if not settings["jax_enable_compilation_cache"]:
            return None
        configured_directory = str(settings["jax_compilation_cache_dir"] or "")
        is_local = configured_directory and "://" not in configured_directory
        directory = Path(configured_directory) if is_local else _find_default_directory()
        if directory is None:
            return None
        max_bytes = settings["jax_compilation_cache_max_size"]
        return cls(directory.absolute(), DEFAULT_MAX_BYTES if max_bytes < 0 else max_bytes)

    def get(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if its entry is absent, unreadable or corrupt."""
        path = self._get_entry_path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        value = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _compute_checksum(key, value):
            return None
        with suppress(OSError):
            # The modification time orders the eviction.
            os.utime(path)
        return value

    def put(self, key: str, value: bytes) -> None:
        """Store `value` atomically, replacing any entry of `key`. Nothing is stored if the write fails."""
        entry = _compute_checksum(key, value) + value
        if len(entry) > self._retained_bytes:
            return
        with suppress(OSError):
            write_atomically(self._get_entry_path(key), entry)
            self._free_bytes -= len(entry)
            if self._free_bytes < 0:
                self._evict_entries()
                self._free_bytes = self._reserve_bytes

    def _get_entry_path(self, key: str) -> Path:
        return self.directory / f"{hashlib.sha256(key.encode()).hexdigest()}{_ENTRY_SUFFIX}"

    def _evict_entries(self) -> None:
        entries = []
        for path in self.directory.glob(f"?*{_ENTRY_SUFFIX}"):
            # Another process can evict an entry at any time.
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total_bytes = 0
        for _, entry_bytes, path in sorted(entries, reverse=True):
            total_bytes += entry_bytes
            if total_bytes > self._retained_bytes:
                with suppress(OSError):
                    path.unlink()


def _compute_checksum(key: str, value: bytes) -> bytes:
    """The key is included, so that an entry under another entry's file name is invalid."""
    digest = hashlib.sha256(key.encode())
    digest.update(value)
    return digest.digest()


def _find_default_directory() -> Path | None:
    cache_home = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification treats a relative path as unset.
    if Path(cache_home).is_absolute():
        return Path(cache_home, "jaxcount")
    try:
        return Path.home() / ".cache" / "jaxcount"
    except RuntimeError:
        return None

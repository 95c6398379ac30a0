"""Every process-wide setting. The commands apply them, and a library user can opt in.

This module imports neither JAX nor NumPy at import time, as some settings must precede them.
"""

import ctypes
import gc
import logging
import os
import platform
import sys
import threading
import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any

# The parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_GC_THRESHOLD = 200_000


def configure_process(*, uses_jax: bool = True, training: bool = False, blas_thread_count: int | None = None) -> None:
    """Apply the process-wide settings with which the `jaxcount` command runs. They affect speed, never a result.

    This enables JAX's persistent compilation cache, keeps freed memory for reuse, limits the threads of OpenBLAS
    and OpenCV, makes garbage collection less frequent, and silences Pillow's warning about large images. Call it
    before importing NumPy or JAX. Environment variables that are already set take precedence.

    Args:
        uses_jax: If False, JAX is not imported, and its cache and the allocator are not configured.
        training: Also install exception hooks that drop duplicate reports of a failed checkpoint or log write.
        blas_thread_count: The number of OpenBLAS threads, or None for its default.

    Example:
        ```
        import jaxcount

        jaxcount.configure_process()
        counter = jaxcount.Counter.load()
        ```
    """
    _configure_thread_pools(blas_thread_count)
    # Importing JAX creates many long-lived objects, and scanning them for cycles takes a fifth of a short run.
    gc.set_threshold(_GC_THRESHOLD)
    # The image decoder enforces its own pixel limit. Matching the message avoids importing Pillow.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit", RuntimeWarning)
    if uses_jax:
        configure_allocator()
        _enable_compilation_cache()
    if training:
        _suppress_duplicate_errors()


@cache
def configure_allocator() -> None:
    """Make glibc keep freed memory for reuse, unless an accelerator plugin is installed or `MALLOC_*` is set.

    On a CPU, XLA allocates its scratch memory on every call, and glibc returns large blocks to the kernel. The page
    faults can then take as long as the network. This must run before JAX starts its threads.
    """
    has_accelerator_plugin = any(find_spec(name) for name in ("jax_plugins", "libtpu"))
    has_user_settings = any(name.startswith("MALLOC_") for name in os.environ)
    if not _is_glibc() or has_accelerator_plugin or has_user_settings:
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return free heap pages to the kernel, so that fragmentation does not accumulate in a long-running process."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _configure_thread_pools(blas_thread_count: int | None) -> None:
    # By default, OpenBLAS's threads spin for 0.1 s after each product, on the cores that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if blas_thread_count is not None:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(blas_thread_count))
    # The batch loader already calls OpenCV from one thread per core.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


def _enable_compilation_cache() -> None:
    """Enable JAX's persistent cache, with `DiskCache` as its storage. A remote cache directory is left to JAX."""
    import jax
    from jax._src import compilation_cache

    from jaxcount.runtime.disk_cache import DiskCache

    configured_directory = str(jax.config.values["jax_compilation_cache_dir"] or "")
    disk_cache = DiskCache.from_settings()
    if disk_cache is None or "://" in configured_directory:
        return
    if not configured_directory:
        jax.config.update("jax_compilation_cache_dir", str(disk_cache.directory))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX's own storage writes in place, has no checksum, and never replaces an entry. It has no public replacement API.
    compilation_cache.get_file_cache = lambda path: (DiskCache.from_settings(), path)  # ty: ignore[invalid-assignment]
    compilation_cache.reset_cache()


@cache
def _suppress_duplicate_errors() -> None:
    """A failed background write is raised in the training loop, but Orbax and TensorBoard also print it.

    The hooks are never removed, as some reports arrive after the writers have closed.
    """
    from absl import logging as absl_logging

    previous_unraisable_hook = sys.unraisablehook
    previous_thread_hook = threading.excepthook

    def should_log(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR or "orbax" not in record.pathname

    def handle_unraisable(arguments: Any) -> None:
        # TensorStore's remaining writes complete after Orbax has closed its event loop.
        if str(arguments.exc_value) != "Event loop is closed":
            previous_unraisable_hook(arguments)

    def handle_thread_exception(arguments: threading.ExceptHookArgs) -> None:
        if not type(arguments.thread).__module__.startswith("tensorboard."):
            previous_thread_hook(arguments)

    absl_logging.get_absl_logger().addFilter(should_log)
    sys.unraisablehook = handle_unraisable
    threading.excepthook = handle_thread_exception

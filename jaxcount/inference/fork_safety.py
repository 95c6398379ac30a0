"""Detects a process that was forked after JAX had started. It inherits JAX's locks but not its threads, and hangs."""

import os

from jax._src import xla_bridge

_had_started_before_fork = False
_is_unsafe_child = False


def check_not_forked() -> None:
    """Raise `RuntimeError` if this process was forked from one in which JAX had started."""
    if _is_unsafe_child:
        raise RuntimeError(
            "jaxcount cannot count in a process that was forked after JAX had started; use "
            "multiprocessing.get_context('spawn') or 'forkserver', or threads. A Counter can be pickled"
        )


def _record_backend_state() -> None:
    global _had_started_before_fork
    # JAX has no public function that tests this without starting a backend.
    _had_started_before_fork = xla_bridge.backends_are_initialized()


def _mark_child() -> None:
    global _is_unsafe_child
    _is_unsafe_child = _had_started_before_fork


os.register_at_fork(before=_record_backend_state, after_in_child=_mark_child)

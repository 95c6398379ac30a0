"""Multi-process start-up, collectives and preemption. In a single process, each collective is the identity."""

import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcount.errors import InputError, InterruptedRunError
from jaxcount.geometry import ceil_div

_HEARTBEAT_TIMEOUT_SECONDS = 60
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


@contextmanager
def initialize_distributed(coordinator: str | None, process_count: int | None, rank: int | None) -> Generator[None]:
    """Connect to the other processes. JAX detects each argument that is None from Slurm, Open MPI or the TPU pod.

    Args:
        coordinator: The `HOST:PORT` of rank 0.
        process_count: The number of processes.
        rank: This process's index, from 0.

    Raises:
        InputError: The connection failed.
        InterruptedRunError: A collective in the block failed because another process stopped.
    """
    needs_detection = None in (coordinator, process_count, rank)
    is_loopback = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            rank,
            cluster_detection_method=None if needs_detection else "deactivate",
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
            # By default, JAX listens on every interface.
            coordinator_bind_address=coordinator if is_loopback else None,
        )
    except (ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"cannot join the other processes: {error} Give --coordinator HOST:PORT, --processes and --rank"
        ) from error
    try:
        # Gloo logs its connections to standard output, which is reserved for results.
        with _redirect_stdout_to_stderr():
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        is_collective_error = any(library in str(error).lower() for library in ("gloo", "nccl"))
        if isinstance(error, InputError) or not is_collective_error:
            raise
        raise InterruptedRunError("another process has stopped; start them all again to resume") from error


def is_primary_process() -> bool:
    """Return whether this process has rank 0."""
    return jax.process_index() == 0


def is_multiprocess() -> bool:
    """Return whether there are other processes."""
    return jax.process_count() > 1


def broadcast_from_primary[T](arrays: T) -> T:
    """Return rank 0's `arrays`. Every process must pass a tree with the same structure, shapes and dtypes."""
    return multihost_utils.broadcast_one_to_all(arrays) if is_multiprocess() else arrays


def broadcast_bytes(read_content: Callable[[], bytes]) -> bytes:
    """Call `read_content` on rank 0 only, and return its result in every process."""
    content = read_content() if is_primary_process() else b""
    length = int(broadcast_from_primary(np.int32(len(content))))
    if length == 0:
        return b""
    buffer = np.frombuffer(content.ljust(length), np.uint8)
    return np.asarray(broadcast_from_primary(buffer), np.uint8).tobytes()


def map_across_processes[T](function: Callable[[Sequence[T]], np.ndarray], items: Sequence[T]) -> np.ndarray:
    """Compute `function(items)`, with one contiguous shard of `items` per process. Every process must call this.

    Args:
        function: Returns an array with one row per item. Its shard may be empty.
        items: The same sequence in every process.

    Returns:
        The rows of all the items, in every process.
    """
    if not is_multiprocess() or not items:
        return function(items)
    shard_size = ceil_div(len(items), jax.process_count())
    start = jax.process_index() * shard_size
    local_rows = function(items[start : start + shard_size])
    padding = [(0, shard_size - len(local_rows))] + [(0, 0)] * (local_rows.ndim - 1)
    all_rows = multihost_utils.process_allgather(np.pad(local_rows, padding), tiled=True)
    return all_rows[: len(items)]


@contextmanager
def watch_preemption() -> Generator[Callable[[int], int]]:
    """Defer SIGTERM, and in a single process also SIGINT, until the end of a step.

    Yields:
        A function to call with the step's number after each step. It returns the number of the signal to stop for,
        or 0. Every process receives the signal at the same step.
    """
    if jax.distributed.is_initialized():
        yield lambda step: signal.SIGTERM if multihost_utils.reached_preemption_sync_point(step) else 0
    elif threading.current_thread() is threading.main_thread():
        with _defer_signals(signal.SIGTERM, signal.SIGINT) as received_signals:
            yield lambda _: max(received_signals, default=0)
    else:
        # Only the main thread can install signal handlers.
        yield lambda _: 0


@contextmanager
def _defer_signals(*signal_numbers: int) -> Generator[list[int]]:
    """Yield a list that records the first occurrence of each signal. A second one goes to the previous handler."""
    received_signals: list[int] = []
    previous_handlers: dict[int, Any] = {number: signal.getsignal(number) for number in signal_numbers}

    def record_signal(number: int, _: object) -> None:
        received_signals.append(number)
        signal.signal(number, previous_handlers[number])

    for number in signal_numbers:
        signal.signal(number, record_signal)
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _redirect_stdout_to_stderr() -> Generator[None]:
    """Redirect the file descriptor, so that native code is affected too."""
    original_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(original_descriptor, _STDOUT_DESCRIPTOR)
        os.close(original_descriptor)

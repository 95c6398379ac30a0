"""Timing, and the rows that every benchmark prints."""

import argparse
import fcntl
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax

from jaxcount.ops.dispatch import select_compute_config
from jaxcount.runtime import devices
from jaxcount.text_tables import format_table

# The baseline needs GPU memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

type Row = dict[str, Any]

_ROOT = Path(__file__).resolve().parent.parent
_LOCK_DESCRIPTOR = os.open(__file__, os.O_RDONLY)
_MATMUL_COUNT = 10


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that all benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print a JSON list of rows")
    parser.add_argument("--small", action="store_true", help="use tiny inputs, as a smoke test")
    return parser


def disable_compilation_cache() -> None:
    jax.config.update("jax_enable_compilation_cache", False)


def acquire_shared_lock() -> None:
    """Processes that hold this lock compile concurrently, but wait while another is in `hold_exclusive_lock`."""
    fcntl.flock(_LOCK_DESCRIPTOR, fcntl.LOCK_SH)


@contextmanager
def hold_exclusive_lock() -> Iterator[None]:
    fcntl.flock(_LOCK_DESCRIPTOR, fcntl.LOCK_EX)
    yield
    acquire_shared_lock()


def measure_seconds(workload: Callable[[], Any]) -> float:
    """Return the wall time of one call, including the device's work."""
    start_time = time.perf_counter()
    jax.block_until_ready(workload())
    return time.perf_counter() - start_time


def measure_interleaved(workloads: dict[str, Callable[[], Any]], round_count: int) -> dict[str, float]:
    """Return each workload's best time. The rounds are interleaved, so that background load affects all equally."""
    rounds = [{name: measure_seconds(workload) for name, workload in workloads.items()} for _ in range(round_count)]
    return {name: min(seconds[name] for seconds in rounds) for name in workloads}


def run_python(*arguments: object, **variables: object) -> int:
    """Run a Python subprocess in the source tree, and return its peak memory in megabytes."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=_ROOT, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_maxrss >> 10


def has_bfloat16() -> bool:
    return not devices.is_cpu_backend() or "avx512_bf16" in Path("/proc/cpuinfo").read_text()


@cache
def measure_peak_flops(small: bool) -> float:
    """Return the operations per second of a large matrix product, in the device's fastest precision."""
    precision = "bfloat16" if has_bfloat16() else "float32"
    side = 2048 if devices.is_cpu_backend() else 8192
    if small:
        side = 256
    matrix = jax.random.normal(jax.random.key(0), (side, side), precision)
    multiply = jax.jit(lambda x: x @ x, compiler_options=select_compute_config(precision).get_compiler_options())
    seconds = measure_interleaved({"matmul": lambda: [multiply(matrix) for _ in range(_MATMUL_COUNT)]}, 3)["matmul"]
    return _MATMUL_COUNT * 2 * side**3 / seconds


def get_peak_megabytes() -> int:
    """Return the peak memory so far: JAX's on an accelerator, or the whole process's on a CPU."""
    if statistics := jax.devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"] >> 20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def make_row(case: str, seconds: float, baseline: str, baseline_seconds: float, **extra_fields: Any) -> Row:
    """Return a row with the documented keys, and log it, so that an interrupted benchmark keeps its results."""
    device = jax.devices()[0]
    device_name = f"cpu, {len(os.sched_getaffinity(0))} cores" if device.platform == "cpu" else device.device_kind
    row = {
        "case": case,
        "device": device_name,
        "seconds": seconds,
        "peer": baseline,
        "peer_seconds": baseline_seconds,
        "speedup": baseline_seconds / seconds,
        **extra_fields,
    }
    print(json.dumps(row), file=sys.stderr)
    return row


def print_rows(rows: Iterable[Row], as_json: bool) -> None:
    rows = list(rows)
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    keys = list(dict.fromkeys(["case", "device", "peer", *(key for row in rows for key in row)]))
    cells = [[_format_cell(row.get(key)) for key in keys] for row in rows]
    print(format_table([keys, *cells], left=3))


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)

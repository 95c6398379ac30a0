"""The library changes no process-wide setting unless `configure_process` is called."""

import json
import os
import platform
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT

# Prints the settings before and after the statements in its first argument.
PROBE_SCRIPT = """
import ctypes, gc, json, logging, os, platform, sys, threading, warnings
import cv2, flax.linen, jax, numpy as np

def is_large_block_mmapped():
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    # Bit 1 of the size field that precedes a block is IS_MMAPPED. The pages are never touched.
    return bool(ctypes.c_size_t.from_address(libc.malloc(1 << 28) - ctypes.sizeof(ctypes.c_size_t)).value & 2)

def get_settings():
    return {
        "jax": {name: repr(value) for name, value in jax.config.values.items()},
        "environment": dict(os.environ),
        "allocator": is_large_block_mmapped(),
        "gc": gc.get_threshold(),
        "opencv": cv2.getNumThreads(),
        "warnings": repr([warnings.filters, warnings.showwarning]),
        "hooks": repr([sys.excepthook, sys.unraisablehook, threading.excepthook, logging.getLogger("absl").filters]),
    }

exec(sys.argv[2])
before = get_settings()
import jaxcount
exec(sys.argv[1])
print(json.dumps([before, get_settings()]))
"""


def find_changed_settings(statements, cache_home, third_party_imports=""):
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name and "OPEN" not in name}
    process = subprocess.run(
        [sys.executable, "-c", PROBE_SCRIPT, statements, third_party_imports],
        cwd=ROOT,
        env=environment | {"XDG_CACHE_HOME": str(cache_home)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    before, after = json.loads(process.stdout)
    return {name for name in before if before[name] != after[name]}


def test_imports_solver_and_density_map_change_nothing(tmp_path):
    statements = """
import jaxcount.cli, jaxcount.data.images, jaxcount.inference.counter, jaxcount.training.run
jaxcount.density_map([(1, 1)], (8, 8))
jaxcount.solve_rmtl([np.eye(2)], [np.ones(2)])
"""
    # These libraries add warning filters and JAX settings of their own.
    third_party_imports = "import chex, optax, orbax.checkpoint, scipy.ndimage, scipy.spatial, scipy.io"

    assert find_changed_settings(statements, tmp_path, third_party_imports) == set()
    assert list(tmp_path.iterdir()) == []


def test_counter_changes_only_the_allocator_and_caches_only_its_own_functions(tmp_path, tiny_model_directory):
    statements = f"""
from pathlib import Path
jaxcount.Counter.load({str(tiny_model_directory)!r}).count(np.zeros((32, 32, 3), np.uint8))
entries = set(Path({str(tmp_path)!r}).rglob("*.*"))
assert entries
jax.jit(lambda x: x + 1)(1.0)
assert set(Path({str(tmp_path)!r}).rglob("*.*")) == entries
"""

    assert find_changed_settings(statements, tmp_path, "import scipy.ndimage") <= {"allocator"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")
def test_configure_process_applies_the_settings(tmp_path):
    changed = find_changed_settings("jaxcount.configure_process(training=True)", tmp_path)

    assert changed >= {"jax", "environment", "allocator", "gc", "warnings", "hooks"}

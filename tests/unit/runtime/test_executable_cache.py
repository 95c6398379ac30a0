import os

import jax
import numpy as np
import pytest

from jaxcount.runtime.disk_cache import DiskCache
from jaxcount.runtime.executable_cache import CachedExecutable

X = np.float32(3)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(DiskCache, "from_settings", lambda: DiskCache(tmp_path))
    return tmp_path


class TraceCounter:
    """Doubles its argument, and counts how often it is traced."""

    def __init__(self):
        self.trace_count = 0

    def __call__(self, x):
        self.trace_count += 1
        return 2 * x


def test_second_instance_does_not_trace():
    double = TraceCounter()
    CachedExecutable(double, "double")(X)

    assert CachedExecutable(double, "double")(X) == 6
    assert double.trace_count == 1


def test_function_that_is_identical_to_an_earlier_one_loads_from_disk():
    CachedExecutable(lambda x: 2 * x, "first")(X)
    CachedExecutable(lambda x: 2 * x, "second")(X)

    assert CachedExecutable(lambda x: 2 * x, "second")(X) == 6


def test_corrupt_entry_is_compiled_again_and_replaced(cache_directory):
    double = TraceCounter()
    CachedExecutable(double, "double")(X)
    for path in cache_directory.iterdir():
        path.write_bytes(b"corrupt")

    assert CachedExecutable(double, "double")(X) == 6
    assert CachedExecutable(double, "double")(X) == 6
    assert double.trace_count == 2


def test_identity_is_part_of_the_key():
    CachedExecutable(lambda x: 2 * x, "double")(X)

    assert CachedExecutable(lambda x: 3 * x, "triple")(X) == 9


def test_argument_shape_is_part_of_the_key():
    double = CachedExecutable(lambda x: 2 * x, "double")
    double(X)

    assert double(np.ones(2, np.float32)).tolist() == [2, 2]


@pytest.mark.parametrize("cpu_count", [1, 64])
def test_cpu_count_is_part_of_the_key(monkeypatch, cpu_count):
    def scale_by_cpu_count(x):
        return os.cpu_count() * x

    CachedExecutable(scale_by_cpu_count, "scale")(X)
    monkeypatch.setattr(os, "cpu_count", lambda: cpu_count)

    assert CachedExecutable(scale_by_cpu_count, "scale")(X) == 3 * cpu_count


def test_xla_flags_are_part_of_the_key(monkeypatch):
    double = TraceCounter()
    CachedExecutable(double, "double")(X)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")

    CachedExecutable(double, "double")(X)

    assert double.trace_count == 2


def test_scoped_jax_setting_does_not_outlive_its_scope():
    add_one = CachedExecutable(lambda x: x + np.float64(1), "add_one")
    with jax.enable_x64(True):
        assert add_one(X).dtype == np.float64

    assert add_one(X).dtype == np.float32

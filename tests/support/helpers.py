"""Factories and process helpers that tests of several packages share."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.streams import wait_until as wait_until
from jaxcount.config.loading import load_config

ROOT = Path(__file__).parents[2]
TINY_CONFIG = ROOT / "tests" / "tiny.toml"


def load_tiny_config(*overrides):
    return load_config(TINY_CONFIG, overrides)


def make_set_flags(*settings):
    return [f"--set={setting}" for setting in settings]


def make_random_image(size, seed=0):
    """Return a smooth random RGB image."""
    coarse = np.random.default_rng(seed).integers(0, 256, (size[0] // 4 + 1, size[1] // 4 + 1, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1]))


def write_camera(directory, points, size=(48, 64), kind="frames"):
    """Write a camera directory from {frame name: head points}. None leaves a frame unlabelled."""
    (directory / kind).mkdir(parents=True)
    rows = ["frame,x,y"]
    for seed, (name, heads) in enumerate(points.items()):
        Image.fromarray(make_random_image(size, seed)).save(directory / kind / name)
        if heads is not None:
            rows += [f"{name},{x},{y}" for x, y in heads] or [f"{name},,"]
    (directory / "points.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return directory


def make_random_params(config, seed=0):
    """Return random parameters in which every bias, gain and second-stream weight is non-zero."""
    from jaxcount.models.registry import get_param_shapes

    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in get_param_shapes(config).items():
        if name.endswith("gain"):
            weights[name] = rng.uniform(0.5, 1, shape)
        else:
            weights[name] = rng.normal(0, 0.1 if len(shape) == 1 else np.sqrt(2 / np.prod(shape[:-1])), shape)
    return {name: value.astype(np.float32) for name, value in weights.items()}


def run_python(*arguments, devices=1, wait=True):
    """Run a Python subprocess with `devices` CPU devices. With `wait`, it must exit with status 0."""
    command = [sys.executable, *map(str, arguments)]
    options = {"cwd": ROOT, "env": os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}, "text": True}
    if not wait:
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    result = subprocess.run(command, capture_output=True, check=False, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result


def assert_close(actual, expected, tolerance=1e-4):
    """Compare arrays, with `tolerance` relative to the largest expected magnitude."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def summarize_cameras(cameras):
    """Return the cameras' contents as values that `==` can compare."""

    def to_list(values):
        return None if values is None else np.asarray(values).tolist()

    return {
        camera.name: (
            camera.fixed,
            [(f.path.name, f.path.read_bytes(), f.size, f.total, to_list(f.points)) for f in camera.frames],
            [to_list(load and load(camera.size)) for load in (camera.roi, camera.perspective)],
            [(z.name, z.area, to_list(z.polygon)) for z in camera.zones(camera.size)] if camera.zones else None,
        )
        for camera in cameras
    }


@contextmanager
def start_command(*arguments, errors, **variables):
    """Yield a jaxcount subprocess, and kill it at the end. Its standard error is appended to the file `errors`."""
    line = [sys.executable, "-m", "jaxcount", *map(str, arguments)]
    with (
        errors.open("a") as log,
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=log, text=True, env=os.environ | variables) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def require_executable(program):
    """Return the path of `program`, or skip the test if it is not installed."""
    # The virtual environment need not be activated.
    path = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not path:
        pytest.skip(f"requires {program}")
    return path


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: the kernel fails any write past `max_bytes`, here and in new subprocesses."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)

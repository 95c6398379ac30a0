"""Factories for the training tests."""

import signal
from contextlib import contextmanager

import jax
import numpy as np
import pytest

from jaxcount.data.sources import find_cameras
from jaxcount.runtime import distributed
from jaxcount.training.batch_loader import BatchLoader
from tests.support.helpers import TINY_CONFIG, load_tiny_config, make_set_flags

# The network that compiles fastest. With a constant learning rate, runs of any length share one compiled step.
FAST_SETTINGS = (
    "network.backbone=mmcnn",
    "network.columns=small",
    "sampling.crop=[32,32]",
    "training.schedule=constant",
)
# Allows for a cold compilation on a loaded machine.
PROCESS_TIMEOUT_SECONDS = 400


def make_loader(directory, *overrides):
    return BatchLoader(find_cameras([directory], "train"), load_tiny_config(*overrides))


def make_train_arguments(output_directory, known_directory, *overrides):
    """Return the arguments of a `train` command with `FAST_SETTINGS`."""
    flags = make_set_flags(*FAST_SETTINGS, f"output={output_directory}", f"data.known={known_directory}", *overrides)
    return ["train", "--config", TINY_CONFIG, *flags]


@contextmanager
def simulate_preemption(stop_step):
    """Make runs in this process behave as if they had received SIGTERM during `stop_step`."""

    @contextmanager
    def watch_preemption():
        yield lambda step: signal.SIGTERM if step >= stop_step else 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "watch_preemption", watch_preemption)
        yield


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_trees_equal(actual, expected):
    jax.tree.map(lambda first, second: np.testing.assert_array_equal(first, second, strict=True), actual, expected)

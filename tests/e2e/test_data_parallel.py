"""Several devices in one process."""

import json
import shutil

import numpy as np
import pytest

from tests.support.helpers import assert_close, run_python
from tests.support.training import make_train_arguments


@pytest.fixture(scope="module")
def updates(dataset_directory, tmp_path_factory):
    output_path = tmp_path_factory.mktemp("parallel") / "updates.npz"
    run_python("-m", "tests.support.parallel_step", dataset_directory / "known", output_path, devices=4)
    return dict(np.load(output_path))


def parse_counts(stdout):
    return [json.loads(line)["count"] for line in stdout.splitlines()]


@pytest.mark.parametrize("variant", ["four_devices", "three_devices", "accumulation", "pmap"])
def test_a_parallel_step_equals_a_step_on_one_device(updates, variant):
    assert np.abs(updates["one_device"]).max() > 1e-3
    assert_close(updates[variant], updates["one_device"])


def test_a_checkpoint_from_eight_devices_restores_on_one(dataset_directory, tmp_path, run_cli):
    train_arguments = make_train_arguments(tmp_path, dataset_directory / "known")
    count_arguments = ["count", dataset_directory / "new/lobby", "--model", tmp_path, "--format", "jsonl"]
    run_python("-m", "jaxcount.train", *train_arguments[1:], devices=8)
    expected = parse_counts(run_python("-m", "jaxcount", *count_arguments, devices=8).stdout)
    shutil.rmtree(tmp_path / "model")

    assert "resuming at step 4" in run_cli(*train_arguments).stderr
    assert parse_counts(run_cli(*count_arguments).stdout) == pytest.approx(expected, rel=1e-4)
